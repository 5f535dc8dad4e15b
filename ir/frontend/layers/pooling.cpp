// Pooling. What the op `max_pool` does not take goes one axis after another: the largest or the mean of a box is that
// of its rows' results.
#include <fmt/core.h>

#include <limits>

#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/registry.h"
#include "ir/frontend/layers/windows.h"
#include "runtime/plan/ops/max_pool.h"

namespace plait::layers {
namespace {

/// Up to this many taps are combined element by element, and more by a reduction.
constexpr int64_t kMaxUnrolledTaps = 8;

/// The windows along one axis. The integer vectors have an element for each window.
struct AxisWindows {
  int32_t axis = 0;
  int64_t taps = 1;
  int64_t dilation = 1;
  Value start;
  Value end;    ///< Taps from here on are left out, as are those before position 0.
  Value count;  ///< What a mean divides by.
  bool wholeAxis = false;

  /// Where a tap of each window lies, or -1.
  Value position(ir::Builder& b, Value tap) const {
    const Value at = b.add(start, b.mul(tap, b.integer(dilation)));
    return b.select(b.less(at, end), b.map(Fn::Max, {at, -1}), -1);
  }

  /// `x` at all taps of all windows, with the axes [taps, windows] in place of `axis`. Left-out taps give 0, or
  /// `absent`.
  Value allTaps(const Context& c, Value x, std::optional<double> absent = std::nullopt) const {
    ir::Builder& b = c.b;
    const Value positions = position(b, b.index(taps, 0, 2));
    Shape shape = shapeOf(x), mask(shape.size() + 1, 1);
    shape[axis] = mask[axis + 1] = shapeOf(start)[0];
    shape.insert(shape.begin() + axis, mask[axis] = taps);
    c.checkLimits(shape);
    const Value met = b.reshape(gathered(b, x, axis, b.reshape(positions, {typeOf(positions).elements()})), shape);
    return absent ? b.select(b.less(b.reshape(positions, mask), 0), *absent, met) : met;
  }

  Value withoutTaps(ir::Builder& b, Value x) const {
    Shape shape = shapeOf(x);
    shape.erase(shape.begin() + axis);
    return b.reshape(x, shape);
  }

  Value sum(const Context& c, Value x) const {
    ir::Builder& b = c.b;
    if (wholeAxis) return b.sum(x, {axis});
    if (taps > kMaxUnrolledTaps) return withoutTaps(b, b.sum(allTaps(c, x), {axis}));
    Value total;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Value met = gathered(b, x, axis, position(b, b.integer(tap)));
      total = total ? b.add(total, met) : met;
    }
    return total;
  }

  /// The position of the first of the largest in each window.
  Value argmax(const Context& c, Value x) const {
    constexpr double kAbsent = -std::numeric_limits<double>::infinity();
    ir::Builder& b = c.b;
    const int32_t rank = typeOf(x).rank();
    x = b.detach(x);
    if (wholeAxis) return firstLargest(b, x, axis);
    if (taps > kMaxUnrolledTaps) {
      // Even -inf must win over a tap that is left out.
      const Value keys = allTaps(c, b.map(Fn::Max, {x, double{std::numeric_limits<float>::lowest()}}), kAbsent);
      const Value offset = b.mul(withoutTaps(b, firstLargest(b, keys, axis)), b.integer(dilation));
      return b.add(alongAxis(b, start, axis, rank), offset);
    }
    Value best, chosen;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Value positions = position(b, b.integer(tap)), met = gathered(b, x, axis, positions);
      const Value at = alongAxis(b, positions, axis, rank);
      if (tap == 0) {
        best = met;
        chosen = b.broadcast(at, shapeOf(met));
        continue;
      }
      const Value beats = b.select(b.equal(met, met), b.less(best, met), 1), first = b.less(chosen, 0);
      const Value present = b.less(-1, at), wins = b.mul(present, b.add(beats, first));
      best = b.select(wins, met, best);
      chosen = b.select(wins, at, chosen);
    }
    return chosen;
  }
};

/// From the last axis to the first.
std::vector<AxisWindows> slidingWindows(const Context& c) {
  ir::Builder& b = c.b;
  const size_t axes = spatialAxes(c, "kernel_size");
  const Window window(c, axes, /*pooling=*/true);
  std::vector<AxisWindows> all;
  for (size_t i = axes; i-- > 0;) {
    const auto axis = static_cast<int32_t>(shapeOf(c.operand()).size() - axes + i);
    const Extent size = shapeOf(c.operand())[axis];
    const int64_t stride = window.stride[i], padding = window.padding[i], taps = window.kernel[i];
    if (2 * padding > window.span(i)) c.find("padding")->expected("at most half of the window");
    const int64_t overhang = window.span(i) - 2 * padding - (c.flag("ceil_mode", false) ? stride - 1 : 0);
    c.requireAtLeast(axis, overhang);
    Extent windows = floorDiv(size - overhang, stride) + 1;
    // No window starts in the padding after the axis.
    if (c.flag("ceil_mode", false)) windows = min(windows, floorDiv(size + padding - 1, stride) + 1);
    const Value steps = b.index(windows), offsets = b.mul(steps, b.integer(stride));
    const Value start = b.sub(offsets, b.integer(padding));
    const bool padded = c.flag("count_include_pad", true);
    const Value stop = b.add(start, b.integer(taps)),
                last = b.map(Fn::Min, {stop, b.integer(size + (padded ? padding : 0))});
    const Value count = b.sub(last, padded ? start : b.map(Fn::Max, {start, 0}));
    const bool wholeAxis = size == taps && windows == 1 && padding == 0 && window.dilation[i] == 1;
    all.push_back({axis, taps, window.dilation[i], start, b.integer(size), count, wholeAxis});
  }
  return all;
}

std::vector<AxisWindows> adaptiveWindows(const Context& c) {
  ir::Builder& b = c.b;
  const std::vector<int64_t> sizes = readPerAxis(c, "output_size", spatialAxes(c, "output_size"), 1);
  std::vector<AxisWindows> all;
  for (int32_t axis = typeOf(c.operand()).rank(); const int64_t windows : llvm::reverse(sizes)) {
    const Extent size = shapeOf(c.operand())[--axis];
    const Value count = b.integer(windows), steps = b.index(windows), scaled = b.mul(steps, b.integer(size));
    const Value start = divided(b, scaled, count, /*roundsDown=*/true).quotient;
    const Value end = divided(b, b.add(scaled, b.integer(size + windows - 1)), count, /*roundsDown=*/true).quotient;
    const int64_t taps = size.upperBound() / windows + (size.multipleOf() % windows == 0 ? 0 : 2);
    all.push_back({axis, taps, 1, start, end, b.sub(end, start), windows == 1});
  }
  return all;
}

using FindWindows = std::vector<AxisWindows> (*)(const Context&);

template <FindWindows kFind>
Value maxPoolByAxes(Context& c) {
  ir::Builder& b = c.b;
  Value x = c.floats(), indices;
  Extent pitch = 1;
  for (const AxisWindows& windows : kFind(c)) {
    const Value chosen = windows.argmax(c, x), offset = b.mul(chosen, b.integer(pitch));
    indices = indices ? b.add(gathered(b, indices, windows.axis, chosen), offset) : offset;
    pitch = pitch * shapeOf(x)[windows.axis];
    x = gathered(b, x, windows.axis, chosen);
    c.checkLimits(shapeOf(x));
  }
  return c.flag("indices", false) ? indices : x;
}

Value maxPool(Context& c) {
  ir::Builder& b = c.b;
  const Value x = c.floats();
  const std::vector<AxisWindows> all = slidingWindows(c);
  const int32_t first = all.back().axis;
  // One window over everything is a reduction, which many threads can share.
  if (all.size() > plan::PoolShape::kAxes || llvm::all_of(all, std::mem_fn(&AxisWindows::wholeAxis)) ||
      ir::product(shapeOf(x).drop_front(first)).upperBound() > plan::PoolShape::kMaxPositions)
    return maxPoolByAxes<slidingWindows>(c);
  Shape shape = shapeOf(x);
  for (const AxisWindows& windows : all) shape[windows.axis] = shapeOf(windows.start)[0];
  c.checkLimits(shape);
  const Window window(c, all.size(), /*pooling=*/true);
  auto op = b.make<ir::MaxPoolOp>(b.tensor(shape), b.tensor(shape, DType::I32), x, first, window.kernel, window.stride,
                                  window.padding, window.dilation);
  return c.flag("indices", false) ? b.cast(op.getIndices(), DType::I64) : op.getValues();
}

template <FindWindows kFind>
Value averagePool(Context& c) {
  ir::Builder& b = c.b;
  Value x = c.floats(), count = b.integer(1);
  for (const AxisWindows& windows : kFind(c)) {
    x = windows.sum(c, x);
    c.checkLimits(shapeOf(x));
    count = b.mul(count, alongAxis(b, windows.count, windows.axis, typeOf(x).rank()));
  }
  return b.div(x, c.find("divisor_override") ? b.number(c.count("divisor_override")) : c.asFloat(count));
}

}  // namespace

Family poolingLayers() {
  return {
      {{"max_pool", 1, 1, {"kernel_size", "stride", "padding", "dilation", "ceil_mode", "indices"}}, maxPool},
      {{"avg_pool", 1, 1, {"kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"}},
       averagePool<slidingWindows>},
      {{"adaptive_max_pool", 1, 1, {"output_size", "indices"}}, maxPoolByAxes<adaptiveWindows>},
      {{"adaptive_avg_pool", 1, 1, {"output_size"}}, averagePool<adaptiveWindows>},
  };
}

}  // namespace plait::layers
