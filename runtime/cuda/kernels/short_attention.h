// Attention over so few keys that a block holds a whole head: when it is used, and its launch.
#pragma once

#include <vector>

#include "runtime/cuda/kernels/device/arguments.cuh"
#include "runtime/cuda/kernels/launch_list.h"
#include "runtime/exec/binding.h"
#include "runtime/plan/ops/attention.h"

namespace plait::cuda {

/// Whether these kernels take the call, in preference to the tiled ones. What they take with some `multiprocessors`,
/// they also take with fewer.
bool isShortAttention(const plan::Attention& attention, const exec::Frame& frame, int64_t multiprocessors,
                      int64_t maxSharedBytes);
/// Whether they take it in preference to cuDNN too.
bool shortAttentionBeatsCudnn(const plan::Attention& attention, const exec::Frame& frame, int64_t multiprocessors,
                              int64_t maxSharedBytes);
void addShortAttention(LaunchList& list, const plan::Attention& attention, device::AttentionArguments arguments);

/// The kernel, if some sizes of the call are likely to use it.
std::vector<KernelCode> likelyShortAttentionKernels(const plan::Attention& attention, const plan::ExtentTable& extents);
KernelCode shortAttentionKernel(int64_t headSize, bool causal, bool backward);

}  // namespace plait::cuda
