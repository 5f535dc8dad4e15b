// Into how many chunks the work around a tensor-parallel collective is cut, unless the strategy says so itself.
#pragma once

#include <algorithm>
#include <bit>

#include "ir/dialect.h"

namespace plait::passes {

/// For an activation of which a device's micro-batch has that many rows and bytes. One chunk's traffic stays exposed,
/// so more than four gain little. A smaller message would be bound by latency, and fewer rows would not fill a GPU.
inline int64_t collectiveChunks(ir::StrategyOp strategy, int64_t rows, int64_t bytes) {
  constexpr int64_t kMaxChunks = 4;
  constexpr int64_t kMinRows = 1024;
  constexpr int64_t kMinBytes = int64_t{8} << 20;
  if (strategy.getTpChunks() > 0) return strategy.getTpChunks();
  const int64_t chunks = std::clamp<int64_t>(std::min(rows / kMinRows, bytes / kMinBytes), 1, kMaxChunks);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(chunks)));
}

}  // namespace plait::passes
