#include "compiler/planner/strategy.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "support/json.h"

namespace plait::planner {
namespace {

constexpr const char* kScheduleNames[] = {"1f1b", "interleaved", "zero-bubble"};

/// Patterns for the paths, with each run of numbered instances as one range.
json::Value patternsFor(const std::vector<std::string>& paths) {
  json::List patterns;
  for (size_t first = 0, last = 0; first < paths.size(); first = ++last) {
    const std::string stem = paths[first].substr(0, paths[first].rfind('.') + 1);
    uint32_t number = 0;  // If the path does not end in one, no run continues from it.
    std::from_chars(&paths[first][stem.size()], paths[first].data() + paths[first].size(), number);
    const auto continues = [&](size_t index) {
      return paths[index] == stem + std::to_string(number + static_cast<int64_t>(index - first));
    };
    while (last + 1 < paths.size() && continues(last) && continues(last + 1)) ++last;
    // Patterns have no escapes, and a name that looks like a range would not match itself.
    std::string text = last == first ? paths[first] : stem;
    std::ranges::replace(text, '{', '*');
    if (last > first) text += fmt::format("{{{}..{}}}", number, number + static_cast<int64_t>(last - first));
    patterns.push_back({text});
  }
  return {patterns};
}

/// Appends the fewest calls and layers that make up the stage.
void cover(const Stage& stage, const Profile& profile, std::vector<std::string>& paths) {
  int32_t next = stage.begin;
  for (auto span = std::ranges::lower_bound(profile.spans, next, {}, &Span::begin); next < stage.end; ++span) {
    if (span->begin != next || span->end > stage.end) continue;
    paths.push_back(span->path);
    next = span->end;
  }
}

json::Value devicesOf(const Group& group) {
  json::List replicas;
  for (int64_t replica = 0; replica < group.copies(); ++replica) {
    json::List shards;
    for (int64_t shard = 0; shard < group.shards; ++shard)
      shards.push_back({group.first + replica * group.shards + shard});
    replicas.push_back(group.shards == 1 ? shards[0] : json::Value{shards});
  }
  return {replicas};
}

json::Member member(std::string key, json::Value value) { return {.key = std::move(key), .value = std::move(value)}; }

json::Value rulesOf(const StageMap& stageMap, const Profile& profile) {
  std::vector<Group> groups;
  json::List rules;
  for (const Stage& stage : stageMap.stages) {
    if (std::ranges::count(groups, stage.group) != 0) continue;
    groups.push_back(stage.group);
    std::vector<std::string> paths;
    for (const Stage& other : stageMap.stages) {
      if (other.group == stage.group) cover(other, profile, paths);
    }
    if (stageMap.stages.size() == 1) paths = {"*"};
    json::Object rule{member("layers", patternsFor(paths)), member("devices", devicesOf(stage.group))};
    if (stage.group.contextShards > 1) rule.push_back(member("cp", {stage.group.contextShards}));
    if (stage.group.expertShards > 1) rule.push_back(member("ep", {stage.group.expertShards}));
    rules.push_back({rule});
  }
  return {rules};
}

}  // namespace

int64_t StageMap::deviceCount() const {
  int64_t count = 0;
  for (const Stage& stage : stages) count = std::max(count, stage.group.first + stage.group.size());
  return count;
}

int64_t StageMap::pipelineDepth() const {
  std::set<int64_t> firsts;
  for (const Stage& stage : stages) firsts.insert(stage.group.first);
  return std::ssize(firsts);
}

bool StageMap::regular() const {
  return std::ranges::all_of(stages, [&](const Stage& stage) {
    Group moved = stage.group;
    moved.first = stages[0].group.first;
    return moved == stages[0].group;
  });
}

int64_t Strategy::recomputedCount() const { return std::ranges::count(recomputed, true); }

std::string printStrategy(const Strategy& strategy, const Profile& profile) {
  json::Object file{member("plait", {int64_t{1}}), member("place", rulesOf(strategy.stageMap, profile))};
  const Settings& settings = strategy.settings;
  if (settings.microbatches > 1) file.push_back(member("microbatches", {settings.microbatches}));
  if (settings.schedule != Schedule::OneFOneB) {
    file.push_back(member("schedule", {std::string(kScheduleNames[static_cast<size_t>(settings.schedule)])}));
  }
  if (settings.zero > 0) file.push_back(member("zero", {settings.zero}));
  if (settings.zeroGroup > 0) file.push_back(member("zero_group", {settings.zeroGroup}));
  if (settings.recomputeCheap) file.push_back(member("recompute_cheap", {true}));
  if (strategy.stageMap.sequenceParallel) file.push_back(member("sequence_parallel", {true}));
  std::vector<std::string> recomputed;
  for (size_t block = 0; block < strategy.recomputed.size(); ++block) {
    if (strategy.recomputed[block]) recomputed.push_back(profile.blocks[block].path);
  }
  if (!recomputed.empty()) file.push_back(member("recompute", patternsFor(recomputed)));
  return json::print({file});
}

std::string describe(const Strategy& strategy) {
  const StageMap& stageMap = strategy.stageMap;
  std::string text;
  const auto mention = [&](bool applies, const std::string& part, const char* separator = ", ") {
    if (applies) text += (text.empty() ? "" : separator) + part;
  };
  if (stageMap.regular()) {
    const Group& group = stageMap.stages[0].group;
    mention(group.replicas > 1, fmt::format("dp {}", group.replicas));
    mention(group.contextShards > 1, fmt::format("cp {}", group.contextShards));
    mention(group.shards > 1, fmt::format("tp {}", group.shards));
    mention(group.expertShards > 1, fmt::format("ep {}", group.expertShards));
    mention(stageMap.stages.size() > 1, fmt::format("pp {}", stageMap.pipelineDepth()));
    mention(text.empty(), "one device");
  } else {
    for (const Stage& stage : stageMap.stages) {
      mention(true, fmt::format("{}x{}", stage.group.replicas, stage.group.shards),
              stageMap.pipelineDepth() == 1 ? " then " : " + ");
    }
    text = "groups " + text;
  }
  mention(stageMap.virtualStages > 1, fmt::format("{} virtual stages", stageMap.virtualStages));
  const Settings& settings = strategy.settings;
  mention(settings.microbatches > 1, fmt::format("{} micro-batches", settings.microbatches));
  mention(settings.schedule == Schedule::ZeroBubble, "zero-bubble");
  mention(settings.zero > 0, fmt::format("ZeRO {}", settings.zero));
  mention(settings.zeroGroup > 0, fmt::format("in groups of {}", settings.zeroGroup), " ");
  mention(stageMap.sequenceParallel, "sequence parallel");
  mention(settings.recomputeCheap, "cheap ops recomputed");
  mention(strategy.recomputedCount() > 0,
          fmt::format("{} of {} recomputed", strategy.recomputedCount(), strategy.recomputed.size()));
  return text;
}

}  // namespace plait::planner
