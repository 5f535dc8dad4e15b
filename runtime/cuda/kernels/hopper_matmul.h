// Launches of Plait's own matmul for compute capability 9.0 (device/hopper_matmul.cuh).
#pragma once

#include <optional>

#include "plait/executor.h"
#include "runtime/cuda/kernels/chain.h"
#include "runtime/cuda/kernels/device/hopper_arguments.cuh"
#include "runtime/cuda/kernels/launch_list.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/plan/plan.h"

namespace plait::cuda {

/// What the kernel's code depends on, besides an epilogue.
struct HopperVariant {
  bool turnedA = false;  ///< Its dense axis is not the summed one.
  bool turnedB = false;
  bool floats = false;  ///< c is f32, and else bf16.
  bool bias = false;    ///< There is a bias or `relu`.
  hopper::Grouping grouping = hopper::Grouping::None;
  bool addends = false;
};

/// c[m, n] = a[m, k] b[k, n] + bias[n] with dense rows in c, or a grouped form of it. Strides count elements.
struct HopperMatmul {
  struct Matrix {
    const void* data = nullptr;
    int64_t pitch = 0;
    int64_t groupStride = 0;
  };
  /// a[m, k] b[k, n], added to some of the columns. Its operands are turned as the main ones are.
  struct Addend {
    Matrix a;
    Matrix b;
    int64_t firstColumn = 0;
    int64_t n = 0;
    int64_t k = 0;
  };
  HopperVariant variant;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;
  Matrix c;
  const void* bias = nullptr;
  bool relu = false;
  bool accumulate = false;
  int64_t groups = 1;
  const void* groupEnds = nullptr;  ///< An i64 for each.
  std::vector<Addend> addends;

  /// Nothing unless it is one bf16 matmul that `fits`.
  static std::optional<HopperMatmul> of(const GemmShape& shape, const GemmPointers& pointers);
  /// The same for a chain's matmul with its addends.
  static std::optional<HopperMatmul> of(const Chain& chain, const exec::Frame& frame, std::byte* arena);
  /// The same for a call of runtime/plan/ops/grouped_matmul.h.
  static std::optional<HopperMatmul> ofGrouped(const plan::Call& call, const exec::Frame& frame, std::byte* arena);
  /// Whether the kernel can do it: the copy engine needs rows that start at multiples of 16 bytes.
  bool fits() const;
  double flops() const { return 2.0 * static_cast<double>(m * n) * static_cast<double>(k); }
  /// The share of the multiprocessors' time that goes to elements of the result.
  double utilization(int64_t multiprocessors) const;
};

/// On other GPUs it compiles to nothing.
KernelCode hopperKernel(const HopperVariant& variant, const plan::CudaKernel* epilogue = nullptr,
                        std::string_view prelude = {});
/// What a call will need if it is large enough to be timed, with its epilogue too.
std::vector<KernelCode> likelyHopperKernels(const plan::Plan& plan, const plan::Call& call);

/// Whether to consider it for this much work. For little, smaller tiles are faster, and it is not worth compiling.
bool prefersHopper(MatmulKernels kernels, double flops);
/// A shorter sum leaves the finishing warps too little time for an epilogue.
constexpr int64_t kMinTermsForEpilogue = 512;

void addHopperMatmul(LaunchList& list, const HopperMatmul& matmul);
void addHopperMatmul(LaunchList& list, const HopperMatmul& matmul, const plan::Plan& plan, const Chain& chain,
                     const exec::Frame& frame, std::byte* arena);

}  // namespace plait::cuda
