// A point in the planner's search, and the strategy file that says the same.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/planner/profile.h"

namespace plait::planner {

/// Consecutive devices: tensor shards first, then context shards, then replicas.
struct Group {
  int64_t first = 0;
  int64_t replicas = 1;
  int64_t shards = 1;
  int64_t contextShards = 1;
  int64_t expertShards = 1;  ///< It divides `copies`.

  /// How many devices have the same parameters, experts aside, and so sum their gradients.
  int64_t copies() const { return replicas * contextShards; }
  int64_t size() const { return copies() * shards; }
  bool operator==(const Group&) const = default;
};

struct Stage {
  int32_t begin = 0;
  int32_t end = 0;
  Group group;
  bool operator==(const Stage&) const = default;
};

/// Where the layers run. Two stages' groups have the same devices or none in common.
struct StageMap {
  std::vector<Stage> stages;
  int64_t virtualStages = 1;
  bool sequenceParallel = false;

  int64_t deviceCount() const;
  /// How many sets of devices there are.
  int64_t pipelineDepth() const;
  /// Whether all groups have one shape.
  bool regular() const;
  bool operator==(const StageMap&) const = default;
};

enum class Schedule : uint8_t { OneFOneB, Interleaved, ZeroBubble };

/// What a strategy says beside where the layers run and which blocks are recomputed.
struct Settings {
  int64_t microbatches = 1;
  Schedule schedule = Schedule::OneFOneB;
  int64_t zero = 0;
  int64_t zeroGroup = 0;  ///< 0 for all of a group's copies.
  bool recomputeCheap = false;
};

struct Strategy {
  StageMap stageMap;
  Settings settings;
  std::vector<bool> recomputed;  ///< As `Profile::blocks`; may be empty for none.

  int64_t recomputedCount() const;
};

std::string printStrategy(const Strategy& strategy, const Profile& profile);

/// "dp 2, tp 4, 8 micro-batches, ZeRO 1"
std::string describe(const Strategy& strategy);

}  // namespace plait::planner
