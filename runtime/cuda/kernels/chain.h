// Instructions that may run in one launch of the Hopper matmul (runtime/plan/epilogue.h).
#pragma once

#include <optional>
#include <span>

#include "runtime/exec/binding.h"

namespace plait::cuda {

struct Chain {
  struct Addend {
    const plan::Call* call = nullptr;
    int64_t firstColumn = 0;
  };
  std::vector<Addend> addends;
  const plan::Call* matmul = nullptr;
  const plan::Kernel* epilogue = nullptr;  ///< It may be null, and `code` with it.
  const plan::CudaKernel* code = nullptr;

  /// Nothing unless, with this frame's sizes and addresses, one launch does what the operations do in turn.
  static std::optional<Chain> of(const plan::Plan& plan, std::span<const plan::Operation* const> operations,
                                 const exec::Frame& frame);
};

/// Whether the next instruction on its stream belongs to the same chain.
bool announcesNext(const plan::Operation& operation);

/// Null if it announces none.
const plan::CudaKernel* epilogueCodeOf(const plan::Plan& plan, const plan::Call& matmul);

}  // namespace plait::cuda
