// Times ways to do one piece of work against each other, on an idle GPU.
#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/device.h"

namespace plait::cuda {

/// Below this, any kernel takes as long as its launch.
constexpr double kMinFlopsToTune = 1e6;
/// A library's own first choice stands unless another takes less than this share of its time.
constexpr double kNoise = 0.99;

/// Values of either sign near 1, whether read as bf16 or f32; or with `fp8`, below 2 in any float dtype. Zeros would
/// draw less power than real data does.
void fillWithNoise(std::byte* memory, int64_t bytes, cudaStream_t stream, bool fp8 = false);

/// The seconds that each takes.
std::vector<double> race(std::span<const Work> works, Queue& queue);

}  // namespace plait::cuda
