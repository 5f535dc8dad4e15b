#include "passes/pipeline.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/Pass.h"
#include "passes/passes.h"
#include "plait/error.h"
#include "support/text.h"

namespace plait::passes {
namespace {

struct Step {
  const char* name;
  const char* summary;
  void (*run)(mlir::ModuleOp);
};

// One tensor's way from the model to a kernel, from top to bottom.
constexpr Step kSteps[] = {
    {"merge-slices", "Turn sibling slices into one split", mergeSlices},
    {"place", "Give each layer a stage and a device group", place},
    {"simplify", "Remove dead and repeated ops", simplify},
    {"merge-projections", "Join linear layers that read one tensor", mergeProjections},
    {"differentiate", "Append the backward pass", differentiate},
    {"expand-composites", "Spell out norms, softmax and activations", expandComposites},
    {"recompute", "Compute activations again for the backward pass", recompute},
    {"partition", "Lay out every tensor over micro-batches, replicas and shards", partition},
    {"lower-precision", "Store activations in bf16", lowerPrecision},
    {"shard-states", "Shard gradients and parameters over replicas (ZeRO)", shardStates},
    {"apply-optimizer", "Append clipping and the update", applyOptimizer},
    {"localize", "Make one device's program, with collectives and transfers", localize},
    {"form-fragments", "Cut the program into straight lists of ops", formFragments},
    {"bucket-collectives", "Send gradients and parameters in buckets, beside the arithmetic", bucketCollectives},
    {"schedule", "Order fragments and transfers over the micro-batches", schedule},
    {"fuse", "Group elementwise work and reductions into kernels", fuse},
};

class StepPass : public mlir::PassWrapper<StepPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepPass)
  explicit StepPass(const Step& step) : step_(step) {}
  llvm::StringRef getArgument() const override { return step_.name; }
  llvm::StringRef getDescription() const override { return step_.summary; }
  void runOnOperation() override { step_.run(getOperation()); }

 private:
  Step step_;
};

void dump(mlir::ModuleOp module, const std::string& folder, size_t number, const char* name) {
  if (folder.empty()) return;
  const std::string path = llvm::formatv("{0}/{1,0+2}-{2}.mlir", folder, number, name);
  std::error_code error;
  llvm::raw_fd_ostream file(path, error);
  if (!error) {
    module.print(file, mlir::OpPrintingFlags().assumeVerified());
    file.close();
    error = file.error();
    file.clear_error();
  }
  if (error) throw RunError("cannot write " + quote(path) + ": " + error.message());
}

void verifyAfter(mlir::ModuleOp module, const char* name) {
  std::string message;
  const mlir::ScopedDiagnosticHandler handler(module.getContext(), [&](mlir::Diagnostic& diagnostic) {
    llvm::raw_string_ostream(message) << diagnostic.getLocation() << ": " << diagnostic << "\n";
  });
  if (failed(mlir::verify(module))) throw InternalError("the IR is invalid after " + quote(name) + ": " + message);
}

}  // namespace

void runPipeline(mlir::ModuleOp module, const PipelineOptions& options) {
  dump(module, options.dumpFolder, 0, "import");
  if (options.verify) verifyAfter(module, "import");
  for (auto [index, step] : llvm::enumerate(kSteps)) {
    step.run(module);
    dump(module, options.dumpFolder, index + 1, step.name);
    if (options.verify) verifyAfter(module, step.name);
  }
}

void registerPasses() {
  for (const Step& step : kSteps) mlir::registerPass([&step] { return std::make_unique<StepPass>(step); });
}

}  // namespace plait::passes
