// Slices a linear layer's input instead of its wider result.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

/// Turns `(x W)[:, :-1]` into `x[:, :-1] W`, also through a bias or a soft cap, where nothing else reads the result.
/// The logits are a model's largest tensor: sliced, they would be copied, gathered by context shards, and never
/// chunked.
void hoistSlices(ir::EntryOp entry);

}  // namespace plait::passes
