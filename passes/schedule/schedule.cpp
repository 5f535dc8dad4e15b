// Finds the order that comes closest to a schedule's timetable while respecting all dependencies. It is right for any
// graph and any number of micro-batches.
#include <queue>
#include <set>

#include "passes/module_pass.h"
#include "passes/schedule/tied_weights.h"
#include "passes/schedule/timetables.h"

namespace plait::passes {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;

// Timetables give multiples of 0.5. These only break ties.
constexpr double kAtOnce = -1;
constexpr double kTransferLead = 0.25;
constexpr double kOddGroupDelay = 1.0 / 16;
constexpr double kQueuedTransferDelay = 2 * kOddGroupDelay;

/// Appends the actions of the loop over `units`, of which the first has the number `first`.
void orderLoop(llvm::ArrayRef<Operation*> units, int32_t first, const Pipeline& pipeline, Timetable timetable,
               std::vector<Action>& actions) {
  llvm::DenseMap<Operation*, size_t> numbers;
  std::vector<std::vector<size_t>> followers(units.size());
  std::vector<size_t> needs(units.size());
  std::vector<bool> queued(units.size());  // A transfer that follows another from its fragment to its group.
  std::set<std::pair<size_t, int32_t>> routes;
  for (auto [number, unit] : llvm::enumerate(units)) {
    std::set<size_t> sources;
    unit->walk([&](Operation* op) {
      for (mlir::Value operand : op->getOperands())
        if (auto found = numbers.find(operand.getDefiningOp()); found != numbers.end()) sources.insert(found->second);
    });
    for (size_t source : sources) followers[source].push_back(number);
    if (llvm::isa<TransferOp>(unit) && !sources.empty())
      queued[number] = !routes.emplace(*sources.begin(), placementOf(unit).getGroup()).second;
    needs[number] = sources.size();
    numbers[unit] = number;
  }
  std::vector<std::vector<size_t>> missing(pipeline.microbatches, needs);
  using Ready = std::tuple<double, size_t, int64_t>;
  std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready;
  double now = 0;  // When the latest fragment has its last pass.
  auto release = [&](size_t number, int64_t microbatch) {
    const PlacementAttr placement = placementOf(units[number]);
    const bool transfer = llvm::isa<TransferOp>(units[number]);
    const Phase phase = transfer && placement.getPhase() == Phase::Weight ? Phase::Backward : placement.getPhase();
    // Of the stages that work at one time, every second goes first. A device takes its transfers in order, so if each
    // received before it sent, a message would wait for all those before it in the pipeline.
    const double time =
        timetable(pipeline, {placement.getStage(), phase, microbatch}) + placement.getGroup() % 2 * kOddGroupDelay;
    // A transfer leaves as soon as its tensor exists, or else just before it is needed. But a receive that is queued
    // behind another cannot start until the sender is done, and NCCL starts a GPU's kernels in order. It would hold up
    // the collectives of the receiver's present fragment, so it follows that fragment.
    const double departure = queued[number] ? now + kQueuedTransferDelay : kAtOnce;
    ready.emplace(!transfer ? time : needs[number] > 0 ? departure : time - kTransferLead, number, microbatch);
  };
  for (size_t number = 0; number < units.size(); ++number)
    for (int64_t microbatch = 0; microbatch < pipeline.microbatches && needs[number] == 0; ++microbatch)
      release(number, microbatch);
  while (!ready.empty()) {
    const auto [time, number, microbatch] = ready.top();
    ready.pop();
    if (auto fragment = llvm::dyn_cast<FragmentOp>(units[number])) {
      // The last stage has both passes in one fragment, which starts at the forward pass's time. With virtual stages,
      // that time already stands for a step in which every group runs both passes.
      const PlacementAttr placement = placementOf(units[number]);
      const bool both =
          pipeline.stages == pipeline.groups && fragment.getPhasesAttr() && placement.getPhase() == Phase::Forward &&
          llvm::is_contained(fragment.getPhasesAttr(), PhaseAttr::get(fragment.getContext(), Phase::Backward));
      now = both ? timetable(pipeline, {placement.getStage(), Phase::Backward, microbatch}) : time;
    }
    actions.push_back({first + static_cast<int32_t>(number), static_cast<int32_t>(microbatch)});
    for (size_t follower : followers[number])
      if (--missing[microbatch][follower] == 0) release(follower, microbatch);
  }
}

class SchedulePass : public ModulePass<impl::SchedulePassBase<SchedulePass>, Form::Fragmented, Form::Scheduled> {
  void rewrite(Declarations& declarations) override {
    const Pipeline pipeline{declarations.stageCount(),
                            std::clamp<int64_t>(std::ssize(declarations.groups), 1, declarations.stageCount()),
                            declarations.strategy.getMicrobatches()};
    for (EntryOp entry : declarations.entries) {
      std::vector<Action> actions;
      std::vector<Operation*> loop;
      std::optional<uint32_t> loopIndex;
      int32_t count = 0;
      auto endLoop = [&] {
        orderLoop(loop, count - static_cast<int32_t>(loop.size()), pipeline,
                  scheduleOf(declarations.strategy).timetable, actions);
        loop.clear();
      };
      for (Operation& unit : *entry.getBody()) {
        if (!llvm::isa<FragmentOp, TransferOp>(unit)) continue;
        auto fragment = llvm::dyn_cast<FragmentOp>(unit);
        const bool repeated = placementOf(&unit).getRepeated();
        if (!loop.empty() && (!repeated || (fragment && loopIndex && *loopIndex != fragment.getLoop()))) endLoop();
        if (loop.empty()) loopIndex.reset();
        if (fragment) loopIndex = fragment.getLoop();
        if (repeated) {
          loop.push_back(&unit);
        } else {
          actions.push_back({count});
        }
        ++count;
      }
      endLoop();
      overlapTiedWeights(declarations, entry, actions);
      entry.setActionsAttr(ActionsAttr::get(entry.getContext(), actions));
    }
  }
};

}  // namespace

}  // namespace plait::passes
