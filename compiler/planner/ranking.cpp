#include "compiler/planner/ranking.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "compiler/planner/stage_maps.h"
#include "ir/frontend/json/limits.h"
#include "support/rounding.h"

namespace plait::planner {
namespace {

/// What is this much slower than the best is not worth keeping, even as something different.
constexpr double kHopeless = 1.5;

/// Counts that give each replica 1, 2, 3, 4, 6, 8 … of its `rows` at a time, and the first counts that divide them.
std::set<int64_t> microbatchCounts(int64_t rows) {
  std::set<int64_t> counts{1};
  for (int64_t power = 1; power <= rows; power *= 2) {
    for (const int64_t each : {power, 3 * power}) counts.insert(ceilDiv(rows, each));
    if (rows % power == 0) counts.insert(power);
  }
  if (*counts.rbegin() > frontend::kMaxMicrobatches) counts.insert(frontend::kMaxMicrobatches);
  counts.erase(counts.upper_bound(frontend::kMaxMicrobatches), counts.end());
  return counts;
}

}  // namespace

int Ranking::Traits::distance(const Traits& other) const {
  const Settings& a = settings;
  const Settings& b = other.settings;
  return 2 * (shards != other.shards) + 2 * (contextShards != other.contextShards) +
         2 * (expertShards != other.expertShards) + 2 * (depth != other.depth) + 2 * (regular != other.regular) +
         (devices != other.devices) + (virtualStages != other.virtualStages) +
         (sequenceParallel != other.sequenceParallel) + (a.microbatches != b.microbatches) + (a.zero != b.zero) +
         (a.zeroGroup != b.zeroGroup) + (a.schedule != b.schedule) + (a.recomputeCheap != b.recomputeCheap);
}

Candidate Ranking::Entry::candidate() const {
  return {{*stageMap, traits.settings, estimate.recomputed}, estimate.seconds, estimate.bytes};
}

Ranking::Ranking(Tables& tables, int64_t devices)
    : tables_(tables), devices_(devices), stageMaps_(listStageMaps(tables, devices)) {}

Ranking::Traits Ranking::traitsOf(const StageMap& stageMap, const Settings& settings) {
  return {.shards = stageMap.stages[0].group.shards,
          .contextShards = stageMap.stages[0].group.contextShards,
          .expertShards = stageMap.stages[0].group.expertShards,
          .depth = stageMap.pipelineDepth(),
          .devices = stageMap.deviceCount(),
          .virtualStages = stageMap.virtualStages,
          .sequenceParallel = stageMap.sequenceParallel,
          .regular = stageMap.regular(),
          .settings = settings};
}

std::vector<Settings> Ranking::settingsFor(const StageMap& stageMap, int64_t microbatches) const {
  const bool trains = tables_.profile().trains;
  std::vector schedules{stageMap.virtualStages > 1 ? Schedule::Interleaved : Schedule::OneFOneB};
  if (trains && stageMap.pipelineDepth() > 1 && stageMap.virtualStages == 1) schedules.push_back(Schedule::ZeroBubble);
  const Group group =
      std::ranges::max(stageMap.stages, {}, [](const Stage& stage) { return stage.group.copies(); }).group;
  const int64_t inNode = tables_.cluster().devicesPerNode / group.shards;
  const bool nodesMakeGroups = stageMap.regular() && inNode > 1 && inNode < group.copies() &&
                               group.copies() % inNode == 0 && inNode % group.contextShards == 0 &&
                               group.expertShards == 1;
  std::vector<Settings> all;
  for (const Schedule schedule : schedules) {
    for (int64_t zero = 0; zero <= (group.copies() > 1 ? 3 : 0); ++zero) {
      // Level 2 differs from 1 only between micro-batches, and only level 3 does anything without gradients.
      if ((zero == 2 && microbatches == 1) || (!trains && zero % 3 != 0)) continue;
      all.push_back({microbatches, schedule, zero});
      // Groups save traffic between nodes where ZeRO has some for each micro-batch.
      if (zero >= 2 && nodesMakeGroups) all.push_back({microbatches, schedule, zero, inNode});
    }
  }
  return all;
}

Candidate Ranking::dataParallel() const {
  const StageMap stageMap{{{0, tables_.profile().layerCount(), {0, devices_, 1}}}};
  const Estimate estimate = Estimator(tables_, stageMap, 1)({}, kNever);
  return {{stageMap}, estimate.seconds, estimate.bytes};
}

void Ranking::learn(const Candidate& candidate, double seconds, double bytes) {
  const Traits traits = traitsOf(candidate.strategy.stageMap, candidate.strategy.settings);
  lessons_.push_back(
      {candidate, traits, (seconds + 1e-12) / (candidate.seconds + 1e-12), (bytes + 1) / (candidate.bytes + 1)});
}

/// For time and memory. The further the nearest lesson, the more a strategy gets the benefit of the doubt.
std::pair<double, double> Ranking::factorsFor(const Traits& traits) const {
  if (lessons_.empty()) return {1, 1};
  const Lesson* nearest = nullptr;
  int least = std::numeric_limits<int>::max();
  double time = kNever;
  double memory = kNever;
  for (const Lesson& lesson : lessons_) {
    time = std::min(time, lesson.timeFactor);
    memory = std::min(memory, lesson.memoryFactor);
    if (const int distance = traits.distance(lesson.traits); distance <= least)
      std::tie(nearest, least) = std::pair(&lesson, distance);
  }
  const double trust = 1 / (1 + 0.15 * least * least);
  return {std::lerp(time, nearest->timeFactor, trust), std::lerp(memory, nearest->memoryFactor, trust)};
}

bool Ranking::known(const Entry& entry) const {
  return std::ranges::any_of(lessons_, [&](const Lesson& lesson) {
    return lesson.traits.distance(entry.traits) == 0 && lesson.candidate.strategy.stageMap == *entry.stageMap &&
           lesson.candidate.strategy.recomputed == entry.estimate.recomputed;
  });
}

void Ranking::forEach(const double& cutoff, double limit, const auto& take) {
  const Profile& profile = tables_.profile();
  const double alone = tables_.alone().before.back().allSeconds();
  const double optimism = lessons_.empty() ? 1 : std::ranges::min(lessons_, {}, &Lesson::timeFactor).timeFactor;
  const bool cheapMatters = tables_.profile({.recomputeCheap = true}).kinds != profile.kinds;
  int64_t count = 0;
  for (const StageMap& stageMap : stageMaps_) {
    Traits traits = traitsOf(stageMap);
    if (optimism * alone / static_cast<double>(traits.devices) > cutoff) continue;
    const Stage narrowest =
        std::ranges::min(stageMap.stages, {}, [](const Stage& stage) { return stage.group.replicas; });
    for (const int64_t microbatches : microbatchCounts(ceilDiv(profile.batch, narrowest.group.replicas))) {
      if (traits.virtualStages > 1 && microbatches < traits.depth) continue;
      if (traits.regular) {
        const Table& table = tables_.at(narrowest.group, microbatches, {stageMap.sequenceParallel}, traits.devices);
        const double evenly = table.before.back().allSeconds() / static_cast<double>(traits.depth);
        if (optimism * evenly * static_cast<double>(microbatches) > cutoff) continue;
      }
      const Estimator plain(tables_, stageMap, microbatches);
      if (optimism * plain.leastSeconds() > cutoff) continue;
      std::optional<Estimator> cheap;
      // Returns whether memory is short.
      const auto offer = [&](const Estimator& estimator) {
        const auto [time, memory] = factorsFor(traits);
        Estimate estimate = estimator(traits.settings, limit / memory);
        const double seconds = estimate.seconds * time;
        const double bytes = estimate.bytes * memory;
        const bool isShort = bytes > limit || !estimate.recomputed.empty();
        Entry entry{&stageMap, traits, std::move(estimate), seconds, bytes};
        ++count;
        if (!known(entry)) take(std::move(entry));
        return isShort;
      };
      for (const Settings& settings : settingsFor(stageMap, microbatches)) {
        traits.settings = settings;
        if (!offer(plain) || !cheapMatters) continue;
        if (!cheap) cheap.emplace(tables_, stageMap, microbatches, /*recomputeCheap=*/true);
        traits.settings.recomputeCheap = true;
        offer(*cheap);
      }
    }
  }
  estimated_ = std::max(estimated_, count);
}

std::vector<Candidate> Ranking::propose(size_t count, double seconds, const Demands& demands) {
  const double limit = demands.memoryShare * static_cast<double>(tables_.cluster().usableBytes());
  std::multimap<double, Entry> entries;
  forEach(seconds, limit, [&](Entry entry) {
    if (entry.bytes > limit || entry.seconds >= seconds || (demands.regular && !entry.traits.regular)) return;
    seconds = std::min(seconds, kHopeless * entry.seconds);
    entries.emplace(entry.seconds, std::move(entry));
  });
  std::vector<const Entry*> chosen;
  for (const int apart : {3, 1}) {
    for (const auto& [time, entry] : entries) {
      const auto differs = [&](const Entry* other) { return other->traits.distance(entry.traits) >= apart; };
      if (chosen.size() < count && time < seconds && std::ranges::all_of(chosen, differs)) chosen.push_back(&entry);
    }
  }
  std::vector<Candidate> candidates;
  candidates.reserve(chosen.size());
  for (const Entry* entry : chosen) candidates.push_back(entry->candidate());
  return candidates;
}

std::optional<Candidate> Ranking::smallest() {
  std::optional<Entry> best;
  forEach(kNever, 0, [&](Entry entry) {
    if (!best || entry.bytes < best->bytes) best = std::move(entry);
  });
  return best ? std::optional(best->candidate()) : std::nullopt;
}

}  // namespace plait::planner
