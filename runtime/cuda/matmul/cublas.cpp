#include "runtime/cuda/matmul/cublas.h"

#include <bit>
#include <span>
#include <string>
#include <utility>

#include "plait/error.h"

namespace plait::cuda {
namespace {

/// What NVIDIA recommends for Hopper. Most kernels use none of it.
constexpr uint64_t kWorkspaceLimit = uint64_t{32} << 20;

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw RunError(std::string("cuBLASLt: ") + what + " failed: " + cublasLtGetStatusString(status));
}

cudaDataType cublasTypeOf(DType dtype) {
  switch (dtype) {
    case DType::F32: return CUDA_R_32F;
    case DType::BF16: return CUDA_R_16BF;
    case DType::F8E4M3: return CUDA_R_8F_E4M3;
    case DType::F8E5M2: return CUDA_R_8F_E5M2;
    case DType::I64:
    case DType::I32:
    case DType::Bool: break;
  }
  plan::refuseDType(dtype, "a GEMM");
}

cublasLtEpilogue_t epilogueOf(const GemmShape& shape) {
  if (shape.biasAlignment != 0) return shape.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  return shape.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
}

}  // namespace

CublasHandle openCublas() {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "creating a handle");
  return {handle, Destroy<cublasLtDestroy>()};
}

void CublasGemm::set(cublasLtMatmulDescAttributes_t attribute, const auto& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  check(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, bytes.data(), bytes.size()), "describing a GEMM");
}

CublasGemm::CublasGemm(CublasHandle handle, const GemmShape& shape)
    : handle_(std::move(handle)),
      shape_(shape),
      a_(describe(shape.a, shape.m, shape.k, shape.inputType)),
      b_(describe(shape.b, shape.k, shape.n, isFloat8(shape.inputType) ? shape.fp8TypeOfB : shape.inputType)),
      c_(describe(shape.c, shape.m, shape.n, shape.outputType)) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(
      cublasLtMatmulDescCreate(&operation, shape.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
      "describing a GEMM");
  operation_.reset(operation);
  set(CUBLASLT_MATMUL_DESC_TRANSA, shape.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, shape.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogueOf(shape));
  set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, int32_t{shape.multiprocessors});
  if (shape.fastAccumulation) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  if (shape.scales == GemmShape::Scales::Rows) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
  }
  // Until the real ones are set, cuBLASLt must see that there are scales, and how they are aligned.
  const void* placeholder = std::bit_cast<void*>(int64_t{16});
  setScales(placeholder, placeholder);
}

void CublasGemm::setScales(const void* ofA, const void* ofB) {
  if (shape_.scales == GemmShape::Scales::None) return;
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, ofA);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, ofB);
}

CublasGemm::Layout CublasGemm::describe(const GemmShape::Matrix& matrix, int64_t rows, int64_t columns,
                                        plan::DType dtype) const {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, cublasTypeOf(dtype), rows, columns, matrix.pitch), "describing a matrix");
  Layout owned(layout);
  if (shape_.batch > 1) {
    const auto setAttribute = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value), "describing a batch");
    };
    if (!std::in_range<int32_t>(shape_.batch)) throw RunError("cuBLASLt takes fewer than 2^31 GEMMs in a batch");
    setAttribute(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(shape_.batch));
    setAttribute(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batchStride);
  }
  return owned;
}

void CublasGemm::setPlaceholderBias() {
  if (shape_.biasAlignment != 0) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::bit_cast<void*>(shape_.biasAlignment));
}

std::vector<Algorithm> CublasGemm::candidates(int count) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference), "creating a preference");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owned(preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value), "setting a preference");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceLimit);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<uint32_t>(shape_.a.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(shape_.b.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, static_cast<uint32_t>(shape_.c.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, static_cast<uint32_t>(shape_.c.alignment));
  if (shape_.outputType == plan::DType::BF16) {
    // The other schemes add the parts of a split sum in the output's type, and even this one may round before the bias.
    const uint32_t schemes =
        shape_.biasAlignment != 0 ? CUBLASLT_REDUCTION_SCHEME_NONE : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
  }
  setPlaceholderBias();
  std::vector<cublasLtMatmulHeuristicResult_t> results(count);
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation_.get(), a_.get(), b_.get(), c_.get(), c_.get(),
                                     preference, count, results.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing a kernel");
  std::vector<Algorithm> algorithms;
  for (int i = 0; i < found; ++i) {
    if (results[i].state != CUBLAS_STATUS_SUCCESS) continue;
    algorithms.push_back({results[i].algo, static_cast<int64_t>(results[i].workspaceSize)});
  }
  if (algorithms.empty()) throw RunError("cuBLASLt has no kernel for the GEMM " + shape_.key());
  return algorithms;
}

bool CublasGemm::hasKernel() {
  // cuBLASLt has several statuses for what a GPU cannot do.
  try {
    return !candidates(1).empty();
  } catch (const RunError&) {
    return false;
  }
}

bool CublasGemm::accepts(const Algorithm& algorithm) {
  setPlaceholderBias();
  cublasLtMatmulHeuristicResult_t result{};
  return cublasLtMatmulAlgoCheck(handle_.get(), operation_.get(), a_.get(), b_.get(), c_.get(), c_.get(),
                                 &algorithm.settings, &result) == CUBLAS_STATUS_SUCCESS &&
         std::cmp_less_equal(result.workspaceSize, algorithm.workspaceBytes) &&
         std::cmp_less_equal(algorithm.workspaceBytes, kWorkspaceLimit);
}

void CublasGemm::enqueue(const Algorithm& algorithm, const GemmPointers& pointers, cudaStream_t stream) {
  if (shape_.biasAlignment != 0) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers.bias);
  setScales(pointers.aScales, pointers.bScales);
  const float alpha = 1;
  const float beta = shape_.accumulate ? 1 : 0;
  check(cublasLtMatmul(handle_.get(), operation_.get(), &alpha, pointers.a, a_.get(), pointers.b, b_.get(), &beta,
                       pointers.c, c_.get(), pointers.c, c_.get(), &algorithm.settings, pointers.workspace,
                       algorithm.workspaceBytes, stream),
        "a GEMM");
}

}  // namespace plait::cuda
