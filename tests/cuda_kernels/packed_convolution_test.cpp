// The copies around cuDNN's convolutions: whatever the packing, the results must be those of the original.
#include "runtime/cuda/kernels/packed_convolution.h"

#include <gmock/gmock.h>

#include <limits>

#include "tests/cuda_kernels/emulator/backend.h"
#include "tests/cuda_kernels/emulator/gpu.h"

namespace plait::testing {
namespace {

using cuda::Packing;
using plan::ConvolutionShape;
using Floats = std::vector<float>;

/// So small that sums of their products are exact.
Floats smallIntegers(int64_t count) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i * 7919 % 13 - 6);
  return values;
}

/// Calls `visit` with the elements of the image, the weight and the features that each product joins.
void forProducts(const ConvolutionShape& shape, bool tapsLast, const auto& visit) {
  for (int64_t pair = 0; pair < shape.batch * shape.featurePositions() * shape.taps(); ++pair) {
    int64_t row = pair / shape.taps(), tap = pair % shape.taps(), place = 0, pitch = 1;
    bool inside = true;
    for (const auto& axis : {shape.axes[2], shape.axes[1], shape.axes[0]}) {
      const int64_t at = row % axis.features * axis.stride + tap % axis.taps * axis.dilation - axis.padding;
      inside &= at >= 0 && at < axis.image;
      place += at * std::exchange(pitch, pitch * axis.image);
      row /= axis.features;
      tap /= axis.taps;
    }
    tap = pair % shape.taps();
    for (int64_t i = 0; inside && i < shape.outputs * shape.channels; ++i) {
      const int64_t output = i / shape.channels, channel = i % shape.channels;
      visit((row * pitch + place) * shape.channels + channel,
            tapsLast ? i * shape.taps() + tap : (output * shape.taps() + tap) * shape.channels + channel,
            pair / shape.taps() * shape.outputs + output);
    }
  }
}

struct Results {
  Results(const ConvolutionShape& shape, bool tapsLast, const Floats& image, const Floats& weight)
      : features(shape.featureElements()), gradient(shape.weightElements()) {
    const Floats incoming = smallIntegers(shape.featureElements());
    forProducts(shape, tapsLast, [&](int64_t pixel, int64_t tap, int64_t feature) {
      features[feature] += image[pixel] * weight[tap];
      gradient[tap] += image[pixel] * incoming[feature];
    });
  }

  Floats features;
  Floats gradient;  ///< Of the weight.
};

const ConvolutionShape kStem{
    .batch = 2, .channels = 3, .outputs = 2, .axes = {{{}, {9, 5, 7, 2, 3}, {12, 6, 7, 2, 3}}}};

TEST(PackedConvolution, FoldsTheStrideOfThreeChannels) {
  using enum Packing;
  EXPECT_THAT(cuda::packingsOf(kStem), ::testing::ElementsAre(None, PadTo4, PadTo8, SpaceToDepth));
  const ConvolutionShape folded = cuda::PackedConvolution(kStem, SpaceToDepth).packed;
  EXPECT_EQ(folded.channels, 16);
  EXPECT_EQ(folded.taps(), 16);
}

TEST(PackedConvolution, ChangesNoResult) {
  if (const char* reason = whyNotEmulated("")) GTEST_SKIP() << reason;
  const auto gpu = std::make_shared<EmulatedGpu>(true);
  cuda::LaunchList list(gpu, 1);
  const ConvolutionShape volume{
      .batch = 1, .channels = 5, .outputs = 3, .axes = {{{8, 2, 4, 3, 0}, {6, 2, 2, 2, 0, 2}, {4, 3, 2, 2, 1}}}};
  for (ConvolutionShape shape : {kStem, volume}) {
    Floats image = smallIntegers(shape.imageElements()), weight = smallIntegers(shape.weightElements());
    const Results expected(shape, true, image, weight);
    for (const Packing packing : cuda::packingsOf(shape)) {
      cuda::PackedConvolution convolution(shape, packing);
      Floats packed(convolution.packed.imageElements(), std::numeric_limits<float>::quiet_NaN());
      Floats filters(convolution.packed.weightElements(), packed.front());
      cuda::addFilterMove(list, convolution, DType::F32, weight.data(), filters.data(), false);
      if (convolution.copiesImage()) cuda::addImagePacking(list, convolution, DType::F32, image.data(), packed.data());
      gpu->run(list.take());
      Results found(convolution.packed, false, convolution.copiesImage() ? packed : image, filters);
      EXPECT_EQ(found.features, expected.features) << static_cast<int>(packing);

      Floats gradient(weight.size(), 1);
      convolution.original.result = convolution.packed.result = ConvolutionShape::Result::Weight;
      cuda::addFilterMove(list, convolution, DType::F32, gradient.data(), found.gradient.data(), true);
      gpu->run(list.take());
      for (float& sum : gradient) sum -= 1;
      EXPECT_EQ(gradient, expected.gradient) << static_cast<int>(packing);
    }
  }
}

}  // namespace
}  // namespace plait::testing
