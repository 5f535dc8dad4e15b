// Attention on a device that has only some of the queries, and all of the keys.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

/// Whether `op` is attention or its gradient, and what a query sees depends on its position.
bool needsQueryPositions(mlir::Operation* op);

/// Replaces such a local op by one for each of the `ranges` of its queries, which knows where that range starts.
void splitByQueryRanges(mlir::Operation* op, llvm::ArrayRef<ir::Range> ranges);

}  // namespace plait::passes
