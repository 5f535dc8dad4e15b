// Attention on the tensor cores of compute capability 9.0: when it is used, and its launches.
#pragma once

#include <vector>

#include "runtime/cuda/kernels/device/arguments.cuh"
#include "runtime/cuda/kernels/launch_list.h"
#include "runtime/exec/binding.h"
#include "runtime/plan/ops/attention.h"

namespace plait::cuda {

/// Whether these kernels can take the call, given such a GPU.
bool isHopperAttention(const plan::Attention& attention, const exec::Frame& frame);
/// Whether they then have enough pieces of work to keep it busy.
bool fillsHopper(const plan::Attention& attention, const exec::Frame& frame, int64_t multiprocessors);
void addHopperAttention(LaunchList& list, const plan::Attention& attention, device::AttentionArguments arguments);

/// The kernels that some sizes of the call may use.
std::vector<KernelCode> likelyHopperAttentionKernels(const plan::Attention& attention,
                                                     const plan::ExtentTable& extents);
std::vector<KernelCode> sampleHopperAttentionKernels(bool backward);

}  // namespace plait::cuda
