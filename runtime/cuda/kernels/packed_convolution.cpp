#include "runtime/cuda/kernels/packed_convolution.h"

#include <fmt/core.h>

#include "runtime/cuda/kernels/device/packed_convolution.cuh"
#include "runtime/plan/cuda_kernel.h"

namespace plait::cuda {
namespace {

/// With more channels than this after space-to-depth, there were enough before.
constexpr int64_t kMaxFoldedChannels = 64;

KernelCode packingKernel(const std::string& function) {
  return handWritten("packed_convolution.cuh", function, "PackingArguments", device::kPackingThreads);
}

device::PackingArguments packingArguments(const PackedConvolution& convolution, void* original, void* packed) {
  device::PackingArguments arguments{.channels = static_cast<int>(convolution.original.groupChannels()),
                                     .packedChannels = static_cast<int>(convolution.packed.groupChannels()),
                                     .original = original,
                                     .packed = packed};
  const auto narrow = [](auto... values) { return device::PackingAxis{static_cast<int>(values)...}; };
  for (size_t i = 0; i < convolution.folds.size(); ++i) {
    const auto &from = convolution.original.axes[i], &to = convolution.packed.axes[i];
    arguments.axes[i] =
        narrow(convolution.folds[i], from.padding - to.padding, from.image, to.image, from.taps, to.taps);
  }
  return arguments;
}

}  // namespace

PackedConvolution::PackedConvolution(const plan::ConvolutionShape& shape, Packing packing)
    : original(shape), packed(shape) {
  if (packing == Packing::None) return;
  for (size_t i = 0; packing == Packing::SpaceToDepth && i < folds.size(); ++i) {
    plan::ConvolutionShape::Axis& axis = packed.axes[i];
    if (axis.stride == 1 || axis.dilation > 1 || axis.taps < axis.stride) continue;
    folds[i] = axis.stride;
    packed.channels *= axis.stride;
    const int64_t taps = ceilDiv(axis.taps, axis.stride);
    axis = {.image = axis.features + taps - 1, .features = axis.features, .taps = taps};
  }
  packed.channels = roundUp(packed.channels, packing == Packing::PadTo4 ? 4 : 8);
}

std::vector<Packing> packingsOf(const plan::ConvolutionShape& shape) {
  std::vector packings{Packing::None};
  if (shape.groups > 1 || shape.channels % 8 == 0 || shape.result == plan::ConvolutionShape::Result::Image)
    return packings;
  if (shape.channels % 8 < 4) packings.push_back(Packing::PadTo4);
  packings.push_back(Packing::PadTo8);
  const plan::ConvolutionShape folded = PackedConvolution(shape, Packing::SpaceToDepth).packed;
  if (folded.axes != shape.axes && folded.channels <= kMaxFoldedChannels) packings.push_back(Packing::SpaceToDepth);
  return packings;
}

KernelCode imagePackingKernel(DType dtype, int64_t width) {
  return packingKernel(fmt::format("packImage<{}, {}>", plan::cudaTypeOf(dtype), width));
}

KernelCode filterKernel(DType dtype, bool back) {
  return packingKernel(fmt::format("moveFilters<{}, {}>", plan::cudaTypeOf(dtype), back));
}

void addImagePacking(LaunchList& list, const PackedConvolution& convolution, DType dtype, void* image, void* packed) {
  const int64_t width = dtype == DType::BF16 && convolution.packed.channels % 8 == 0 ? 8 : 4;
  device::PackingArguments arguments = packingArguments(convolution, image, packed);
  arguments.items = static_cast<int>(convolution.packed.imageElements() / width);
  list.launchWith(imagePackingKernel(dtype, width), ceilDiv(int64_t{arguments.items}, device::kPackingThreads),
                  arguments);
}

void addFilterMove(LaunchList& list, const PackedConvolution& convolution, DType dtype, void* weight, void* filters,
                   bool accumulate) {
  device::PackingArguments arguments = packingArguments(convolution, weight, filters);
  arguments.items = static_cast<int>(convolution.packed.outputs * convolution.packed.groupChannels());
  arguments.accumulate = accumulate;
  list.launchWith(filterKernel(dtype, convolution.original.result == plan::ConvolutionShape::Result::Weight),
                  ceilDiv(int64_t{arguments.items}, device::kPackingThreads), arguments);
}

}  // namespace plait::cuda
