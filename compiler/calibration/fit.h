// Describes devices as a cluster. Each property has a small model whose time depends mostly on it, and gets
// the value at which the simulator predicts what was measured.
#pragma once

#include <functional>
#include <vector>

#include "compiler/simulator/cluster.h"
#include "plait/plan.h"
#include "plait/planner.h"

namespace plait::calibration {

struct Bench {
  /// Has the devices' name, number and memory, and the values to keep for what is not measured.
  sim::Cluster known;
  bool gpu = false;     ///< If not, the models are small enough for a CPU.
  bool shared = false;  ///< The devices are parts of one processor.
  /// The seconds of one step of the plan's only entry.
  std::function<double(const Plan&)> measure;
};

struct Fit {
  sim::Cluster cluster;
  std::vector<ProbeReading> readings;
};

Fit fit(const Bench& bench);

}  // namespace plait::calibration
