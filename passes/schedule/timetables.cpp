#include "passes/schedule/timetables.h"

#include "plait/compiler.h"

namespace plait::passes {
namespace {

using ir::Phase;

/// All forward passes, then all backward passes.
double gpipe(const Pipeline& pipeline, const Work& work) {
  return static_cast<double>(work.microbatch + work.depth(pipeline) +
                             (work.phase == Phase::Forward ? 0 : pipeline.microbatches));
}

/// A micro-batch enters as one leaves, so a stage holds as many as there are stages from it on.
double oneFOneB(const Pipeline& pipeline, const Work& work) {
  return static_cast<double>(2 * work.microbatch + work.depth(pipeline));
}

/// One micro-batch for each group goes through all of a group's stages before the next ones enter.
double interleaved(const Pipeline& pipeline, const Work& work) {
  const int64_t entry = work.microbatch / pipeline.groups * pipeline.stages + work.microbatch % pipeline.groups;
  return static_cast<double>(2 * (entry + work.depth(pipeline)) - (work.phase == Phase::Forward ? 0 : 1));
}

/// 1F1B in which later stages put off weight gradients for longer, to fill the bubble at the end.
double zeroBubble(const Pipeline& pipeline, const Work& work) {
  if (work.phase != Phase::Weight) return oneFOneB(pipeline, work);
  return oneFOneB(pipeline, {work.stage, Phase::Backward, work.microbatch + work.stage}) + 0.5;
}

constexpr Schedule kTable[] = {
    {.name = "gpipe", .timetable = gpipe, .separatesPasses = true},
    {.name = "1f1b", .timetable = oneFOneB},
    {.name = "interleaved", .timetable = interleaved},
    {.name = "zero-bubble", .timetable = zeroBubble, .defersWeights = true},
};
static_assert(std::size(kTable) == kSchedules.size());

}  // namespace

const Schedule& scheduleOf(ir::StrategyOp strategy) {
  const Schedule* found = std::ranges::find(kTable, strategy.getSchedule(),
                                            [](const Schedule& one) -> llvm::StringRef { return one.name; });
  if (found == std::end(kTable)) throw InternalError("no schedule is named " + strategy.getSchedule().str());
  return *found;
}

bool defersWeightGradients(const ir::Declarations& declarations) {
  return scheduleOf(declarations.strategy).defersWeights && declarations.strategy.getMicrobatches() > 1 &&
         declarations.stageCount() > 1;
}

}  // namespace plait::passes
