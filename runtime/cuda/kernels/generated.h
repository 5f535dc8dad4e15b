// What a generated kernel's launch has in common with that of an epilogue.
#pragma once

#include "runtime/cuda/kernels/launch_list.h"
#include "runtime/exec/binding.h"

namespace plait::cuda {

/// How a launch shares out its work.
struct Teams {
  const std::byte* records = nullptr;
  const std::byte* spans = nullptr;
  int64_t teams = 0;
};

/// The struct that runtime/plan/cuda_kernel.h describes.
std::vector<int64_t> argumentsOf(const plan::Kernel& kernel, const plan::CudaLaunch& launch, const exec::Frame& frame,
                                 std::byte* arena, const Teams& teams);

/// The kernel of `code`'s source that adds up the records, if there are any.
void addFinish(LaunchList& list, const KernelCode& code, const plan::CudaLaunch& launch, int64_t columns,
               std::span<const int64_t> arguments);

}  // namespace plait::cuda
