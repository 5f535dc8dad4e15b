// The ways to put a model's layers on devices that the planner considers.
#pragma once

#include <vector>

#include "compiler/planner/tables.h"

namespace plait::planner {

/// Regular grids of replicas, context, tensor and expert shards and (virtual) stages, also on fewer devices; and groups
/// of different shapes for the top-level modules, on the same devices or side by side. Those on the most devices come
/// first.
std::vector<StageMap> listStageMaps(Tables& tables, int64_t devices);

/// The `count + 1` ends of stages that take about equally long, at places where little is alive. Empty if the model
/// has too few such places.
std::vector<int32_t> cutStages(const Profile& profile, const Table& table, int64_t count);

}  // namespace plait::planner
