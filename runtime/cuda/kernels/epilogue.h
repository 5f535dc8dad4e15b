// Checks, with a call's real sizes and addresses, that an epilogue may run inside its matmul.
#pragma once

#include <optional>

#include "runtime/exec/binding.h"

namespace plait::cuda {

/// A kernel that follows a matmul, and its form as an epilogue (runtime/plan/epilogue.h).
struct Epilogue {
  const plan::Kernel* kernel = nullptr;
  const plan::CudaKernel* code = nullptr;
  bool keepsProduct = true;

  /// Nothing unless `matmul` announces it, and one launch does what the two instructions do in this frame.
  static std::optional<Epilogue> of(const plan::Plan& plan, const plan::Call& matmul, const plan::Kernel& kernel,
                                    const exec::Frame& frame);
};

/// Null if it announces none.
const plan::CudaKernel* epilogueCodeOf(const plan::Plan& plan, const plan::Call& matmul);

}  // namespace plait::cuda
