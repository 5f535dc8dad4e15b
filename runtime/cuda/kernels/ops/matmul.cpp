// A kernel for small f32 matmuls, which the tuner times against cuBLASLt's.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/cuda/kernels/device/arguments.cuh"
#include "runtime/cuda/kernels/hopper_matmul.h"
#include "runtime/cuda/kernels/operations.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

struct Variant {
  int tile;
  int warps;
};
constexpr std::array<Variant, kGemmVariants> kVariants{{{32, 8}, {32, 16}, {16, 8}}};

KernelCode kernelOf(const Variant& variant) {
  const int64_t slabBytes = (device::kGemmSlab * (variant.tile + 4) + 8) * int64_t{sizeof(float)};
  return handWritten("gemm.cuh", fmt::format("gemm<{}, {}>", variant.tile, variant.warps), "GemmArguments",
                     int64_t{32} * variant.warps, 2 * slabBytes * variant.warps);
}

device::GemmOperand operandOf(const GemmShape::Matrix& matrix, const void* data, bool denseAlongK) {
  const bool aligned = matrix.alignment >= 16 && matrix.pitch % 4 == 0;
  return {static_cast<const float*>(data), matrix.batchStride, matrix.pitch, denseAlongK ? 1 : 0, aligned ? 1 : 0};
}

std::vector<KernelCode> gemmKernels() {
  std::vector<KernelCode> kernels;
  std::ranges::transform(kVariants, std::back_inserter(kernels), kernelOf);
  return kernels;
}

std::vector<KernelCode> likelyGemmKernels(const plan::Call& call, const plan::ExtentTable& /*extents*/) {
  return call["a"].dtype() == plan::DType::F32 ? gemmKernels() : std::vector{clearKernel()};
}

}  // namespace

namespace ops {
std::vector<KernelOp> matmul() {
  const std::vector forHopper{hopperKernel({.bias = true}),
                              hopperKernel({.turnedA = true, .turnedB = true, .floats = true})};
  return {{"matmul", nullptr, likelyGemmKernels, joined({gemmKernels(), forHopper})}};
}
}  // namespace ops

bool isSmallGemm(const GemmShape& shape) {
  // Beyond this, large tiles fill the GPU too, and load less for each multiplication.
  constexpr double kMaxFlops = 2e9;
  // The kernel counts in 32 bits, and its tiles overhang.
  constexpr int64_t kMaxBytes = std::numeric_limits<int32_t>::max() / 32;
  return shape.inputType == plan::DType::F32 && shape.outputType == plan::DType::F32 && shape.flops() <= kMaxFlops &&
         std::max({shape.aBytes(), shape.bBytes(), shape.cBytes()}) <= kMaxBytes;
}

void addGemm(LaunchList& list, const GemmShape& shape, const GemmPointers& pointers, int variant) {
  const device::GemmArguments arguments{
      .m = shape.m,
      .n = shape.n,
      .k = shape.k,
      .a = operandOf(shape.a, pointers.a, shape.a.transposed),
      .b = operandOf(shape.b, pointers.b, !shape.b.transposed),
      .c = static_cast<float*>(pointers.c),
      .cBatchStride = shape.c.batchStride,
      .cPitch = shape.c.pitch,
      .bias = shape.biasAlignment != 0 ? static_cast<const float*>(pointers.bias) : nullptr,
      .relu = shape.relu ? 1 : 0,
      .accumulate = shape.accumulate ? 1 : 0};
  const int64_t tile = kVariants.at(variant).tile;
  list.launchWith(kernelOf(kVariants.at(variant)), shape.batch * ceilDiv(shape.m, tile) * ceilDiv(shape.n, tile),
                  arguments);
}

}  // namespace plait::cuda
