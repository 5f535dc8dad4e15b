#include "runtime/cuda/kernels/device/convolution.cuh"

#include <fmt/core.h>

#include "runtime/cuda/kernels/operations.h"
#include "runtime/cuda/kernels/packed_convolution.h"

namespace plait::cuda {
namespace {

using ConvolutionResult = plan::ConvolutionShape::Result;

KernelCode directKernel(ConvolutionResult result, DType dtype) {
  constexpr const char* kNames[] = {"computeFeatures", "computeImage", "computeWeight"};
  constexpr int64_t kThreads = device::kConvolutionThreads;
  return handWritten("convolution.cuh",
                     fmt::format("{}<{}>", kNames[static_cast<int>(result)], plan::cudaTypeOf(dtype)),
                     "ConvolutionArguments", kThreads, kThreads / 32 * 8);
}

device::ConvolutionArguments convolutionArguments(const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto shape = plan::ConvolutionShape::of(call, frame.values());
  const auto pointer = [&](std::string_view name) { return arena + frame.offset(call[name].view.address); };
  device::ConvolutionArguments arguments{.batch = shape.batch,
                                         .groups = shape.groups,
                                         .groupChannels = shape.groupChannels(),
                                         .groupOutputs = shape.groupOutputs(),
                                         .imagePositions = shape.imagePositions(),
                                         .featurePositions = shape.featurePositions(),
                                         .taps = shape.taps(),
                                         .accumulate = frame.adds(call["weight"].accumulate),
                                         .image = pointer("image"),
                                         .weight = pointer("weight"),
                                         .features = pointer("features")};
  for (size_t i = 0; const auto& axis : shape.axes)
    arguments.axes[i++] = {axis.image, axis.features, axis.taps, axis.stride, axis.padding, axis.dilation};
  return arguments;
}

void addConvolution(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto shape = plan::ConvolutionShape::of(call, frame.values());
  const int64_t elements = shape.result == ConvolutionResult::Image ? shape.imageElements() : shape.featureElements();
  list.launchWith(directKernel(shape.result, call["features"].dtype()),
                  shape.result == ConvolutionResult::Weight ? shape.weightElements()
                                                            : ceilDiv(elements, device::kConvolutionThreads),
                  convolutionArguments(call, frame, arena));
}

std::vector<KernelCode> likelyConvolutionKernels(const plan::Call& call, const plan::ExtentTable&) {
  return {filterKernel(call["features"].dtype(), call["weight"].writes)};
}

}  // namespace

namespace ops {
std::vector<KernelOp> convolution() {
  const auto op = [](std::string_view name, ConvolutionResult result, DType dtype) {
    return KernelOp{name,
                    addConvolution,
                    likelyConvolutionKernels,
                    {directKernel(result, dtype), filterKernel(dtype, result == ConvolutionResult::Weight),
                     imagePackingKernel(dtype, 16 / byteWidth(dtype))}};
  };
  return {op("convolution", ConvolutionResult::Features, DType::BF16),
          op("convolution_transpose", ConvolutionResult::Image, DType::F32),
          op("convolution_weight_grad", ConvolutionResult::Weight, DType::BF16)};
}
}  // namespace ops

}  // namespace plait::cuda
