// The compiler's passes, in order.
#pragma once

#include <cstdint>
#include <string>

#include "mlir/IR/BuiltinOps.h"

namespace plait::driver {

/// When the IR is verified.
enum class Verification : uint8_t {
  Never,
  AtCheckpoints,  ///< The input, and after `partition`, `localize` and the last pass.
  AfterEachPass,  ///< This takes a third of the time.
};

struct PipelineOptions {
  /// If not empty, the last pass to run, with the clean-up that follows it.
  std::string through;
  /// If not empty, an existing folder that gets the IR after each pass.
  std::string dumpFolder;
  Verification verification = Verification::AtCheckpoints;
};

/// Takes a module from the front end's form to the one that codegen/emit transcribes. Warnings for the user are MLIR
/// diagnostics. Throws InputError for a model that cannot be compiled, and InternalError for IR that does not verify.
void runPipeline(mlir::ModuleOp module, const PipelineOptions& options);

/// Makes each pass, and the pipeline as `--plait-pipeline`, available to plait-opt.
void registerPasses();

}  // namespace plait::driver
