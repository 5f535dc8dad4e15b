#include "compiler/planner/stage_maps.h"

#include <algorithm>
#include <bit>
#include <set>

#include "support/rounding.h"

namespace plait::planner {
namespace {

constexpr int64_t kVirtualStages[] = {1, 2, 3, 4, 5, 6, 8};
/// Of a context shard. With fewer, its matmuls are too small for a GPU.
constexpr int64_t kFewestPositions = 1024;
/// Each gathers the tokens of all, so their traffic grows with their number.
constexpr int64_t kMaxExpertShards = 16;
/// On more devices than this, no pipeline is tried that leaves half of them idle.
constexpr int64_t kFewDevices = 16;
constexpr int64_t kMaxStages = 512;
/// Up to this, every depth of pipeline is tried; beyond it, those that divide the devices or the blocks.
constexpr int64_t kShallow = 8;
constexpr size_t kMaxSegments = 4;

class Lister {
 public:
  Lister(Tables& tables, int64_t devices) : tables_(tables), profile_(tables.profile()), devices_(devices) {}

  std::vector<StageMap> run() && {
    const bool sequenceMatters = tables_.profile({.sequenceParallel = true}).kinds != profile_.kinds;
    for (const int64_t shards : shardCounts(devices_)) {
      for (const int64_t contextShards : contextShardCounts(devices_ / shards)) {
        for (const bool sequence : {false, true}) {
          if (!sequence || (sequenceMatters && shards > 1)) addGrids({0, 1, shards, contextShards}, sequence);
        }
      }
    }
    addModuleGroups();
    std::multimap<int64_t, StageMap, std::greater<>> byDevices;
    for (StageMap& stageMap : all_) byDevices.emplace(stageMap.deviceCount(), std::move(stageMap));
    all_.clear();
    for (auto& [count, stageMap] : byDevices) all_.push_back(std::move(stageMap));
    return std::move(all_);
  }

 private:
  /// Shards talk in every layer, so they span several nodes only where the batch leaves no other use for devices.
  std::vector<int64_t> shardCounts(int64_t devices) const {
    const int64_t most = std::min(devices, std::max({int64_t{16}, 2 * tables_.cluster().devicesPerNode,
                                                     std::min<int64_t>(128, devices / profile_.batch)}));
    std::vector<int64_t> counts;
    for (int64_t count = 1; count <= most; ++count) {
      if (std::has_single_bit(static_cast<uint64_t>(count)) || (devices % count == 0 && count <= 16)) {
        counts.push_back(count);
      }
    }
    return counts;
  }

  std::vector<int64_t> contextShardCounts(int64_t devices) const {
    std::vector<int64_t> counts{1};
    // With a row for every device, context shards only save memory, which short sequences do not need.
    const int64_t fewest = profile_.batch >= devices_ ? 4 * kFewestPositions : kFewestPositions;
    for (int64_t count = 2; count <= std::min(devices, profile_.sequence / fewest); ++count)
      if (devices % count == 0) counts.push_back(count);
    return counts;
  }

  /// `replica` is a group of one replica.
  void addGrids(const Group& replica, bool sequence) {
    const int64_t rest = devices_ / replica.size();
    const int64_t blocks = std::max<int64_t>(1, std::ssize(profile_.blocks));
    const int64_t mostStages = std::clamp(blocks + 2, 2 * kShallow, kMaxStages);
    for (int64_t depth = 1; depth <= std::min(rest, kMaxStages); ++depth) {
      if (depth > kShallow && rest % depth != 0 && blocks % depth != 0) continue;
      const int64_t most = std::min(rest / depth, profile_.batch);
      // Replicas that would not shorten the longest part of the batch are left out.
      const int64_t rows = ceilDiv(profile_.batch, most);
      std::set<int64_t> replicaCounts{most, ceilDiv(profile_.batch, rows)};
      for (int64_t fewer = 1; fewer < most; fewer *= 2) {
        if (depth == 1 || 2 * fewer > most || (2 * fewer == most && devices_ <= kFewDevices))
          replicaCounts.insert(fewer);
      }
      for (const int64_t replicas : replicaCounts) {
        for (const int64_t virtualStages : kVirtualStages) {
          if (virtualStages > 1 && (depth == 1 || depth * virtualStages > mostStages)) continue;
          Group group{0, replicas, replica.shards, replica.contextShards};
          for (; group.expertShards <=
                 std::clamp<int64_t>(std::min(profile_.experts, kMaxExpertShards), 1, group.copies());
               ++group.expertShards)
            if (group.copies() % group.expertShards == 0) addGrid(group, depth, virtualStages, sequence);
        }
      }
    }
  }

  void addGrid(Group group, int64_t depth, int64_t virtualStages, bool sequence) {
    const int64_t count = depth * virtualStages;
    const auto [cut, fresh] = cuts_.try_emplace({group.shards, sequence, count});
    // Pipelines run small micro-batches, so their stages are balanced for those.
    if (fresh)
      cut->second = cutStages(profile_, tables_.at({0, 1, group.shards}, profile_.batch, {sequence}, devices_), count);
    const std::vector<int32_t>& ends = cut->second;
    if (ends.empty()) return;
    StageMap& stageMap = all_.emplace_back(StageMap{{}, virtualStages, sequence});
    for (int64_t stage = 0; stage < count; ++stage) {
      group.first = stage % depth * group.size();
      stageMap.stages.push_back({ends[stage], ends[stage + 1], group});
    }
  }

  /// The top-level modules and the runs of layers between them, with the least weighty joined to their neighbours.
  std::vector<Stage> segments() {
    std::set<int32_t> ends{profile_.layerCount()};
    for (const Span& module : profile_.modules) ends.insert({module.begin, module.end});
    for (int32_t layer = 0; profile_.modules.empty() && layer < profile_.layerCount(); ++layer) {
      if (!profile_.kinds[profile_.kindOf[layer]].trained.empty()) ends.insert(layer);
    }
    std::erase_if(ends, [&](int32_t end) { return end < profile_.layerCount() && profile_.amongExperts[end]; });
    ends.insert(0);
    std::vector<Stage> result;
    for (auto end = std::next(ends.begin()); end != ends.end(); ++end) result.push_back({*std::prev(end), *end});
    const Table& table = tables_.alone();
    const auto weight = [&](const Stage& stage) {
      const Totals part = table.between(stage.begin, stage.end);
      const Totals& all = table.before.back();
      return part.allSeconds() / (all.allSeconds() + 1e-12) + part.trained / (all.trained + 1);
    };
    while (result.size() > 1) {
      auto lightest = std::ranges::min_element(result, {}, weight);
      if (result.size() <= kMaxSegments && weight(*lightest) > 0.02) break;
      const bool joinsNext =
          lightest == result.begin() || (lightest + 1 != result.end() && weight(lightest[1]) < weight(lightest[-1]));
      if (joinsNext) ++lightest;
      lightest[-1].end = lightest->end;
      result.erase(lightest);
    }
    return result;
  }

  void addModuleGroups() {
    std::vector<Stage> stages = segments();
    if (stages.size() < 2) return;
    for (Stage& stage : stages) stage.group = {0, devices_, 1};
    addShapes(stages, 0);
    if (std::ssize(stages) > devices_) return;
    // Side by side, the slowest gets the next device, or the next node.
    const int64_t perNode = tables_.cluster().devicesPerNode;
    const int64_t step = devices_ >= 2 * perNode * std::ssize(stages) ? perNode : 1;
    const Table& table = tables_.alone();
    for (Stage& stage : stages) stage.group = {0, step, 1};
    for (int64_t left = devices_ / step - std::ssize(stages); left > 0; --left) {
      std::ranges::max_element(stages, {}, [&](const Stage& stage) {
        return table.between(stage.begin, stage.end).allSeconds() / static_cast<double>(stage.group.replicas);
      })->group.replicas += step;
    }
    for (size_t index = 1; index < stages.size(); ++index) {
      stages[index].group.first = stages[index - 1].group.first + stages[index - 1].group.size();
    }
    addShapes(stages, 0);
  }

  /// Adds every way to shape the groups from `index` on, which come as plain replicas.
  void addShapes(std::vector<Stage> stages, size_t index) {
    if (index < stages.size()) {
      const Group plain = stages[index].group;
      for (const int64_t shards : shardCounts(plain.size())) {
        if (plain.size() % shards != 0 || (shards > tables_.cluster().devicesPerNode && shards != plain.size()))
          continue;
        stages[index].group = {plain.first, plain.size() / shards, shards};
        addShapes(stages, index + 1);
      }
      return;
    }
    StageMap stageMap;
    for (const Stage& stage : stages) {
      if (stageMap.stages.empty() || stageMap.stages.back().group != stage.group) stageMap.stages.push_back(stage);
      stageMap.stages.back().end = stage.end;
    }
    if (stageMap.stages.size() > 1) all_.push_back(std::move(stageMap));
  }

  Tables& tables_;
  const Profile& profile_;
  int64_t devices_;
  std::map<std::array<int64_t, 3>, std::vector<int32_t>> cuts_;
  std::vector<StageMap> all_;
};

}  // namespace

std::vector<StageMap> listStageMaps(Tables& tables, int64_t devices) { return Lister(tables, devices).run(); }

}  // namespace plait::planner
