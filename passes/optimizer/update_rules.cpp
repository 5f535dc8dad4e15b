#include "passes/optimizer/update_rules.h"

#include <cmath>
#include <numbers>

namespace plait::passes {

using namespace ir;
using mlir::Value;

namespace {

/// 1 - beta^number, without the cancellation that f32 would suffer for beta near 1.
Value oneMinusPower(Builder& b, Value logBeta, Value number) {
  return b.map(Fn::Neg, {b.map(Fn::Expm1, {b.mul(logBeta, number)})});
}

Element sgdUpdate(Builder& b, OptimizerAttr optimizer, Value gradient, const Element& old, const Coefficients& with) {
  if (!with.momentum) return {b.sub(old.parameter, b.mul(gradient, with.stepSize))};
  const Value joining = with.undamped ? b.mul(gradient, with.undamped) : gradient;
  const Value momentum = b.add(b.mul(old.moments[0], with.momentum), joining);
  const Value direction = optimizer.getNesterov() ? b.add(gradient, b.mul(momentum, with.momentum)) : momentum;
  return {b.sub(old.parameter, b.mul(direction, with.stepSize)), {momentum}};
}

Element adamUpdate(Builder& b, OptimizerAttr optimizer, Value gradient, const Element& old, const Coefficients& with) {
  // In this form a rate of 1 gives `value` exactly, however large the average was.
  const auto average = [&](Value before, Value value, Value rate) {
    return b.add(b.sub(before, b.mul(before, rate)), b.mul(value, rate));
  };
  Element fresh;
  fresh.moments = {average(old.moments[0], gradient, with.meanRate),
                   average(old.moments[1], b.mul(gradient, gradient), with.squareRate)};
  if (optimizer.getAmsgrad()) fresh.moments.push_back(b.map(Fn::Max, {old.moments[2], fresh.moments[1]}));
  const Value spread = b.add(b.mul(b.map(Fn::Sqrt, {fresh.moments.back()}), with.spread), with.epsilon);
  fresh.parameter = b.sub(old.parameter, b.mul(b.div(fresh.moments[0], spread), with.stepSize));
  return fresh;
}

/// By how much Muon multiplies the rate for a matrix of that shape.
double rateFactor(AdjustLr rule, double rows, double columns) {
  if (rule == AdjustLr::Match_Rms_AdamW) return 0.2 * std::sqrt(std::max(rows, columns));
  return std::sqrt(rule == AdjustLr::Original ? std::max(1.0, rows / columns) : rows / columns);
}

/// The last update before the rate falls, in a schedule that ends with update `last`.
Value lastAtPeak(Builder& b, MinimizeOp settings, Value last) {
  const Value warmup = b.constant(static_cast<double>(settings.getWarmup()));
  if (!settings.getStable()) return warmup;
  const std::optional<uint64_t> falling = settings.getDecaySteps();
  return b.map(Fn::Max, {b.sub(last, falling ? b.constant(static_cast<double>(*falling)) : b.div(last, 10)), warmup});
}

/// It falls from 1 to 0 as `done` rises from 0 to 1.
Value shareLeft(Builder& b, Decay decay, Value done) {
  if (decay == Decay::Cosine) return b.add(b.mul(b.map(Fn::Cos, {b.mul(done, std::numbers::pi)}), 0.5), 0.5);
  return b.sub(1, decay == Decay::Sqrt ? b.map(Fn::Sqrt, {done}) : done);
}

}  // namespace

Value buildLearningRate(Builder& b, MinimizeOp settings, int32_t group, Value number) {
  const Value base = b.control(ControlKind::LearningRate, group);
  const auto warmup = static_cast<double>(settings.getWarmup());
  if (settings.getDecay() == Decay::None)
    return warmup == 0 ? base : b.mul(base, b.map(Fn::Min, {b.div(number, warmup), 1}));
  const Value last = settings.getSteps() ? b.constant(static_cast<double>(*settings.getSteps()))
                                         : b.cast(b.control(ControlKind::TotalSteps), DType::F32);
  const Value peak = lastAtPeak(b, settings, last);
  Value done = b.map(Fn::Min, {b.div(b.sub(number, peak), b.map(Fn::Max, {b.sub(last, peak), 1})), 1});
  if (settings.getStable()) done = b.map(Fn::Max, {done, 0});
  const double floor = numberOr(settings.getFinalFractionAttr(), 0);
  const Value falling = b.add(b.mul(shareLeft(b, settings.getDecay(), done), 1 - floor), floor);
  return b.mul(base, warmup == 0 ? falling : b.select(b.less(warmup, number), falling, b.div(number, warmup)));
}

llvm::SmallVector<llvm::StringRef> momentNames(OptimizerAttr optimizer) {
  if (optimizer.getAmsgrad()) return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  if (optimizer.getKind() == OptimizerKind::Muon) return {"momentum"};
  if (optimizer.getKind() != OptimizerKind::SGD) return {"exp_avg", "exp_avg_sq"};
  if (optimizer.getMomentum()) return {"momentum"};
  return {};
}

Coefficients buildCoefficients(Builder& b, OptimizerAttr optimizer, int32_t group, Value number, Value learningRate) {
  Coefficients result{.stepSize = learningRate};
  if (optimizer.getWeightDecay()) result.decay = b.control(ControlKind::WeightDecay, group);
  if (optimizer.getKind() == OptimizerKind::SGD) {
    if (optimizer.getMomentum()) result.momentum = b.control(ControlKind::Momentum, group);
    // As in PyTorch, the first gradient is not damped.
    if (optimizer.getDampening())
      result.undamped = b.select(b.less(1, number), b.constant(1 - numberOr(optimizer.getDampening(), 0)), 1);
    return result;
  }
  if (result.decay && optimizer.getKind() != OptimizerKind::Adam) result.decay = b.mul(result.decay, learningRate);
  if (optimizer.getKind() == OptimizerKind::Muon) {
    result.momentum = b.control(ControlKind::Momentum, group);
    result.undamped = b.sub(1, result.momentum);
    result.epsilon = b.control(ControlKind::Epsilon, group);
    return result;
  }
  const Value logBeta1 = b.control(ControlKind::LogBeta1, group);
  const Value logBeta2 = b.control(ControlKind::LogBeta2, group);
  result.stepSize = b.div(learningRate, oneMinusPower(b, logBeta1, number));
  result.meanRate = oneMinusPower(b, logBeta1, b.constant(1));
  result.squareRate = oneMinusPower(b, logBeta2, b.constant(1));
  result.spread = b.map(Fn::Rsqrt, {oneMinusPower(b, logBeta2, number)});
  result.epsilon = b.control(ControlKind::Epsilon, group);
  return result;
}

Element buildUpdate(Builder& b, OptimizerAttr optimizer, bool decays, Value gradient, const Element& element,
                    const Coefficients& coefficients) {
  Element old = element;
  if (optimizer.getMaximize()) gradient = b.map(Fn::Neg, {gradient});
  if (decays && coefficients.decay) {
    const Value share = b.mul(old.parameter, coefficients.decay);
    if (optimizer.getKind() == OptimizerKind::AdamW) {
      old.parameter = b.sub(old.parameter, share);
    } else {
      gradient = b.add(gradient, share);
    }
  }
  return (optimizer.getKind() == OptimizerKind::SGD ? sgdUpdate : adamUpdate)(b, optimizer, gradient, old,
                                                                              coefficients);
}

MuonMomentum buildMuonMomentum(Builder& b, OptimizerAttr optimizer, Value gradient, Value momentum,
                               const Coefficients& coefficients) {
  const auto average = [&](Value before) {
    return b.add(b.mul(before, coefficients.momentum), b.mul(gradient, coefficients.undamped));
  };
  const Value fresh = average(momentum);
  return {fresh, optimizer.getNesterov() ? average(fresh) : fresh};
}

Value buildMuonStep(Builder& b, OptimizerAttr optimizer, bool decays, llvm::ArrayRef<Extent> shape, Value parameter,
                    Value direction, const Coefficients& coefficients) {
  const double scale = rateFactor(optimizer.getAdjustLrFn(), static_cast<double>(shape.end()[-2].atBounds()),
                                  static_cast<double>(shape.back().atBounds()));
  if (decays && coefficients.decay) parameter = b.sub(parameter, b.mul(parameter, coefficients.decay));
  return b.sub(parameter, b.mul(direction, b.mul(coefficients.stepSize, scale)));
}

}  // namespace plait::passes
