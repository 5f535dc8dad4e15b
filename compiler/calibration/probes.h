// The models that calibration times.
#pragma once

#include <string>
#include <vector>

#include "compiler/calibration/fit.h"
#include "plait/compiler.h"

namespace plait::calibration {

struct Probe {
  std::string name;
  std::string model;
  CompileOptions options;
  /// The property that it decides, and the range in which to look for the value.
  double& (*property)(sim::Cluster&);
  double least = 0;
  double most = 0;
};

std::vector<Probe> listProbes(const Bench& bench);

}  // namespace plait::calibration
