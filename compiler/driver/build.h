// From a model and a strategy to a plan: import, passes, emission, and a proof that the plan can run.
#pragma once

#include <functional>

#include "plait/compiler.h"
#include "runtime/plan/plan.h"

namespace mlir {
class ModuleOp;
}

namespace plait::driver {

/// Changes the module between the front end and the passes, for what no strategy file can say.
using ModuleEdit = std::function<void(mlir::ModuleOp)>;

struct TestHooks {
  ModuleEdit edit;
  bool verifyEachPass = false;  ///< As under `--dump-ir`.
};

/// Leaves `CompileOptions::cluster` to its caller.
plan::Plan buildPlan(const Source& model, const CompileOptions& options, const TestHooks& hooks = {});

/// The instructions, order and memory of that plan, sooner, for a simulation: it has no CUDA kernels, and neither it
/// nor the IR is verified.
plan::Plan sketchPlan(const Source& model, const CompileOptions& options);

}  // namespace plait::driver
