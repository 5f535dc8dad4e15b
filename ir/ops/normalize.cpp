// Norms, softmax and logsumexp. They stay whole until they are differentiated, so that their gradients keep few
// tensors alive; spelled out, they are sharded and fused like anything else.
#include "ir/ops/rules.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

struct Standardized {
  Value value;
  Value scale;  ///< One over the deviation.
};

Standardized standardize(Builder& b, NormalizeOp op) {
  Value x = op.getInput();
  const int32_t last = typeOf(x).rank() - 1;
  if (op.getCentered()) x = b.sub(x, b.mean(x, last));
  const Value scale = b.map(Fn::Rsqrt, {b.add(b.mean(b.mul(x, x), last), op.getEpsAttr().getValueAsDouble())});
  return {b.mul(x, scale), scale};
}

}  // namespace

LogicalResult NormalizeOp::verify() {
  const llvm::ArrayRef<Extent> shape = shapeOf(getInput());
  return needs(*this, !shape.empty() && shape == getType().getShape() && shapeOf(getGain()) == shape.take_back(),
               "its result's shape, and a gain for the last dimension");
}

Value NormalizeOp::expand(Builder& b) { return b.mul(standardize(b, *this).value, getGain()); }

// The statistics are computed again: the kernel has the row at hand, and nothing has to be stored.
Values NormalizeOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool> needed) {
  const int32_t last = getType().rank() - 1;
  const auto [value, scale] = standardize(b, *this);
  Values gradients(2);
  if (needed[0]) {
    const Value g = b.mul(incoming[0], getGain());
    Value across = b.sub(g, b.mul(value, b.mean(b.mul(g, value), last)));
    if (getCentered()) across = b.sub(across, b.mean(g, last));
    gradients[0] = b.mul(across, scale);
  }
  if (needed[1]) gradients[1] = b.sumTo(b.mul(incoming[0], value), shapeOf(getGain()));
  return gradients;
}

LogicalResult BatchNormOp::verify() {
  const Shape shape = getType().getShape();
  return needs(*this,
               Shape(shapeOf(getInput())) == shape && shapeOf(getMean()).size() == shape.size() &&
                   broadcastShape(llvm::map_to_vector(getOperands(), shapeOf)) == shape,
               "its result's shape, a mean of that rank, and operands that broadcast to it");
}

Value BatchNormOp::expand(Builder& b) {
  const Value centered = b.sub(getInput(), getMean());
  const Value scaled = b.mul(centered, b.mul(getScale(), getGain()));
  return b.add(scaled, getBias());
}

Values BatchNormOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool> needed) {
  const llvm::ArrayRef<Extent> channels = shapeOf(getMean());
  Extent rows = 1;
  for (auto [whole, own] : llvm::zip(getType().getShape(), channels))
    if (own == 1) rows = rows * whole;
  const Value g = incoming[0], value = b.mul(b.sub(getInput(), getMean()), getScale());
  const Value sum = b.sumTo(g, channels), along = b.sumTo(b.mul(g, value), channels);
  Values gradients(needed.size());
  if (needed[0]) {
    const Value count = b.number(rows), centered = b.sub(g, b.div(sum, count));
    const Value across = b.sub(centered, b.mul(value, b.div(along, count)));
    gradients[0] = b.mul(across, b.mul(getScale(), getGain()));
  }
  if (needed[3]) gradients[3] = b.sumTo(along, shapeOf(getGain()));
  if (needed[4]) gradients[4] = b.sumTo(sum, shapeOf(getBias()));
  return gradients;
}

LogicalResult SoftmaxOp::verify() {
  return needs(*this, hasDim(getInput(), getDim()) && shapeOf(getInput()) == getType().getShape(),
               "an operand that has `dim` and its result's shape");
}

Value SoftmaxOp::expand(Builder& b) {
  const auto dim = static_cast<int32_t>(getDim());
  const Value grown = b.map(Fn::Exp, {b.sub(getInput(), b.reduce(Reduction::Max, getInput(), dim))});
  return b.div(grown, b.sum(grown, dim));
}

Values SoftmaxOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool>) {
  const Value along = b.sum(b.mul(incoming[0], getResult()), static_cast<int32_t>(getDim()));
  return {b.mul(getResult(), b.sub(incoming[0], along))};
}

LogicalResult LogSumExpOp::verify() {
  return needs(*this,
               hasDim(getInput(), getDim()) && withDim(shapeOf(getInput()), getDim(), 1) == Shape(getType().getShape()),
               "its operand's shape with 1 for `dim`");
}

Value LogSumExpOp::expand(Builder& b) {
  const auto dim = static_cast<int32_t>(getDim());
  const Value top = b.reduce(Reduction::Max, getInput(), dim);
  return b.add(top, b.map(Fn::Log, {b.sum(b.map(Fn::Exp, {b.sub(getInput(), top)}), dim)}));
}

Values LogSumExpOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool>) {
  return {b.mul(b.map(Fn::Exp, {b.sub(getInput(), getResult())}), incoming[0])};
}

}  // namespace plait::ir
