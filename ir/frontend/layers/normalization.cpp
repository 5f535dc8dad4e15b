#include <fmt/core.h>

#include <limits>
#include <numeric>

#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

constexpr double kDefaultEps = 1e-5;

plan::Initializer filledWith(double value) { return {plan::Initializer::Kind::Constant, value}; }

Value normalizeRows(Context& c, bool centered) {
  const bool aroundZero = c.flag("zero_centered", false);
  const Value x = c.floats(), weight = c.parameter("weight", {c.width()}, filledWith(aroundZero ? 0 : 1));
  return c.b.normalize(x, aroundZero ? c.b.add(weight, 1) : weight, c.nonNegative("eps", kDefaultEps), centered);
}

Value layerNorm(Context& c) { return c.addBias(normalizeRows(c, true), c.width(), filledWith(0)); }

Value rmsNorm(Context& c) { return normalizeRows(c, false); }

/// The axes after [rows, channels].
std::vector<int32_t> positionAxes(Value x) {
  std::vector<int32_t> axes(shapeOf(x).size() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return axes;
}

Value batchNorm(Context& c) {
  ir::Builder& b = c.b;
  const int64_t width = c.channels();
  const Value x = c.floats();
  std::vector<int32_t> axes = positionAxes(x);
  axes.insert(axes.begin(), 0);
  const auto perChannel = [&](Value vector) {
    return axes.size() == 1 ? vector : alongAxis(b, vector, 1, typeOf(x).rank());
  };
  const double eps = c.nonNegative("eps", kDefaultEps), momentum = c.fraction("momentum", 0.1);
  const Value gain = c.parameter("weight", {width}, filledWith(1)), bias = c.parameter("bias", {width}, filledWith(0));
  const auto statistic = [&](const std::string& suffix, double start) {
    return c.state(suffix, {.role = plan::State::Role::Buffer, .shape = {width}, .initializer = filledWith(start)});
  };
  const Value runningMean = statistic(".running_mean", 0);
  const size_t meanState = c.built.states.back();
  const Value runningVariance = statistic(".running_var", 1);
  const size_t varianceState = c.built.states.back();
  const auto scaleFor = [&](Value variance) { return b.map(Fn::Rsqrt, {b.add(variance, eps)}); };
  if (!c.training) {
    const Value centered = b.sub(x, perChannel(runningMean));
    const Value scaled = b.mul(centered, perChannel(b.mul(scaleFor(runningVariance), gain)));
    return b.add(scaled, perChannel(bias));
  }

  const Value data = b.detach(x), mean = b.mean(data, axes), centered = b.sub(data, mean);
  const Value squares = b.sum(b.mul(centered, centered), axes);
  // One row has no variance. NaN reaches the loss, and so the step is skipped.
  const Value rows = b.number(shapeOf(x)[0] * ir::product(shapeOf(x).drop_front(2)));
  const Value divisor = b.select(b.less(rows, 2), std::numeric_limits<double>::quiet_NaN(), rows);
  c.built.updates = {{meanState, b.reshape(mean, {width}), momentum},
                     {varianceState, b.div(b.reshape(squares, {width}), b.sub(rows, 1)), momentum}};
  const Value scale = scaleFor(b.div(squares, divisor)), gains = perChannel(gain), biases = perChannel(bias);
  return b.make<ir::BatchNormOp>(x.getType(), x, mean, scale, gains, biases);
}

/// Only the channels' statistics are reshaped into groups, so that the operand keeps its layout.
Value normalizeGroups(Context& c, int64_t groups, bool affineByDefault) {
  ir::Builder& b = c.b;
  const int64_t channels = c.channels();
  if (channels % groups != 0) c.fail(fmt::format("{} channels do not form {} equal groups", channels, groups), {0});
  const Value x = c.floats();
  const Shape grouped = {shapeOf(x)[0], groups, channels / groups};
  const auto meanOfGroups = [&](Value values) {
    const Value means = b.mean(values, positionAxes(x));
    return b.reshape(b.broadcast(b.mean(b.reshape(means, grouped), {2}), grouped), shapeOf(means));
  };
  const Value centered = b.sub(x, meanOfGroups(x)), variance = meanOfGroups(b.mul(centered, centered));
  const Value result = b.mul(centered, b.map(Fn::Rsqrt, {b.add(variance, c.nonNegative("eps", kDefaultEps))}));
  if (!c.flag("affine", affineByDefault)) return result;
  const auto perChannel = [&](const std::string& key, double start) {
    return alongAxis(b, c.parameter(key, {channels}, filledWith(start)), 1, typeOf(x).rank());
  };
  const Value scaled = b.mul(result, perChannel("weight", 1));
  return b.add(scaled, perChannel("bias", 0));
}

Value groupNorm(Context& c) { return normalizeGroups(c, c.count("num_groups"), /*affineByDefault=*/true); }

Value instanceNorm(Context& c) { return normalizeGroups(c, c.channels(), /*affineByDefault=*/false); }

}  // namespace

Family normalizationLayers() {
  return {
      {{"layer_norm", 1, 1, {"eps", "bias", "init"}}, layerNorm},
      {{"rms_norm", 1, 1, {"eps", "zero_centered", "init"}}, rmsNorm},
      {{"batch_norm", 1, 1, {"eps", "momentum", "init"}}, batchNorm},
      {{"group_norm", 1, 1, {"num_groups", "eps", "affine", "init"}}, groupNorm},
      {{"instance_norm", 1, 1, {"eps", "affine", "init"}}, instanceNorm},
  };
}

}  // namespace plait::layers
