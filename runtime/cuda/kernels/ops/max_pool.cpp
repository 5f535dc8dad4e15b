#include "runtime/cuda/kernels/device/max_pool.cuh"

#include <fmt/core.h>

#include "runtime/cuda/kernels/operations.h"
#include "runtime/plan/ops/max_pool.h"

namespace plait::cuda {
namespace {

constexpr int64_t kAccessBytes = 16;

/// With `wide`, a thread takes 16 bytes of the image, and otherwise one element.
KernelCode poolKernel(bool gradient, DType dtype, int64_t axes, bool wide) {
  return handWritten("max_pool.cuh",
                     fmt::format("{}<{}, {}, {}>", gradient ? "poolGradient" : "poolLargest", plan::cudaTypeOf(dtype),
                                 axes, wide ? kAccessBytes / byteWidth(dtype) : 1),
                     "PoolArguments", device::kPoolThreads);
}

KernelCode poolKernel(const plan::Call& call, bool wide) {
  return poolKernel(call["image"].writes, call["image"].dtype(), plan::PoolShape::pooledAxes(call), wide);
}

void addPool(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto shape = plan::PoolShape::of(call, frame.values());
  const auto offset = [&](std::string_view name) { return frame.offset(call[name].view.address); };
  const int64_t elementBytes = byteWidth(call["image"].dtype());
  const bool wide =
      (shape.inner * elementBytes | offset("image") | offset("values") | offset("indices")) % kAccessBytes == 0;
  const int64_t elements = call[call["image"].writes ? "image" : "values"].elements(frame.values());
  device::PoolArguments arguments{.vectors = wide ? elements * elementBytes / kAccessBytes : elements,
                                  .inner = shape.inner,
                                  .image = arena + offset("image"),
                                  .values = arena + offset("values"),
                                  .indices = reinterpret_cast<int*>(arena + offset("indices"))};
  const auto narrow = [](auto... values) { return device::PoolAxis{static_cast<int>(values)...}; };
  for (size_t i = 0; const auto& axis : shape.axes)
    arguments.axes[i++] = narrow(axis.image, axis.features, axis.taps, axis.stride, axis.padding, axis.dilation);
  list.launchWith(poolKernel(call, wide), ceilDiv(arguments.vectors, device::kPoolThreads), arguments);
}

std::vector<KernelCode> likelyPoolKernels(const plan::Call& call, const plan::ExtentTable& extents) {
  const plan::Operand& image = call["image"];
  const bool channelsLast =
      call.attribute<int64_t>("dim") + plan::PoolShape::pooledAxes(call) < std::ssize(image.shape);
  const int64_t bytes = extents[image.shape.back()].multipleOf * byteWidth(image.dtype());
  return {poolKernel(call, channelsLast && bytes % kAccessBytes == 0)};
}

}  // namespace

namespace ops {
std::vector<KernelOp> maxPool() {
  const auto op = [](std::string_view name, bool gradient) {
    return KernelOp{name,
                    addPool,
                    likelyPoolKernels,
                    {poolKernel(gradient, DType::BF16, 2, true), poolKernel(gradient, DType::F32, 3, false)}};
  };
  return {op("max_pool", false), op("max_pool_grad", true)};
}
}  // namespace ops

}  // namespace plait::cuda
