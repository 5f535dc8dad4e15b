// A GEMM in cuBLAS's column-major terms.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "runtime/exec/binding.h"
#include "runtime/plan/ops/matmul.h"

namespace plait::cuda {

/// All that the choice of a kernel depends on: c[m, n] = a[m, k] b[k, n] + bias[m].
struct GemmShape {
  struct Matrix {
    bool transposed = false;  ///< Its rows are dense, not its columns.
    int64_t pitch = 1;
    int64_t batchStride = 0;
    int64_t alignment = plan::kAlignment;  ///< In bytes, of every matrix of the batch.

    auto operator<=>(const Matrix&) const = default;
  };
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Matrix a;
  Matrix b;
  Matrix c;
  plan::DType inputType = plan::DType::F32;
  plan::DType outputType = plan::DType::F32;
  bool tf32 = false;
  int64_t biasAlignment = 0;  ///< 0 without a bias.
  bool relu = false;
  bool accumulate = false;
  int multiprocessors = 0;
  // For an FP8 `inputType`, which is then that of `a` alone.
  enum class Scales : uint8_t {
    None,
    Matrices,  ///< One for `a` and one for `b`.
    Rows,      ///< One for each of the m rows of `a`, and for each of the n columns of `b`.
  };
  Scales scales = Scales::None;
  plan::DType fp8TypeOfB = plan::DType::F8E4M3;
  bool fastAccumulation = false;

  auto operator<=>(const GemmShape&) const = default;

  double flops() const { return 2.0 * batch * m * n * k; }
  /// From the first element to the last.
  int64_t aBytes() const;
  int64_t bBytes() const;
  int64_t cBytes() const;
  /// Different for different shapes.
  std::string key() const;
};

/// Its operands are at these offsets of an arena.
struct Gemm {
  GemmShape shape;
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;
  int64_t bias = 0;
  int64_t aScales = 0;
  int64_t bScales = 0;
};

struct GemmPointers {
  const void* a = nullptr;
  const void* b = nullptr;
  void* c = nullptr;
  const void* bias = nullptr;
  void* workspace = nullptr;
  const void* aScales = nullptr;
  const void* bScales = nullptr;
};

Gemm bindGemm(const plan::Matmul& matmul, const exec::Frame& frame, plan::Precision precision, int multiprocessors);
/// For a `scaled_matmul`.
Gemm bindScaledGemm(const plan::Call& call, const exec::Frame& frame, int multiprocessors);

/// Some kernels of cuBLAS and cuDNN count offsets in 32 bits, so no operand of a call may span more elements.
constexpr int64_t kMaxLibrarySpan = std::numeric_limits<int32_t>::max();

/// The same result, in this order, from GEMMs none of whose operands spans more than `maxSpan` elements.
std::vector<Gemm> cutToSpan(const Gemm& gemm, int64_t maxSpan = kMaxLibrarySpan);

/// The same result, in this order, from a bulk whose extents suit the tensor cores' 16-byte rows and thin remainders.
/// Empty where there is nothing to gain: the GEMM is small, suits them already, or has pitches that do not.
std::vector<Gemm> cutAtAlignment(const Gemm& gemm);

}  // namespace plait::cuda
