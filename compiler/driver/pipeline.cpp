#include "compiler/driver/pipeline.h"

#include "codegen/passes.h"
#include "llvm/Support/FormatVariadic.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "passes/module_pass.h"
#include "plait/error.h"
#include "support/text.h"

namespace plait::driver {
namespace {

using namespace passes;
using namespace codegen;

#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "codegen/passes.h.inc"

struct Step {
  std::unique_ptr<mlir::Pass> (*create)();
  /// It leaves ops that fold, are dead or occur twice. Ops of different placements never count as the same.
  bool needsCleanup = false;
  /// Its result is verified even where not every pass's is, since later passes would carry a fault along unseen.
  bool verified = false;
};

// One tensor's way from the model to a kernel, from top to bottom.
constexpr Step kSteps[] = {
    {createKeepChannelsLastPass},
    {createMergeSlicesPass},
    {.create = createPlacePass, .needsCleanup = true},
    {createSelectFp8Pass},
    {createMergeProjectionsPass},
    {createDifferentiatePass},
    {.create = createExpandCompositesPass, .needsCleanup = true},
    {createCountFlopsPass},
    {.create = createRecomputePass, .needsCleanup = true},
    {createApplyOptimizerPass},
    {.create = createPartitionPass, .needsCleanup = true, .verified = true},
    {createWarnOfFallbacksPass},
    {createLowerPrecisionPass},
    {createShardStatesPass},
    {createExpandSumSquaresPass},
    {.create = createLocalizePass, .needsCleanup = true},
    {createMergeAdaptersPass},
    {createChunkLossPass},
    {createOverlapCollectivesPass},
    {.create = createQuantizeMatmulsPass, .verified = true},
    {createFormFragmentsPass},
    {createBucketCollectivesPass},
    {createSchedulePass},
    {createFusePass},
    {createBufferizePass},
    {createAssignStreamsPass},
    {createPairEpiloguesPass},
    {createAllocatePass},
    {.create = createInsertWaitsPass, .verified = true},
};

std::unique_ptr<mlir::Pass> createCanonicalizer() {
  // Regions have one block, and one sweep reaches every fold.
  return mlir::createCanonicalizerPass(mlir::GreedyRewriteConfig()
                                           .setUseTopDownTraversal()
                                           .setRegionSimplificationLevel(mlir::GreedySimplifyRegionLevel::Disabled)
                                           .setMaxIterations(1));
}

struct VerifyPass : mlir::PassWrapper<VerifyPass, mlir::OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyPass)

  void runOnOperation() override {
    if (failed(mlir::verify(getOperation()))) signalPassFailure();
  }
};

/// With `verifySome`, for a manager that does not verify after each pass by itself.
void addPasses(mlir::OpPassManager& manager, llvm::StringRef through, bool verifySome = false) {
  for (const Step& step : kSteps) {
    std::unique_ptr<mlir::Pass> pass = step.create();
    const bool last = pass->getArgument() == through;
    manager.addPass(std::move(pass));
    if (step.needsCleanup) {
      manager.addPass(createCanonicalizer());
      manager.addPass(mlir::createCSEPass());
    }
    if (verifySome && step.verified) manager.addPass(std::make_unique<VerifyPass>());
    if (last) return;
  }
  if (!through.empty()) throw InternalError("the pipeline has no pass " + quote(through));
}

/// Writes the IR after each pass into a numbered file.
class Dumper : public mlir::PassInstrumentation {
 public:
  /// `failure` gets the message of a file that cannot be written.
  Dumper(std::string folder, std::string& failure) : folder_(std::move(folder)), failure_(failure) {}

  void runAfterPass(mlir::Pass* pass, mlir::Operation* module) override { dump(module, pass->getArgument()); }

  void dump(mlir::Operation* module, llvm::StringRef name) {
    const std::string path = llvm::formatv("{0}/{1,0+2}-{2}.mlir", folder_, count_++, name);
    std::error_code error;
    llvm::raw_fd_ostream file(path, error);
    if (!error) {
      module->print(file, mlir::OpPrintingFlags().assumeVerified());
      file.close();
      error = file.error();
      file.clear_error();
    }
    if (error && failure_.empty()) failure_ = "cannot write " + quote(path) + ": " + error.message();
  }

 private:
  std::string folder_;
  std::string& failure_;
  int count_ = 0;
};

struct RegisteredOptions : mlir::PassPipelineOptions<RegisteredOptions> {
  Option<std::string> through{*this, "through", llvm::cl::desc("The last pass to run")};
};

}  // namespace

void runPipeline(mlir::ModuleOp module, const PipelineOptions& options) {
  std::string inputError;
  std::string internalErrors;
  const mlir::ScopedDiagnosticHandler handler(module.getContext(), [&](mlir::Diagnostic& diagnostic) {
    if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error) return mlir::failure();
    if (isInputError(diagnostic)) inputError = diagnostic.str();
    llvm::raw_string_ostream(internalErrors) << "\n" << diagnostic.getLocation() << ": " << diagnostic;
    return mlir::success();
  });

  mlir::PassManager manager(module.getContext());
  manager.enableVerifier(options.verification == Verification::AfterEachPass);
  addPasses(manager, options.through, options.verification == Verification::AtCheckpoints);
  std::string dumpFailure;
  if (!options.dumpFolder.empty()) {
    auto dumper = std::make_unique<Dumper>(options.dumpFolder, dumpFailure);
    dumper->dump(module, "import");
    manager.addInstrumentation(std::move(dumper));
  }
  const bool passed = (options.verification == Verification::Never || succeeded(mlir::verify(module))) &&
                      succeeded(manager.run(module));
  if (!inputError.empty()) throw InputError(inputError);
  if (!passed) throw InternalError("a pass failed:" + internalErrors);
  if (!dumpFailure.empty()) throw RunError(dumpFailure);
}

void registerPasses() {
  registerPlaitPasses();
  registerCodegenPasses();
  mlir::registerPass(createCanonicalizer);
  mlir::registerPass([] { return mlir::createCSEPass(); });
  mlir::PassPipelineRegistration<RegisteredOptions>(
      "plait-pipeline", "Plait's passes, in order",
      [](mlir::OpPassManager& manager, const RegisteredOptions& options) { addPasses(manager, options.through); });
}

}  // namespace plait::driver
