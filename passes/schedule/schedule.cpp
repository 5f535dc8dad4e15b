// Finds the order that comes closest to a schedule's timetable while respecting all dependencies. It is right for any
// graph and any number of micro-batches.
#include <queue>
#include <set>

#include "ir/declarations.h"
#include "passes/passes.h"
#include "passes/schedule/timetables.h"

namespace plait::passes {
namespace {

using namespace ir;
using mlir::Operation;

// Timetables give multiples of 0.5. These only break ties.
constexpr double kAtOnce = -1;
constexpr double kTransferLead = 0.25;
constexpr double kOddGroupDelay = 1.0 / 16;

/// Appends the actions of the loop over `units`, of which the first has the number `first`.
void orderLoop(llvm::ArrayRef<Operation*> units, int32_t first, const Pipeline& pipeline, Timetable timetable,
               std::vector<int32_t>& actions) {
  llvm::DenseMap<Operation*, size_t> numbers;
  std::vector<std::vector<size_t>> followers(units.size());
  std::vector<size_t> needs(units.size());
  for (auto [number, unit] : llvm::enumerate(units)) {
    std::set<size_t> sources;
    unit->walk([&](Operation* op) {
      for (mlir::Value operand : op->getOperands())
        if (auto found = numbers.find(operand.getDefiningOp()); found != numbers.end()) sources.insert(found->second);
    });
    for (size_t source : sources) followers[source].push_back(number);
    needs[number] = sources.size();
    numbers[unit] = number;
  }
  std::vector<std::vector<size_t>> missing(pipeline.chunks, needs);
  using Ready = std::tuple<double, size_t, int64_t>;
  std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready;
  auto release = [&](size_t number, int64_t chunk) {
    const SiteAttr site = siteOf(units[number]);
    const bool transfer = llvm::isa<TransferOp>(units[number]);
    const Phase phase = transfer && site.getPhase() == Phase::Weight ? Phase::Backward : site.getPhase();
    // Of the stages that work at one time, every second goes first. A device takes its transfers in order, so if each
    // received before it sent, a message would wait for all those before it in the pipeline.
    const double time = timetable(pipeline, {site.getStage(), phase, chunk}) + site.getGroup() % 2 * kOddGroupDelay;
    // A transfer leaves as soon as its tensor exists, or else just before it is needed.
    ready.emplace(!transfer ? time : needs[number] > 0 ? kAtOnce : time - kTransferLead, number, chunk);
  };
  for (size_t number = 0; number < units.size(); ++number)
    for (int64_t chunk = 0; chunk < pipeline.chunks && needs[number] == 0; ++chunk) release(number, chunk);
  while (!ready.empty()) {
    const auto [time, number, chunk] = ready.top();
    ready.pop();
    actions.insert(actions.end(), {first + static_cast<int32_t>(number), static_cast<int32_t>(chunk)});
    for (size_t follower : followers[number])
      if (--missing[chunk][follower] == 0) release(follower, chunk);
  }
}

}  // namespace

void schedule(mlir::ModuleOp module) {
  const Declarations declarations(module);
  const Pipeline pipeline{declarations.stageCount(),
                          std::clamp<int64_t>(std::ssize(declarations.groups), 1, declarations.stageCount()),
                          declarations.strategy.getChunks()};
  for (EntryOp entry : declarations.entries) {
    std::vector<int32_t> actions;
    std::vector<Operation*> loop;
    std::optional<uint32_t> wave;
    int32_t count = 0;
    auto endLoop = [&] {
      orderLoop(loop, count - static_cast<int32_t>(loop.size()), pipeline, scheduleOf(declarations.strategy).timetable,
                actions);
      loop.clear();
    };
    for (Operation& unit : *entry.getBody()) {
      if (!llvm::isa<FragmentOp, TransferOp>(unit)) continue;
      auto fragment = llvm::dyn_cast<FragmentOp>(unit);
      const bool repeated = siteOf(&unit).getRepeated();
      if (!loop.empty() && (!repeated || (fragment && wave && *wave != fragment.getWave()))) endLoop();
      if (loop.empty()) wave.reset();
      if (fragment) wave = fragment.getWave();
      if (repeated) {
        loop.push_back(&unit);
      } else {
        actions.insert(actions.end(), {count, 0});
      }
      ++count;
    }
    endLoop();
    entry.setActions(actions);
  }
}

}  // namespace plait::passes
