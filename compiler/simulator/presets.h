// The clusters that have a name.
#pragma once

#include <vector>

#include "compiler/simulator/cluster.h"

namespace plait::sim {

std::vector<Cluster> presets();

}  // namespace plait::sim
