// Context shards, as far as a plan knows them: replicas of the parameters that share each sequence.
#pragma once

#include "runtime/plan/mesh.h"

namespace plait::plan {

/// The innermost data axis, in plans with context parallelism. Nothing runs differently for it; reports name it.
inline constexpr char kContextAxis[] = "cp";

/// How many of the group's neighbouring replicas share each sequence.
inline int32_t contextShards(const Group& group) {
  int32_t shards = 1;
  for (const MeshAxis& axis : group.axes)
    if (axis.name.starts_with(kContextAxis)) shards *= axis.size;  // Expert shards may be a part of it.
  return shards;
}

}  // namespace plait::plan
