// Slices a linear layer's input instead of its wider result.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

/// Turns `(x W)[:, :-1]` into `x[:, :-1] W`, also through a bias or a soft cap, where nothing else reads the result.
/// Context shards gather what is sliced along the sequence, and the logits are a model's largest tensor.
void hoistSlices(ir::EntryOp entry);

}  // namespace plait::passes
