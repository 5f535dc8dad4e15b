// What a device's arena holds over a step.
#pragma once

#include <vector>

#include "compiler/report/report.h"

namespace plait::report {

/// Bytes in use at the fullest moment of each of some equal parts of the step.
struct MemoryCurve {
  int64_t inputs = 0;  ///< With the outputs; constant.
  std::vector<int64_t> gradients;
  std::vector<int64_t> activations;
};

/// For the class `index` of a simulation with `Detail::Instructions`. A buffer counts from its first write to its last
/// read, so the curve stays below the arena's size by what packing wastes.
MemoryCurve traceMemory(const Subject& subject, const sim::Simulation& simulation, size_t index, size_t parts);

}  // namespace plait::report
