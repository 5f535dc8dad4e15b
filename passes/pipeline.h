// The compiler's passes, in order.
#pragma once

#include <string>

#include "mlir/IR/BuiltinOps.h"

namespace plait::passes {

struct PipelineOptions {
  /// If not empty, an existing folder that gets the IR after each pass.
  std::string dumpFolder;
  bool verify = true;  ///< After each pass.
};

/// Takes a module from the front end's form to the one that codegen/ emits. Warnings for the user are MLIR
/// diagnostics; IR that does not verify is an InternalError.
void runPipeline(mlir::ModuleOp module, const PipelineOptions& options);

/// Makes each pass available to plait-opt.
void registerPasses();

}  // namespace plait::passes
