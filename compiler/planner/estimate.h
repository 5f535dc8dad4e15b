// A strategy's time and memory from the tables alone, which is quick. It only decides what is compiled and
// simulated, so it may be rough.
#pragma once

#include <limits>
#include <vector>

#include "compiler/planner/tables.h"

namespace plait::planner {

constexpr double kNever = std::numeric_limits<double>::infinity();

struct Estimate {
  double seconds = 0;
  double bytes = 0;  ///< On the fullest device.
  std::vector<bool> recomputed;
};

/// For one stage map, number of micro-batches and choice of `Settings::recomputeCheap`. The tables and the stage map
/// must outlive it.
class Estimator {
 public:
  Estimator(Tables& tables, const StageMap& stageMap, int64_t microbatches, bool recomputeCheap = false);

  /// Recomputes as few blocks as it takes to stay within `limit` bytes, or all.
  Estimate operator()(const Settings& settings, double limit) const;

  /// No schedule is faster.
  double leastSeconds() const;

 private:
  struct Part {
    const Stage* stage = nullptr;
    const Table* table = nullptr;
    size_t lane = 0;  // Which set of devices it runs on.
    Totals totals;
    double workingBytes = 0;    // What its largest layer needs while it runs.
    double largestWeights = 0;  // Elements.
    double sharedBytes = 0;     // Of parameters that other stages own.
    double receivedBytes = 0;
    std::vector<size_t> sources;  // The earlier stages that it reads from.
    double transferSeconds = 0;   // Of one micro-batch, one way.
    double sharingSeconds = 0;    // Of shared parameters and their gradients.
  };
  /// What the replicas of a stage exchange.
  struct Exchange {
    double eachMicrobatch = 0;
    double besideLast = 0;  // Hidden, as far as the last backward pass lasts.
    double afterwards = 0;
  };

  void addEdges();
  double stateBytes(const Part& part, const Settings& settings) const;
  double inFlight(size_t stage, Schedule schedule) const;
  Exchange exchange(const Part& part, const Settings& settings) const;
  /// Adds to `extra` the seconds that each stage recomputes.
  void fit(Estimate& estimate, const Settings& settings, double limit, std::vector<double>& extra) const;

  Tables& tables_;
  const Profile& profile_;
  const StageMap& stageMap_;
  double microbatches_;
  sim::CostModel model_;
  std::vector<Part> parts_;
  size_t lanes_ = 0;  // Sets of devices.
};

}  // namespace plait::planner
