// Memory in which instructions can be timed without touching the arena.
#pragma once

#include <optional>
#include <span>

#include "runtime/cuda/device.h"

namespace plait::cuda {

/// Moves the operands of `operations` into a new arena of noise, where they overlap and are aligned as before. Null if
/// there is no room for it.
DeviceMemory moveToStandIn(const plan::Plan& plan, std::span<plan::Operation> operations, const exec::Frame& frame,
                           Queue& queue);

}  // namespace plait::cuda
