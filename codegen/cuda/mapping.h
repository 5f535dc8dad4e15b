// Which thread works on which points.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/cuda/analysis.h"
#include "codegen/cuda/tuning.h"
#include "runtime/plan/cuda_kernel.h"

namespace plait::codegen::cuda {

constexpr int64_t kWarp = 32;

struct Mapping {
  enum class Kind : uint8_t {
    Flat,         ///< Vectors are dealt to threads without regard to rows.
    MultiTensor,  ///< The same, over spans of several tensors.
    Persistent,   ///< A group of threads holds a row in registers; or part of one, if no row is reduced.
    Looped,       ///< A block or a cluster walks along a row once for each pass.
  };
  Kind kind = Kind::Flat;
  plan::CudaLaunch::Grid grid = plan::CudaLaunch::Grid::Cover;
  int64_t threads = 32;
  int64_t width = 1;    ///< Elements in a vector.
  int64_t vectors = 1;  ///< That a thread loads at once.
  int64_t lanes = 1;    ///< Threads of a block on one row.
  int64_t cluster = 1;
  int64_t residentBlocks = 1;  ///< The kernel gets so few registers that this many blocks fit on a multiprocessor.
  /// Flat: a row axis along which an operand is contiguous, so that neighbouring threads should follow it too; or -1.
  int32_t transposedAxis = -1;
  std::vector<int32_t> cached;  ///< Streamed: the operands that wait in shared memory between passes.
  bool ragged = false;          ///< A row's last vector may be incomplete.
  bool wideIndex = false;
  bool prefetch = false;
  bool backwards = false;

  /// The columns that a block of a `Persistent` kernel covers.
  int64_t persistentColumns() const { return lanes * vectors * width; }
};

Mapping chooseMapping(const plan::Program& program, const KernelFacts& facts, const Analysis& analysis,
                      const CudaTuning& tuning);

}  // namespace plait::codegen::cuda
