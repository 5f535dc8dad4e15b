// Times ways to do one piece of work against each other, on an idle GPU.
#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/device.h"

namespace plait::cuda {

/// Values of either sign near 1, whether read as bf16 or f32; or with `fp8`, below 2 in any float dtype. Zeros would
/// draw less power than real data does.
void fillWithNoise(std::byte* memory, int64_t bytes, cudaStream_t stream, bool fp8 = false);

/// The seconds that each takes.
std::vector<double> race(std::span<const Work> works, Queue& queue);

}  // namespace plait::cuda
