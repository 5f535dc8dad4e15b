// A schedule is one function: the time at which it would like a stage to run a phase of a micro-batch.
#pragma once

#include "ir/declarations.h"

namespace plait::passes {

struct Pipeline {
  int64_t stages = 1;
  int64_t groups = 1;
  int64_t microbatches = 1;
};

struct Work {
  int64_t stage = 0;
  ir::Phase phase = ir::Phase::Forward;
  int64_t microbatch = 0;

  /// How many stages a micro-batch has passed before this.
  int64_t depth(const Pipeline& pipeline) const {
    return phase == ir::Phase::Forward ? stage : 2 * pipeline.stages - 1 - stage;
  }
};

using Timetable = double (*)(const Pipeline&, const Work&);

struct Schedule {
  llvm::StringLiteral name;  ///< One of `kSchedules`.
  Timetable timetable;
  bool separatesPasses = false;  ///< The last stage's forward and backward pass are fragments of their own.
  bool defersWeights = false;    ///< So are the weights' gradients.
};

const Schedule& scheduleOf(ir::StrategyOp strategy);

/// Whether the weights' gradients run in fragments of their own, to fill a pipeline's bubble.
bool defersWeightGradients(const ir::Declarations& declarations);

}  // namespace plait::passes
