// cuBLASLt's view of one GEMM.
#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "runtime/cuda/handles.h"
#include "runtime/cuda/matmul/gemm.h"

namespace plait::cuda {

using CublasHandle = std::shared_ptr<cublasLtContext>;

CublasHandle openCublas();

/// A kernel and its settings. Its bytes can be stored, for the same version of cuBLASLt.
struct Algorithm {
  cublasLtMatmulAlgo_t settings{};
  int64_t workspaceBytes = 0;
  int64_t ownVariant = -1;  ///< From 0 on, it is that one of Plait's own kernels instead.
  double seconds = 0;       ///< 0 unless it was timed.
};

class CublasGemm {
 public:
  CublasGemm(CublasHandle handle, const GemmShape& shape);

  const GemmShape& shape() const { return shape_; }
  /// At least one and at most `count`, the likeliest first.
  std::vector<Algorithm> candidates(int count);
  /// Whether there is any candidate.
  bool hasKernel();
  bool accepts(const Algorithm& algorithm);
  void enqueue(const Algorithm& algorithm, const GemmPointers& pointers, cudaStream_t stream);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  Layout describe(const GemmShape::Matrix& matrix, int64_t rows, int64_t columns, plan::DType dtype) const;
  void set(cublasLtMatmulDescAttributes_t attribute, const auto& value);
  /// Until a real one is set, cuBLASLt judges the bias by this pointer's alignment.
  void setPlaceholderBias();
  void setScales(const void* ofA, const void* ofB);

  CublasHandle handle_;
  GemmShape shape_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout a_;
  Layout b_;
  Layout c_;
};

}  // namespace plait::cuda
