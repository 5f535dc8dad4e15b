// Sources, map and broadcast.
#include <numbers>

#include "ir/ops/rules.h"
#include "plait/error.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

LogicalResult ConstantOp::verify() {
  return needs(*this, getType().rank() == 0 && getType().isFloat(), "a float scalar");
}

LogicalResult ExtentOp::verify() {
  return needs(*this, getType().rank() == 0 && !getType().isFloat(), "an integer scalar");
}

LogicalResult IndexOp::verify() {
  return needs(*this, hasDim(*this, getDim()) && !getType().isFloat(), "an integer result that has `dim`");
}

std::vector<Factor> IndexOp::factors() { return broadcastFactors(*this); }

Value IndexOp::locate(Builder& b, llvm::ArrayRef<Shard>, llvm::ArrayRef<Shard> results) {
  const Value position = getResult();
  Value whole;
  Extent first = 0;
  for (const Range& range : results[0].dims[getDim()]) {
    const Value shifted = range.start == first ? position : b.add(position, b.integer(range.start - first));
    whole = whole ? b.select(b.less(position, b.integer(first)), whole, shifted) : shifted;
    first = first + range.count;
  }
  return whole;
}

namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kTanhCubic = 0.044715;

size_t arity(Fn fn) {
  if (fn == Fn::Select || fn == Fn::Random) return 3;
  return llvm::is_contained({Fn::Div, Fn::Add, Fn::Sub, Fn::Mul, Fn::Min, Fn::Max, Fn::Less, Fn::Equal}, fn) ? 2 : 1;
}

bool kindsFit(Fn fn, mlir::ValueRange operands, bool floatResult) {
  if (fn == Fn::Select && typeOf(operands[0]).isFloat()) return false;
  const mlir::ValueRange peers = operands.drop_front(fn == Fn::Select ? 1 : 0);
  const bool floats = typeOf(peers[0]).isFloat();
  if (llvm::any_of(peers, [&](Value peer) { return typeOf(peer).isFloat() != floats; })) return false;
  if (fn == Fn::Less || fn == Fn::Equal) return !floatResult;
  if (fn == Fn::ToFloat || fn == Fn::Random) return !floats && floatResult;
  if (fn == Fn::ToInt) return floats && !floatResult;
  const bool eitherKind =
      llvm::is_contained({Fn::Copy, Fn::Neg, Fn::Add, Fn::Sub, Fn::Mul, Fn::Min, Fn::Max, Fn::Select}, fn);
  return floats == floatResult && (floats || eitherKind);
}

/// The normal distribution's cumulative function.
Value phi(Builder& b, Value x) { return b.add(b.mul(b.map(Fn::Erf, {b.mul(x, kSqrtHalf)}), 0.5), 0.5); }

Value geluTanhCurve(Builder& b, Value x, Value square) {
  return b.map(Fn::Tanh, {b.mul(x, b.add(b.mul(square, kTanhScale * kTanhCubic), kTanhScale))});
}

/// `g` times the derivative of a function of one argument `x`, whose value is `y`.
Value unaryGradient(Builder& b, Fn fn, Value g, Value x, Value y) {
  switch (fn) {
    case Fn::Neg: return b.map(Fn::Neg, {g});
    case Fn::Exp: return b.mul(g, y);
    case Fn::Expm1: return b.mul(g, b.map(Fn::Exp, {x}));
    case Fn::Log: return b.div(g, x);
    case Fn::Log1p: return b.div(g, b.add(x, 1));
    case Fn::Sin: return b.mul(g, b.map(Fn::Cos, {x}));
    case Fn::Cos: return b.mul(g, b.map(Fn::Neg, {b.map(Fn::Sin, {x})}));
    case Fn::Erf: return b.mul(g, b.mul(b.map(Fn::Exp, {b.map(Fn::Neg, {b.mul(x, x)})}), 2 * std::numbers::inv_sqrtpi));
    case Fn::Sqrt: return b.div(g, b.mul(y, 2));
    case Fn::Rsqrt: return b.mul(g, b.mul(b.mul(y, y), b.mul(y, -0.5)));
    case Fn::Tanh: return b.mul(g, b.sub(1, b.mul(y, y)));
    case Fn::Sigmoid: return b.mul(g, b.mul(y, b.sub(1, y)));
    // A batch norm's gradient reads the norm's input anyway, from which `x` follows without reading `y` as well.
    case Fn::Relu: return b.select(b.less(0, x.getDefiningOp<BatchNormOp>() ? x : y), g, 0);
    case Fn::Softplus: return b.mul(g, b.map(Fn::Sigmoid, {x}));
    case Fn::Silu: {
      const Value gate = b.map(Fn::Sigmoid, {x});
      return b.mul(g, b.mul(gate, b.add(b.mul(x, b.sub(1, gate)), 1)));
    }
    case Fn::Gelu: {
      const Value density = b.mul(b.map(Fn::Exp, {b.mul(b.mul(x, x), -0.5)}), kSqrtHalf * std::numbers::inv_sqrtpi);
      return b.mul(g, b.add(phi(b, x), b.mul(x, density)));
    }
    case Fn::GeluTanh: {
      const Value square = b.mul(x, x);
      const Value curve = geluTanhCurve(b, x, square);
      const Value slope = b.mul(x, b.add(b.mul(square, 1.5 * kTanhScale * kTanhCubic), 0.5 * kTanhScale));
      return b.mul(g, b.add(b.mul(b.sub(1, b.mul(curve, curve)), slope), b.add(b.mul(curve, 0.5), 0.5)));
    }
    // Only passes that come after `differentiate` make the others.
    default: throw InternalError("no gradient is known for " + stringifyFn(fn).str());
  }
}

/// The gradient of operand `which`, before it is summed over the dimensions that the operand lacks.
Value operandGradient(Builder& b, MapOp op, size_t which, Value g) {
  const mlir::OperandRange x = op.getInputs();
  switch (op.getFn()) {
    case Fn::Add: return g;
    case Fn::Sub: return which == 0 ? g : b.map(Fn::Neg, {g});
    case Fn::Mul: return b.mul(g, x[1 - which]);
    case Fn::Div: return which == 0 ? b.div(g, x[1]) : b.map(Fn::Neg, {b.div(b.mul(g, op.getResult()), x[1])});
    case Fn::Min:
    case Fn::Max: {
      // Equal operands share the gradient.
      const Value own = x[which], other = x[1 - which];
      const Value loses = op.getFn() == Fn::Max ? b.less(own, other) : b.less(other, own);
      const Value share = b.select(b.equal(own, other), b.mul(g, 0.5), g);
      return b.select(loses, 0, share);
    }
    case Fn::Select: return which == 1 ? b.select(x[0], g, 0) : b.select(x[0], 0, g);
    default: return unaryGradient(b, op.getFn(), g, x[0], op.getResult());
  }
}

}  // namespace

LogicalResult MapOp::verify() {
  if (getInputs().size() != arity(getFn())) return emitOpError("needs ") << arity(getFn()) << " operands";
  if (!kindsFit(getFn(), getInputs(), getType().isFloat())) return emitOpError("mixes integers and floats wrongly");
  return needs(*this, broadcastShape(llvm::map_to_vector(getInputs(), shapeOf)) == Shape(getType().getShape()),
               "operands that broadcast to its result");
}

Values MapOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool> needed) {
  Values gradients(needed.size());
  for (size_t which = 0; which < needed.size(); ++which)
    if (needed[which])
      gradients[which] = b.sumTo(operandGradient(b, *this, which, incoming[0]), shapeOf(getOperand(which)));
  return gradients;
}

std::vector<Factor> MapOp::factors() { return broadcastFactors(*this); }

Value MapOp::expand(Builder& b) {
  const Value x = getOperand(0);
  switch (getFn()) {
    case Fn::Relu: return b.map(Fn::Max, {x, 0});
    case Fn::Silu: return b.mul(x, b.map(Fn::Sigmoid, {x}));
    case Fn::Gelu: return b.mul(x, phi(b, x));
    case Fn::GeluTanh: return b.mul(x, b.add(b.mul(geluTanhCurve(b, x, b.mul(x, x)), 0.5), 0.5));
    case Fn::Softplus: {
      const Value small = b.map(Fn::Exp, {b.map(Fn::Min, {x, b.map(Fn::Neg, {x})})});
      return b.add(b.map(Fn::Max, {x, 0}), b.map(Fn::Log1p, {small}));
    }
    default: return {};
  }
}

LogicalResult BroadcastOp::verify() {
  return needs(*this, broadcastShape({shapeOf(getInput()), getType().getShape()}) == Shape(getType().getShape()),
               "an operand that broadcasts to its result");
}

Values BroadcastOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool>) {
  return {b.sumTo(incoming[0], shapeOf(getInput()))};
}

std::vector<Factor> BroadcastOp::factors() { return broadcastFactors(*this); }

}  // namespace plait::ir
