// Gives the traffic between context shards arithmetic to run beside.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

/// Reorders the ops of a fragment whose collectives are still whole. Each gather of keys and values, and each
/// reduce-scatter of their gradients, gets a matmul that does not need it between itself and its first user: the
/// queries' projection, or a gradient of a projection next to the attention.
void overlapContextCollectives(mlir::Block& body, const ir::Mesh& mesh);

}  // namespace plait::passes
