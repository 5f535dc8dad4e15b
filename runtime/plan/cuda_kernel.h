// A program as CUDA C++, and how it is launched: what codegen/cuda and the CUDA back end agree on.
//
// The source follows `Plan::cudaPrelude`, and includes nothing. Its kernels take one struct of 8-byte members: a
// pointer for each operand, the `fields`, the scratch memory, a multi-tensor kernel's spans, the number of teams, and
// whether stores accumulate. A *team* is the blocks that work on the same rows.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/plan/program.h"

namespace plait::plan {

constexpr const char* kMainKernelName = "plaitKernel";

/// The second kernel, which adds up the blocks' records. It has one block for each `kFinishColumns` columns of each
/// column sum, and then one for all totals.
constexpr const char* kFinishKernelName = "plaitFinish";
constexpr int64_t kFinishThreads = 1024;
constexpr int64_t kFinishColumns = 32;
constexpr int64_t kFinishSharedBytes = kFinishThreads * 8;

/// The words of a multi-tensor kernel's span that come before its operands' starts.
constexpr int64_t kSpanHeaderWords = 3;

/// The type that preludes have for a dtype.
inline const char* cudaTypeOf(DType dtype) {
  switch (dtype) {
    case DType::F32: return "float";
    case DType::I64: return "i64";
    case DType::BF16: return "bf16";
    case DType::I32: return "int";
    case DType::Bool: return "Bool";
    case DType::F8E4M3: return "f8e4m3";
    case DType::F8E5M2: return "f8e5m2";
  }
  refuseDType(dtype, "a CUDA kernel");
}

struct CudaLaunch {
  enum class Grid : uint8_t {
    Cover,     ///< A team for each `unitsPerTeam` units; where there are records, fewer will do.
    Resident,  ///< No more blocks than run at once.
    Single,    ///< One team.
    /// A block for each span of one part, a multiple of `unitsPerTeam` elements unless it ends the part. A span is
    /// these int64s: its first element, its count, whether all of `moving` are aligned to `tile[0]` elements, and
    /// how many elements past their pointers it starts.
    MultiTensor,
  };
  Grid grid = Grid::Cover;
  int64_t threads = 1;
  int64_t sharedBytes = 0;
  /// Blocks in a team's cluster. A GPU without clusters has one block instead, and then no shared-memory cache.
  int64_t cluster = 1;
  int64_t sharedCacheBytes = 0;  ///< More shared memory.
  /// The units of work are the tiles of this shape that cover the part, leaving out axes whose entry is 0.
  std::vector<int64_t> tile;
  int64_t unitsPerTeam = 1;
  int64_t columnsPerBlock = 0;  ///< Unless 0, a team has a block for each so many columns, and at least one.
  int64_t recordBytes = 0;      ///< Scratch memory for each block's partial sums; 0 without a second kernel.
  int64_t columnSums = 0;
  int64_t totals = 0;
  /// The extents that are passed: indices into the shape, then each operand's strides, then the parameters.
  std::vector<int64_t> fields;
  std::vector<int64_t> moving;  ///< The operands that differ from part to part.

  auto operator<=>(const CudaLaunch&) const = default;
};

struct CudaKernel {
  std::string source;
  CudaLaunch launch;

  auto operator<=>(const CudaKernel&) const = default;
};

}  // namespace plait::plan
