// A convolution's operands as cuDNN gets them. It takes the weight as *filters*, [outputs, taps..., channels]. And its
// fast kernels read 16 bytes of channels at a time, so an image with few, such as the three colours, may be copied too.
#pragma once

#include <array>
#include <vector>

#include "runtime/cuda/kernels/launch_list.h"
#include "runtime/plan/ops/convolution.h"

namespace plait::cuda {

/// The disk cache holds these numbers.
enum class Packing : uint8_t {
  None,
  PadTo4,  ///< Channels of zeros are added, up to a multiple of this.
  PadTo8,
  /// The positions within one stride become channels, which are then padded to 8. So 7 x 7 taps of 3 channels with the
  /// stride 2 are 4 x 4 taps of 16, and not 7 x 7 of 8.
  SpaceToDepth,
};

/// Those that the shape allows and that differ, with `None` first.
std::vector<Packing> packingsOf(const plan::ConvolutionShape& shape);

struct PackedConvolution {
  PackedConvolution(const plan::ConvolutionShape& shape, Packing packing);

  bool copiesImage() const { return packed != original; }
  bool copiesWeight() const { return copiesImage() || (original.taps() > 1 && original.groupChannels() > 1); }

  plan::ConvolutionShape original;
  plan::ConvolutionShape packed;  ///< It has the same features.
  /// Along each axis, how many positions become channels.
  std::array<int64_t, plan::ConvolutionShape::kAxes> folds{1, 1, 1};
};

void addImagePacking(LaunchList& list, const PackedConvolution& convolution, DType dtype, void* image, void* packed);
/// Copies the weight to `filters`, or its f32 gradient from there if that is the result.
void addFilterMove(LaunchList& list, const PackedConvolution& convolution, DType dtype, void* weight, void* filters,
                   bool accumulate);

KernelCode imagePackingKernel(DType dtype, int64_t width);
KernelCode filterKernel(DType dtype, bool back);

}  // namespace plait::cuda
