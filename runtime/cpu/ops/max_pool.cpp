// Max pooling and its gradient. A task makes one line of the result along the last pooled axis, from whole lines of the
// operands.
#include "runtime/plan/ops/max_pool.h"

#include <cmath>
#include <limits>

#include "runtime/cpu/operations.h"

namespace plait::cpu {
namespace {

using Axis = plan::PoolShape::Axis;

/// Calls `visit` with each position of the image that a window meets along one axis.
void forTaps(const Axis& axis, int64_t window, const auto& visit) {
  for (int64_t tap = 0, at = window * axis.stride - axis.padding; tap < axis.taps; ++tap, at += axis.dilation) {
    if (at >= 0 && at < axis.image) visit(at);
  }
}

/// Calls `visit` with each window whose span holds a position of the image along one axis.
void forWindows(const Axis& axis, int64_t at, const auto& visit) {
  const int64_t padded = at + axis.padding, reach = (axis.taps - 1) * axis.dilation;
  for (int64_t window = std::min(padded / axis.stride, axis.features - 1);
       window >= 0 && window * axis.stride + reach >= padded; --window)
    visit(window);
}

struct Pooling {
  Pooling(const plan::Call& call, const CallContext& context)
      : shape(plan::PoolShape::of(call, context.frame.values())),
        image(context[call["image"]]),
        values(context[call["values"]]),
        indices(context[call["indices"]].as<int32_t>()) {}

  Matrix imageLine(int64_t line) const { return {image + line * imageLength, 1, imageLength}; }
  Matrix valuesLine(int64_t line) const { return {values + line * valuesLength, 1, valuesLength}; }

  void poolLine(int64_t line, Scratch& scratch) const {
    const Temporary<float> met(scratch, imageLength), best(scratch, valuesLength);
    int32_t* chosen = indices + line * valuesLength;
    std::fill_n(best.data(), valuesLength, -std::numeric_limits<float>::infinity());
    std::fill_n(chosen, valuesLength, -1);
    const int64_t outer = line / height.features / depth.features;
    forTaps(depth, line / height.features % depth.features, [&](int64_t z) {
      forTaps(height, line % height.features, [&](int64_t y) {
        load(imageLine((outer * depth.image + z) * height.image + y), met.data());
        for (int64_t window = 0; window < width.features; ++window) {
          forTaps(width, window, [&](int64_t x) {
            const auto position = static_cast<int32_t>((z * height.image + y) * width.image + x);
            for (int64_t i = 0, place = window * shape.inner; i < shape.inner; ++i, ++place) {
              const float value = met[x * shape.inner + i];
              const bool wins = value > best[place] || std::isnan(value) || chosen[place] < 0;
              best[place] = wins ? value : best[place];
              chosen[place] = wins ? position : chosen[place];
            }
          });
        }
      });
    });
    store(valuesLine(line), best.data(), false);
  }

  void gradientLine(int64_t line, Scratch& scratch) const {
    const Temporary<float> sums(scratch, imageLength), terms(scratch, valuesLength);
    std::fill_n(sums.data(), imageLength, 0);
    const int64_t within = line % (depth.image * height.image), outer = line / (depth.image * height.image);
    forWindows(depth, within / height.image, [&](int64_t z) {
      forWindows(height, within % height.image, [&](int64_t y) {
        const int64_t pooled = (outer * depth.features + z) * height.features + y;
        const int32_t* chosen = indices + pooled * valuesLength;
        load(valuesLine(pooled), terms.data());
        for (int64_t place = 0; place < valuesLength;) {
          for (int64_t i = 0; i < shape.inner; ++i, ++place) {
            const int64_t x = chosen[place] - within * width.image;
            if (x >= 0 && x < width.image) sums[x * shape.inner + i] += terms[place];
          }
        }
      });
    });
    store(imageLine(line), sums.data(), false);
  }

  plan::PoolShape shape;
  Axis depth = shape.axes[0], height = shape.axes[1], width = shape.axes[2];
  int64_t imageLength = width.image * shape.inner, valuesLength = width.features * shape.inner;
  Pointer image;
  Pointer values;
  int32_t* indices;
};

void poolLargest(const plan::Call& call, const CallContext& context) {
  const Pooling p(call, context);
  context.worker.forEach(p.shape.outer * p.depth.features * p.height.features,
                         p.valuesLength * p.depth.taps * p.height.taps * p.width.taps,
                         [&](int64_t line, Scratch& scratch) { p.poolLine(line, scratch); });
}

void poolGradient(const plan::Call& call, const CallContext& context) {
  const Pooling p(call, context);
  context.worker.forEach(p.shape.outer * p.depth.image * p.height.image, p.imageLength,
                         [&](int64_t line, Scratch& scratch) { p.gradientLine(line, scratch); });
}

}  // namespace

namespace ops {
std::vector<Op> maxPool() { return {{"max_pool", poolLargest}, {"max_pool_grad", poolGradient}}; }
}  // namespace ops

}  // namespace plait::cpu
