#include "compiler/driver/build.h"

#include "codegen/cuda/generate.h"
#include "codegen/emit/emit.h"
#include "compiler/driver/pipeline.h"
#include "ir/frontend/json/import.h"
#include "llvm/Support/FileSystem.h"
#include "mlir/IR/Diagnostics.h"
#include "runtime/plan/verify.h"
#include "support/location.h"
#include "support/text.h"

namespace plait::driver {
namespace {

std::string describe(const mlir::Diagnostic& diagnostic) {
  Location location;
  if (const auto place = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>()) {
    location = {std::make_shared<const std::string>(place.getFilename().str()), place.getLine(), place.getColumn()};
  }
  const mlir::DiagnosticSeverity severity = diagnostic.getSeverity();
  std::string text = formatMessage(location,
                                   severity == mlir::DiagnosticSeverity::Error     ? "error"
                                   : severity == mlir::DiagnosticSeverity::Warning ? "warning"
                                                                                   : "note",
                                   printable(diagnostic.str()));
  for (const mlir::Diagnostic& note : diagnostic.getNotes()) text += "\n" + describe(note);
  return text;
}

void makeDumpFolder(const std::string& folder) {
  if (const std::error_code error = llvm::sys::fs::create_directories(folder)) {
    failAt({}, "--dump-ir: cannot create " + quote(folder) + ": " + error.message());
  }
  if (!llvm::sys::fs::is_directory(folder)) failAt({}, "--dump-ir: " + quote(folder) + " is not a folder");
}

plan::Plan makePlan(const Source& model, const CompileOptions& options, Verification verification,
                    const ModuleEdit& edit) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  frontend::Imported imported = frontend::importModel(context, model, options);
  if (edit) edit(*imported.module);
  if (!options.dumpIr.empty()) makeDumpFolder(options.dumpIr);

  std::vector<std::string> warnings = std::move(imported.warnings);
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic& diagnostic) {
    // Each entry that needs a layer would repeat what is said of it.
    if (std::string text = describe(diagnostic); !llvm::is_contained(warnings, text))
      warnings.push_back(std::move(text));
  });
  runPipeline(*imported.module, {.dumpFolder = options.dumpIr, .verification = verification});

  plan::Plan plan = codegen::emitPlan(*imported.module);
  plan.warnings = std::move(warnings);
  plan.precisionByDefault = imported.precisionByDefault;
  for (plan::Entry& entry : plan.entries) {
    for (plan::Input& input : entry.inputs) {
      input.shifted = imported.shiftedInputs.contains(input.name);
      input.checkedOnDevices = options.checkIndicesOnDevices;
    }
  }
  for (plan::State& state : plan.states) {
    state.base = imported.baseWeights.contains(state.name);
    if (imported.adapterMatrices.contains(state.name)) state.lora = imported.adapterMatrices.at(state.name);
  }
  return plan;
}

}  // namespace

plan::Plan sketchPlan(const Source& model, const CompileOptions& options) {
  return makePlan(model, options, Verification::Never, {});
}

plan::Plan buildPlan(const Source& model, const CompileOptions& options, const TestHooks& hooks) {
  const bool thorough = hooks.verifyEachPass || !options.dumpIr.empty();
  plan::Plan plan =
      makePlan(model, options, thorough ? Verification::AfterEachPass : Verification::AtCheckpoints, hooks.edit);
  codegen::generateCudaKernels(plan);
  try {
    plan::verify(plan);
  } catch (const InputError& error) {
    throw InternalError(std::string("the compiler made a plan that does not verify: ") + error.what());
  }
  return plan;
}

}  // namespace plait::driver
