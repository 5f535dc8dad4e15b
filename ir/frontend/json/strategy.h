// A strategy from a file and flags, checked against a model's layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/frontend/json/model.h"
#include "plait/compiler.h"

namespace plait::frontend {

struct PlaceRule {
  enum class Split : uint8_t { Auto, Column, Row };
  Location location;
  std::vector<LocatedPattern> layers;
  int32_t shards = 1;
  int32_t contextShards = 1;     ///< This many neighbouring replicas share each sequence.
  int32_t expertShards = 1;      ///< Each layer's experts are dealt out over this many of the devices.
  std::vector<int32_t> devices;  ///< Replica by replica.
  Split split = Split::Auto;
};

struct Strategy {
  /// With no rules the strategy is regular: `dp` by `cp` by `tp` by `pp` devices.
  std::vector<PlaceRule> rules;
  int32_t dp = 1;
  int32_t cp = 1;
  int32_t tp = 1;
  int32_t pp = 1;
  int32_t ep = 1;  ///< As `PlaceRule::expertShards`.
  int32_t virtualStages = 1;

  int32_t microbatches = 1;
  std::string schedule = "1f1b";
  int32_t zero = 0;
  int32_t zeroGroup = 0;  ///< Not 0: ZeRO shards among at most this many replicas.
  bool sequenceParallel = false;
  double bucketMb = 25;
  std::vector<LocatedPattern> recompute;
  bool recomputeBlocks = false;  ///< Each repeated instance, or each stage where nothing repeats.
  bool recomputeCheap = false;
  int32_t tpChunks = 0;  ///< 0 where the sizes decide, as for `lossChunks`.
  int32_t lossChunks = 0;
  std::optional<std::string> precision;  ///< One of `kPrecisions`, if the file or the flags choose one.
  std::vector<std::string> warnings;

  /// Among how many of that many replicas ZeRO shards: the most that divide them into equal groups. Context shards
  /// count as replicas, and those that share sequences stay in one group.
  int64_t zeroGroupAmong(int64_t replicas, int64_t contextShards) const;
  bool hasContextShards() const;
  /// One line for people.
  std::string summary() const;
};

/// `file` may be null. Throws InputError.
Strategy readStrategy(const json::Value* file, const StrategyFlags& flags, const Model& model);

}  // namespace plait::frontend
