// Expert shards, as far as a plan knows them: the inner part of other axes, over which experts are dealt out.
#pragma once

#include "runtime/plan/mesh.h"

namespace plait::plan {

/// The axis "dp_ep" follows "dp", and has its role. Nothing runs differently for the name; reports use it.
inline constexpr char kExpertAxisSuffix[] = "_ep";

/// Over how many of the group's devices each layer's experts are dealt out.
inline int32_t expertShards(const Group& group) {
  int32_t shards = 1;
  for (const MeshAxis& axis : group.axes)
    if (axis.name.ends_with(kExpertAxisSuffix)) shards *= axis.size;
  return shards;
}

}  // namespace plait::plan
