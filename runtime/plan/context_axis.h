// Context shards, as far as a plan knows them: replicas of the parameters that share each sequence.
#pragma once

#include <algorithm>

#include "runtime/plan/mesh.h"

namespace plait::plan {

/// The innermost data axis, in plans with context parallelism. Nothing runs differently for it; reports name it.
inline constexpr char kContextAxis[] = "cp";

/// How many of the group's neighbouring replicas share each sequence.
inline int32_t contextShards(const Group& group) {
  const auto axis = std::ranges::find(group.axes, kContextAxis, &MeshAxis::name);
  return axis == group.axes.end() ? 1 : axis->size;
}

}  // namespace plait::plan
