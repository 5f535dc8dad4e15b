// Whether several devices may compute copies of one value, which must then get the same bits on all of them.
#pragma once

#include "runtime/plan/plan.h"

namespace plait::cuda {

/// False only if there are no tensor shards, and each matmul and convolution has a size that depends on the replica.
bool mayComputeCopies(const plan::Plan& plan, const plan::Entry& entry);

}  // namespace plait::cuda
