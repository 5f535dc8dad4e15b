// The FP8 transpose, and the scaling of a matmul's result on GPUs where cuBLASLt has no scale for each row.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/cuda/kernels/device/scaled_matmul.cuh"
#include "runtime/cuda/kernels/operations.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

constexpr int64_t kResidentTransposes = 2;

KernelCode transposeKernel(plan::DType dtype) {
  return handWritten("scaled_matmul.cuh", fmt::format("transposeScaled<{}>", plan::cudaTypeOf(dtype)),
                     "ScaledTransposeArguments", device::kScaledThreads, device::kScaledThreads / 32 * sizeof(float),
                     kResidentTransposes);
}

KernelCode scalingKernel() {
  return handWritten("scaled_matmul.cuh", "applyScales", "ApplyScalesArguments", device::kScaledThreads);
}

void addScaledTranspose(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto at = [&](std::string_view name) -> void* { return arena + frame.offset(call[name].view.address); };
  const plan::Operand& input = call["input"];
  const device::ScaledTransposeArguments a{.rows = frame[input.shape[0]],
                                           .columns = frame[input.shape[1]],
                                           .paddedRows = frame[call["result"].shape[1]],
                                           .scaleCount = call["result_scales"].elements(frame.values()),
                                           .input = at("input"),
                                           .scales = static_cast<const float*>(at("scales")),
                                           .result = at("result"),
                                           .resultScales = static_cast<float*>(at("result_scales"))};
  const int64_t tiles = ceilDiv(a.paddedRows, device::kTransposedTile) * ceilDiv(a.columns, device::kTransposedTile);
  list.launchWith(transposeKernel(input.dtype()),
                  std::clamp<int64_t>(tiles, 1, kResidentTransposes * list.multiprocessors()), a);
}

}  // namespace

namespace ops {
std::vector<KernelOp> scaledMatmul() {
  return {{"scaled_matmul",
           nullptr,
           [](const plan::Call&, const plan::ExtentTable&) { return std::vector{clearKernel()}; },
           {scalingKernel()}},
          {"scaled_transpose",
           addScaledTranspose,
           [](const plan::Call& call, const plan::ExtentTable&) {
             return std::vector{transposeKernel(call["input"].dtype())};
           },
           {transposeKernel(DType::F8E4M3), transposeKernel(DType::F8E5M2)}}};
}
}  // namespace ops

void addScaling(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto at = [&](std::string_view name) -> void* { return arena + frame.offset(call[name].view.address); };
  const device::ApplyScalesArguments a{.rows = frame[call["c"].shape[0]],
                                       .columns = frame[call["c"].shape[1]],
                                       .rowScales = static_cast<const float*>(at("a_scales")),
                                       .columnScales = static_cast<const float*>(at("b_scales")),
                                       .bias = call.find("bias") != nullptr ? at("bias") : nullptr,
                                       .sums = at("c")};
  list.launchWith(scalingKernel(), ceilDiv(a.rows * a.columns / device::kScaledVector, device::kScaledThreads), a);
}

}  // namespace plait::cuda
