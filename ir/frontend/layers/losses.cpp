// Each loss is one sum over the global batch divided by one count, so that no strategy can make it a mean of means.
#include <fmt/core.h>

#include "ir/frontend/json/limits.h"
#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

/// The labels with the logits' shape, but for a last axis of 1. One side may have its rows flattened.
Value labelColumn(const Context& c, Value logits) {
  Shape shape = shapeOf(c.operand(0)).drop_back().vec();
  const Value given = c.integers(1);
  const bool flattened = shapeOf(given).size() != shape.size() && typeOf(given).elements() == ir::product(shape);
  const Value labels = flattened ? given : c.conform(given, shape);
  if (!labels) {
    c.fail(fmt::format("logits of shape {} need labels of shape {}, found {}", shapeText(c.operand(0)),
                       ir::formatShape(shape), shapeText(given)),
           {0, 1});
  }
  shape = shapeOf(logits).vec();
  shape.back() = 1;
  return c.b.reshape(labels, shape);
}

enum class LossReduction : uint8_t { Mean, Sum, None };

LossReduction lossReduction(const Context& c) {
  const auto named = c.find("reduction");
  return static_cast<LossReduction>(named ? named->choice({"mean", "sum", "none"}) : 0);
}

/// Null without a third operand.
Value classWeights(const Context& c) {
  if (c.operandCount() < 3) return {};
  const Extent classes = shapeOf(c.operand()).back();
  if (const Value weights = c.conform(c.floats(2), {classes})) return weights;
  c.fail(fmt::format("found weights of shape {}, expected [{}]", shapeText(c.operand(2)), classes.str()), {0, 2});
}

/// Logits as they were before `view(-1, classes)` merged their positions with the batch, where context shards could no
/// longer tell them apart.
Value unflattened(Value logits) {
  auto reshape = logits.getDefiningOp<ir::ReshapeOp>();
  const bool flattened = reshape && typeOf(logits).rank() == 2 && typeOf(reshape.getInput()).rank() == 3 &&
                         shapeOf(reshape.getInput()).back() == shapeOf(logits).back();
  return flattened ? reshape.getInput() : logits;
}

Value crossEntropy(Context& c) {
  ir::Builder& b = c.b;
  const Value logits = unflattened(c.floats(0));
  c.checkRank(0, 1, frontend::kMaxModelRank, "[..., classes]");
  const int32_t last = typeOf(logits).rank() - 1;
  const Extent classes = shapeOf(logits).back();
  const auto ignoreIndex = c.find("ignore_index");
  const int64_t ignored = ignoreIndex ? frontend::readSize(*ignoreIndex, *c.layer.sizes, -frontend::kMaxModelElements,
                                                           frontend::kMaxModelElements)
                                      : -100;
  const double smoothing = c.fraction("label_smoothing", 0);
  const Value labels = labelColumn(c, logits);
  c.guardIndices(labels, classes, ignored);

  // A comparison with each class's index picks the label's logit wherever the classes are sharded.
  const Value isLabel = b.equal(b.index(classes, last, last + 1), labels);
  Value target = b.sum(b.select(isLabel, logits, 0), {last});
  const Value weights = classWeights(c);
  if (smoothing > 0 && !weights) {
    const Value kept = b.mul(target, 1 - smoothing);
    target = b.add(kept, b.mul(b.mean(logits, {last}), smoothing));
  }
  const Value skipped = b.equal(labels, b.integer(ignored)), normalizer = b.logSumExp(logits, last);
  Value losses = b.sub(normalizer, target), counted = b.sub(1, skipped);
  if (weights) {
    counted = b.select(skipped, 0, b.sum(b.select(isLabel, weights, 0), {last}));
    losses = b.mul(losses, counted);
    if (smoothing > 0) {
      const Value kept = b.mul(losses, 1 - smoothing);
      losses = b.add(kept, b.mul(b.mean(b.mul(b.sub(normalizer, logits), weights), {last}), smoothing));
    }
  }
  losses = b.select(skipped, 0, losses);
  if (lossReduction(c) == LossReduction::None) return b.reshape(losses, shapeOf(c.operand(0)).drop_back());
  if (lossReduction(c) == LossReduction::Sum) return b.total(losses);
  c.built.metricWeight = c.asFloat(b.total(counted));
  return b.div(b.total(losses), c.built.metricWeight);
}

Value lossTarget(const Context& c) {
  const Value prediction = c.operand(0), given = c.operand(1);
  const Value target = shapeOf(given).empty() ? given : c.conform(given, shapeOf(prediction));
  if (!target) {
    c.fail(fmt::format("the prediction has shape {} and the target {}, expected the same shape", shapeText(prediction),
                       shapeText(given)),
           {0, 1});
  }
  return c.asFloat(target);
}

Value reducedLoss(const Context& c, Value losses) {
  if (lossReduction(c) == LossReduction::None) return losses;
  const Value total = c.b.total(losses);
  return lossReduction(c) == LossReduction::Sum ? total : c.b.div(total, c.b.number(typeOf(losses).elements()));
}

Value squaredError(Context& c) {
  const Value error = c.b.sub(c.floats(0), lossTarget(c));
  return reducedLoss(c, c.b.mul(error, error));
}

/// Two terms that are never negative, so that a confident prediction's small loss is not lost in a difference.
Value binaryCrossEntropy(Context& c) {
  ir::Builder& b = c.b;
  const Value x = c.floats(0), target = lossTarget(c);
  const Value ifTrue = b.mul(target, b.map(Fn::Softplus, {b.map(Fn::Neg, {x})}));
  const Value complement = b.sub(1, target);
  return reducedLoss(c, b.add(ifTrue, b.mul(complement, b.map(Fn::Softplus, {x}))));
}

}  // namespace

Family lossLayers() {
  return {
      {{"cross_entropy", 2, 3, {"ignore_index", "label_smoothing", "reduction"}}, crossEntropy},
      {{"mse_loss", 2, 2, {"reduction"}}, squaredError},
      {{"bce_with_logits", 2, 2, {"reduction"}}, binaryCrossEntropy},
  };
}

}  // namespace plait::layers
