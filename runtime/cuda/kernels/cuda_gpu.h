// A real GPU behind the `Gpu` interface.
#pragma once

#include <memory>

#include "runtime/cuda/kernels/compiler.h"
#include "runtime/cuda/kernels/launch_list.h"

namespace plait::cuda {

/// The oldest with bf16 arithmetic.
constexpr int kOldestArchitecture = 80;

/// Adds the GPU's compiler if it is missing. Throws InputError if the GPU is too old.
std::shared_ptr<Gpu> openGpu(int gpu, Compilers& compilers);

}  // namespace plait::cuda
