// The largest element of each window of `image`, and the gradient of that. The windows move along one to three axes
// from `dim` on, as those of a convolution do, and taps outside the image are left out. Of equal elements the first
// wins, and of NaNs the last. `indices` count through the pooled axes row by row; a window that meets nothing gives
// -inf and -1.
#pragma once

#include <algorithm>

#include "runtime/plan/ops/convolution.h"

namespace plait::plan {

/// At one call's sizes: [outer, three axes, inner]. The axes that the call lacks come first and have one position.
struct PoolShape {
  using Axis = ConvolutionShape::Axis;
  static constexpr size_t kAxes = ConvolutionShape::kAxes;
  static constexpr std::array<std::string_view, kAxes> kKernels = {"kernel.0", "kernel.1", "kernel.2"};
  /// Of the image along all pooled axes together, so that an i32 holds a position with room to spare.
  static constexpr int64_t kMaxPositions = 1 << 30;

  int64_t outer = 0;
  int64_t inner = 0;
  std::array<Axis, kAxes> axes{};

  int64_t imagePositions() const { return axes[0].image * axes[1].image * axes[2].image; }
  int64_t windows() const { return axes[0].features * axes[1].features * axes[2].features; }

  static int64_t pooledAxes(const Call& call) {
    return std::ranges::count_if(kKernels, [&](std::string_view name) { return call.flag(name); });
  }

  static PoolShape of(const Call& call, const ExtentValues& values) {
    const Operand& image = call["image"];
    const auto first = static_cast<size_t>(call.attribute<int64_t>("dim")), count = size_t(pooledAxes(call));
    PoolShape shape{.outer = image.elements(values, 0, first), .inner = image.elements(values, first + count)};
    for (size_t i = 0; i < count; ++i) {
      shape.axes[kAxes - count + i] = {values[image.shape[first + i]],
                                       values[call["values"].shape[first + i]],
                                       call.attribute<int64_t>(kKernels[i]),
                                       call.attribute<int64_t>(ConvolutionShape::kStrides[i], 1),
                                       call.attribute<int64_t>(ConvolutionShape::kPaddings[i], 0),
                                       call.attribute<int64_t>(ConvolutionShape::kDilations[i], 1)};
    }
    return shape;
  }

  static void check(const Call& call) {
    const Operand &image = call["image"], &pooled = call["values"], &indices = call["indices"];
    const int64_t first = call.attribute<int64_t>("dim"), count = pooledAxes(call);
    require(count > 0 && first >= 0 && first <= std::ssize(image.shape) - count &&
                pooled.shape.size() == image.shape.size(),
            "it pools along an axis that it lacks");
    std::vector<Extent> shape = image.shape;
    std::copy_n(pooled.shape.begin() + first, count, shape.begin() + first);
    require(shape == pooled.shape && shape == indices.shape, "its tensors differ in an axis that is not pooled");
    require(image.dtype() == pooled.dtype() && indices.dtype() == DType::I32,
            "it needs an image and values of one dtype, and i32 indices");
  }

  static void checkSizes(const Call& call, const ExtentValues& values) {
    const PoolShape shape = of(call, values);
    require(shape.imagePositions() <= kMaxPositions, "its image has too many positions");
    for (const Axis& axis : shape.axes) {
      require(std::min({axis.taps, axis.stride, axis.dilation}) >= 1 && axis.padding >= 0 &&
                  std::max({axis.taps, axis.stride, axis.dilation, axis.padding}) <= ConvolutionShape::kMaxStep,
              "a kernel, stride, padding or dilation is out of range");
      const int64_t room = axis.image + 2 * axis.padding - (axis.taps - 1) * axis.dilation;
      require(axis.image <= kMaxPositions && (axis.features == 0 || axis.features - 2 <= room / axis.stride) &&
                  room >= -axis.stride,
              "its windows reach far beyond its image");
    }
  }
};

namespace ops {

inline std::vector<OpSchema> maxPool() {
  const auto schema = [](std::string_view name, std::vector<OperandSchema> inputs, std::vector<OperandSchema> results) {
    OpSchema made{.name = name,
                  .category = "pooling",
                  .label = "max pooling",
                  .inputs = std::move(inputs),
                  .results = std::move(results),
                  .attributes = {{"dim"}},
                  .check = PoolShape::check,
                  .checkSizes = PoolShape::checkSizes};
    for (const auto& names :
         {PoolShape::kKernels, ConvolutionShape::kStrides, ConvolutionShape::kPaddings, ConvolutionShape::kDilations})
      for (const std::string_view attribute : names) made.attributes.push_back({attribute});
    return made;
  };
  const OperandSchema image{"image", TypeRule::Float}, values{"values", TypeRule::Float}, indices{"indices"};
  return {schema("max_pool", {image}, {values, indices}), schema("max_pool_grad", {values, indices}, {image})};
}

}  // namespace ops
}  // namespace plait::plan
