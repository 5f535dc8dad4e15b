#include "runtime/cuda/kernels/device/grouped_matmul.cuh"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/cuda/kernels/operations.h"
#include "runtime/plan/ops/grouped_matmul.h"

namespace plait::cuda {
namespace {

KernelCode plainGroupedKernel(DType operands, DType result) {
  constexpr int64_t kSlabBytes =
      int64_t{4} * device::kGroupedPlainSlab * (device::kGroupedPlainTile + device::kGroupedPlainPad);
  return handWritten("grouped_matmul.cuh",
                     fmt::format("groupedPlainMatmul<{}, {}>", plan::cudaTypeOf(operands), plan::cudaTypeOf(result)),
                     "GroupedArguments", device::kGroupedThreads, 2 * kSlabBytes);
}

KernelCode tensorGroupedKernel(bool groupsSum, bool denseTermsOfB) {
  constexpr int64_t kSlabBytes =
      int64_t{2} * device::kGroupedTensorTile * (device::kGroupedTensorSlab + device::kGroupedTensorPad);
  return handWritten(
      "grouped_matmul.cuh",
      fmt::format("groupedTensorMatmul<{}, {}, {}>", groupsSum ? "float" : "bf16", !groupsSum, denseTermsOfB),
      "GroupedArguments", device::kGroupedThreads, 4 * kSlabBytes, /*residentBlocks=*/2);
}

device::GroupedArguments groupedArguments(const plan::GroupedMatmul& op, const exec::Frame& frame, std::byte* arena) {
  const bool groupsSum = op.grouped == plan::GroupedMatmul::Grouped::Sum;
  device::GroupedArguments arguments{
      .groups = frame[op.groups],
      .m = frame[op.m],
      .n = frame[op.n],
      .k = frame[op.k],
      .offsets = reinterpret_cast<const device::Count*>(arena + frame.offset(op.offsets)),
      .c = arena + frame.offset(op.c.address),
      .cPitch = frame[groupsSum ? op.n : op.c.strides[0]],
      .groupsSum = groupsSum,
      .accumulate = frame.adds(op.accumulate)};
  const std::byte *a = arena + frame.offset(op.a.address), *b = arena + frame.offset(op.b.address);
  if (groupsSum) {
    arguments.a = {a, 0, 1, frame[op.a.strides[0]]};
    arguments.b = {b, 0, 1, frame[op.b.strides[0]]};
  } else {
    arguments.a = {a, 0, frame[op.a.strides[0]], 1};
    arguments.b = {b, frame[op.b.strides[0]], frame[op.b.strides[2]], frame[op.b.strides[1]]};
  }
  return arguments;
}

/// Whether all its rows of bf16 start at multiples of 16 bytes.
bool suitsTensorCores(const device::GroupedOperand& operand) {
  const int64_t pitch = operand.lineStride * operand.termStride;
  return reinterpret_cast<uintptr_t>(operand.data) % 16 == 0 && (operand.groupStride | pitch) % 8 == 0;
}

void addGroupedMatmul(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto op = plan::GroupedMatmul::of(call);
  const device::GroupedArguments arguments = groupedArguments(op, frame, arena);
  const bool tensorCores = op.a.address.dtype == DType::BF16 && suitsTensorCores(arguments.a) &&
                           suitsTensorCores(arguments.b) && arguments.cPitch % 2 == 0 &&
                           reinterpret_cast<uintptr_t>(arguments.c) % 8 == 0;
  const KernelCode code = tensorCores ? tensorGroupedKernel(arguments.groupsSum, arguments.b.termStride == 1)
                                      : plainGroupedKernel(op.a.address.dtype, op.c.address.dtype);
  const int64_t side = tensorCores ? device::kGroupedTensorTile : device::kGroupedPlainTile;
  const int64_t down = ceilDiv(arguments.m, side);
  const int64_t mostTiles =
      (arguments.groupsSum ? down * arguments.groups : down + arguments.groups) * ceilDiv(arguments.n, side);
  const int64_t resident = list.multiprocessors() * list.gpu().function(code).blocksPerMultiprocessor;
  list.launchWith(code, std::min(mostTiles, resident), arguments);
}

std::vector<KernelCode> likelyGroupedKernels(const plan::Call& call, const plan::ExtentTable& extents) {
  const auto op = plan::GroupedMatmul::of(call);
  const bool groupsSum = op.grouped == plan::GroupedMatmul::Grouped::Sum;
  const bool aligned = (extents[op.n].multipleOf | extents[groupsSum ? op.m : op.k].multipleOf) % 8 == 0;
  return {aligned && op.a.address.dtype == DType::BF16 ? tensorGroupedKernel(groupsSum, call.flag("transposed"))
                                                       : plainGroupedKernel(op.a.address.dtype, op.c.address.dtype)};
}

}  // namespace

namespace ops {
std::vector<KernelOp> groupedMatmul() {
  return {{"grouped_matmul",
           addGroupedMatmul,
           likelyGroupedKernels,
           {plainGroupedKernel(DType::F32, DType::F32), tensorGroupedKernel(false, true)}},
          {"grouped_weight_grad",
           addGroupedMatmul,
           likelyGroupedKernels,
           {plainGroupedKernel(DType::BF16, DType::F32), tensorGroupedKernel(true, false)}}};
}
}  // namespace ops

}  // namespace plait::cuda
