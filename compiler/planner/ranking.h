// Orders all strategies by their estimates, corrected by what simulations have shown so far.
#pragma once

#include <optional>
#include <vector>

#include "compiler/planner/estimate.h"

namespace plait::planner {

struct Candidate {
  Strategy strategy;
  double seconds = 0;  ///< As estimated, without correction.
  double bytes = 0;
};

/// What a candidate must be, beside fast.
struct Demands {
  /// The most of a device's free memory that it may seem to take. The default leaves a little room, so that a strategy
  /// which came out a hair too large is not followed by its twin.
  double memoryShare = 0.99;
  bool regular = false;  ///< All groups must have one shape.
};

/// The tables must outlive it.
class Ranking {
 public:
  Ranking(Tables& tables, int64_t devices);

  /// One replica on each device, and nothing else.
  Candidate dataParallel() const;

  /// Up to `count` new candidates that seem to fit and to take less than `seconds`: the best, and the best that differ
  /// from those in more than a detail.
  std::vector<Candidate> propose(size_t count, double seconds, const Demands& demands = {});
  /// The new candidate that seems to need the least memory.
  std::optional<Candidate> smallest();

  /// Takes note of what the compiler and the simulator made of a candidate.
  void learn(const Candidate& candidate, double seconds, double bytes);

  int64_t estimated() const { return estimated_; }

 private:
  /// The choices that make two strategies' estimates err alike.
  struct Traits {
    int64_t shards, contextShards, expertShards, depth, devices, virtualStages;
    bool sequenceParallel, regular;
    Settings settings;

    int distance(const Traits& other) const;
  };
  struct Lesson {
    Candidate candidate;
    Traits traits;
    double timeFactor = 1;
    double memoryFactor = 1;
  };
  struct Entry {
    const StageMap* stageMap;
    Traits traits;
    Estimate estimate;
    double seconds;  // Corrected, as is `bytes`.
    double bytes;

    Candidate candidate() const;
  };

  static Traits traitsOf(const StageMap& stageMap, const Settings& settings = {});
  /// The schedules, levels of ZeRO and groups for it that suit the stage map.
  std::vector<Settings> settingsFor(const StageMap& stageMap, int64_t microbatches) const;
  std::pair<double, double> factorsFor(const Traits& traits) const;
  bool known(const Entry& entry) const;
  /// Calls `take` for each new candidate. Skips those that are bound to take longer than `cutoff`, which may fall.
  void forEach(const double& cutoff, double limit, const auto& take);

  Tables& tables_;
  int64_t devices_;
  std::vector<StageMap> stageMaps_;
  std::vector<Lesson> lessons_;
  int64_t estimated_ = 0;
};

}  // namespace plait::planner
