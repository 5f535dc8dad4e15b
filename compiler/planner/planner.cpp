#include "compiler/planner/planner.h"

#include <algorithm>
#include <bit>
#include <future>
#include <limits>

#include "compiler/driver/build.h"
#include "compiler/planner/ranking.h"
#include "compiler/simulator/simulate.h"
#include "ir/frontend/json/limits.h"
#include "runtime/plan/communicators.h"
#include "support/json_field.h"

namespace plait::planner {
namespace {

/// Candidates are compiled this many at a time on any machine, so that the outcome does not depend on its cores.
constexpr size_t kRound = 2;
/// Compiling takes time in proportion to the layers, so large models get fewer trials.
constexpr int64_t kLayerBudget = 10'000;
constexpr int64_t kMinTrials = 6;
constexpr int64_t kMaxTrials = 14;
/// A candidate is tried while its estimate is within this of the best so far.
constexpr double kDoubt = 1.1;
/// And a safer one within this.
constexpr double kNearTie = 1.04;

/// The trial's time, with a surcharge for its risks. Predictions err by more than the few percent that this can add, so
/// in a near tie the simpler plan with more memory to spare is the better bet.
double weighedSeconds(const Trial& trial) {
  constexpr double kTight = 0.02, kIrregular = 0.01, kEachFeature = 0.001, kAllMemory = 0.005;
  return trial.seconds * (1 + (trial.isTight() ? kTight : 0) + (trial.regular ? 0 : kIrregular) +
                          kEachFeature * trial.features + kAllMemory * trial.memoryShare);
}

int32_t featuresOf(const Strategy& strategy) {
  const StageMap& stageMap = strategy.stageMap;
  const Group& group = stageMap.stages[0].group;
  const Settings& settings = strategy.settings;
  const std::array used = {stageMap.stages.size() > 1, group.shards > 1,
                           group.contextShards > 1,    group.expertShards > 1,
                           stageMap.sequenceParallel,  settings.schedule != Schedule::OneFOneB,
                           settings.microbatches > 1,  settings.zeroGroup > 0,
                           settings.recomputeCheap,    strategy.recomputedCount() > 0};
  return static_cast<int32_t>(std::ranges::count(used, true) + settings.zero);
}

Trial runTrial(const Request& request, const Profile& profile, const Strategy& strategy) {
  Trial trial{.description = describe(strategy),
              .file = printStrategy(strategy, profile),
              .devices = strategy.stageMap.deviceCount(),
              .recomputes = strategy.recomputedCount() > 0 || strategy.settings.recomputeCheap,
              .regular = strategy.stageMap.regular(),
              .features = featuresOf(strategy)};
  CompileOptions options = request.options;
  options.strategy = Source::fromText(trial.file, "the planner's strategy");
  const plan::Plan plan = driver::sketchPlan(request.model, options);
  trial.fits = true;
  const std::vector<int> communicators = plan::communicatorCounts(plan);
  for (const plan::Entry& entry : plan.entries) {
    if (!entry.trains && entry.name != profile.entry) continue;
    for (size_t index = 0; index < entry.schedules.size(); ++index) {
      const int64_t bytes = entry.schedules[index].arenaBytes;
      trial.peakBytes = std::max(trial.peakBytes, bytes);
      const int64_t usable = request.cluster.usableBytes(communicators[index]);
      trial.fits = trial.fits && bytes <= usable;
      trial.memoryShare =
          std::max(trial.memoryShare, static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(usable, 1)));
    }
  }
  const sim::Simulation simulation =
      sim::simulate(plan, *std::ranges::find(plan.entries, profile.entry, &plan::Entry::name), request.cluster);
  const sim::Track& busiest = *std::ranges::max_element(simulation.tracks, {}, &sim::Track::computeSeconds);
  trial.seconds = simulation.seconds;
  trial.computeSeconds = busiest.computeSeconds;
  trial.communicationSeconds = busiest.communicationSeconds;
  trial.idleSeconds = busiest.idleSeconds;
  return trial;
}

/// The search on one number of devices.
class Search {
 public:
  Search(const Request& request, Tables& tables, int64_t devices)
      : request_(request), tables_(tables), ranking_(tables, devices) {}

  void findFastest() {
    const Totals& all = tables_.alone().before.back();
    const double leastBytes =
        all.frozen * tables_.profile().frozenWidth() + 4 * all.trained * (1 + tables_.profile().optimizerStates);
    if (leastBytes <= static_cast<double>(request_.cluster.usableBytes())) tryAll({ranking_.dataParallel()});
    for (Trial& trial : trials_) trial.plainDataParallel = true;
    const int64_t budget = std::clamp(kLayerBudget / tables_.profile().layerCount(), kMinTrials, kMaxTrials);
    while (std::ssize(trials_) < (found() ? budget : budget + kMinTrials)) {
      // The first few are tried in any case, so that the user sees what the alternatives cost.
      const std::vector<Candidate> round =
          ranking_.propose(kRound, std::ssize(trials_) < kMinTrials - 1 ? kNever : kDoubt * best_);
      if (round.empty()) break;
      tryAll(round);
    }
    if (!found()) trySmallest();
    if (found()) trySafer();
  }

  /// The fastest candidates use all memory and any trick, so those that nearly tie with them may not have been tried.
  void trySafer() {
    for (int round = 0; round < 2 && (pick().isTight() || !pick().regular); ++round) {
      const Demands demands{.memoryShare = kComfortableShare - 0.01, .regular = !pick().regular && !pick().isTight()};
      tryAll(ranking_.propose(kRound, kNearTie * best_, demands));
    }
  }

  /// Some trial must fit. The pick is never slower than plain data parallelism, if that has memory to spare.
  const Trial& pick() const {
    double slowest = kNever;
    for (const Trial& trial : trials_) {
      if (!trial.isTight() && trial.plainDataParallel) slowest = trial.seconds;
    }
    return *std::ranges::min_element(trials_, {}, [&](const Trial& trial) {
      return trial.fits && trial.seconds <= slowest ? weighedSeconds(trial) : kNever;
    });
  }

  /// Estimates may be too high, so only a compiled plan shows that nothing fits.
  void trySmallest() {
    for (int round = 0; round < 2 && !found(); ++round) {
      const std::optional<Candidate> candidate = ranking_.smallest();
      const bool hopeless = !candidate || (!trials_.empty() &&
                                           candidate->bytes > 2 * static_cast<double>(request_.cluster.usableBytes()));
      if (!hopeless) tryAll({*candidate});
    }
  }

  bool found() const { return best_ < kNever; }
  Ranking& ranking() { return ranking_; }

  std::vector<Trial> sortedTrials() {
    std::multimap<std::tuple<bool, bool, double>, Trial> sorted;
    for (const Trial& trial : trials_) {
      const bool lost = !found() || &trial != &pick();
      sorted.emplace(std::tuple(lost, !trial.fits, trial.fits ? trial.seconds : static_cast<double>(trial.peakBytes)),
                     trial);
    }
    std::vector<Trial> result;
    result.reserve(sorted.size());
    for (auto& [rank, trial] : sorted) result.push_back(std::move(trial));
    return result;
  }

  void tryAll(const std::vector<Candidate>& round) {
    std::vector<std::future<Trial>> running;
    running.reserve(round.size());
    for (const Candidate& candidate : round) {
      running.push_back(std::async(std::launch::async, runTrial, std::cref(request_), std::cref(tables_.profile()),
                                   std::cref(candidate.strategy)));
    }
    for (size_t index = 0; const Candidate& candidate : round) {
      const Trial& trial = trials_.emplace_back(running[index++].get());
      ranking_.learn(candidate, trial.seconds, static_cast<double>(trial.peakBytes));
      if (trial.fits) best_ = std::min(best_, trial.seconds);
    }
  }

 private:
  const Request& request_;
  Tables& tables_;
  Ranking ranking_;
  std::vector<Trial> trials_;
  double best_ = kNever;
};

/// Tries 2, 3, 4, 6, 8, 12 … devices. It gives up when four times as many no longer save memory.
std::optional<int64_t> devicesNeeded(const Request& request, Tables& tables) {
  const auto usable = static_cast<double>(request.cluster.usableBytes());
  const Totals& all = tables.alone().before.back();
  const double leastBytes =
      all.frozen * tables.profile().frozenWidth() + 4 * all.trained * (2 + tables.profile().optimizerStates);
  double least = kNever;
  int stalls = 0;
  for (int64_t devices = request.devices; stalls < 4;) {
    const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(devices)));
    devices = devices < power + power / 2 ? power + power / 2 : 2 * power;
    if (devices > frontend::kMaxDevices) break;
    if (leastBytes > usable * static_cast<double>(devices)) continue;
    Search search(request, tables, devices);
    const Candidate smallest = *search.ranking().smallest();
    if (smallest.bytes < 1.3 * usable) search.tryAll({smallest});
    if (search.found()) return devices;
    stalls = smallest.bytes < 0.95 * least ? 0 : stalls + 1;
    least = std::min(least, smallest.bytes);
  }
  return std::nullopt;
}

Profiles profileVariants(const Request& request) {
  Profiles profiles;
  for (const bool recomputeCheap : {false, true}) {
    const auto profile = [&](bool sequenceParallel) {
      return profileModel(request.model, request.options, request.entry, {sequenceParallel, recomputeCheap});
    };
    std::future<Profile> second = std::async(std::launch::async, profile, true);
    profiles[{false, recomputeCheap}] = profile(false);
    profiles[{true, recomputeCheap}] = second.get();
  }
  return profiles;
}

}  // namespace

Outcome findStrategy(const Request& request) {
  json::Field(json::Value{request.devices}, "--devices").integer(1, frontend::kMaxDevices);
  const Profiles profiles = profileVariants(request);
  Tables tables(profiles, request.cluster);
  Search search(request, tables, request.devices);
  search.findFastest();
  Outcome outcome{tables.profile().entry, search.ranking().estimated(), search.sortedTrials()};
  if (!search.found()) outcome.devicesNeeded = devicesNeeded(request, tables);
  return outcome;
}

}  // namespace plait::planner
