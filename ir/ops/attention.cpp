// Attention and its gradient.
#include "ir/ops/rules.h"
#include "ir/primitive.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

template <typename Op>
Shape scoresOf(Op op) {
  const llvm::ArrayRef<Extent> q = shapeOf(op.getQ());
  return {q[0], shapeOf(op.getStatistics())[1], q[1], shapeOf(op.getK())[1]};
}

template <typename Op>
int64_t valueSizeOf(Op op) {
  return static_cast<int64_t>(op.getValueSize().value_or(op.getHeadSize()));
}

/// Where an operand or a result has the batch, the heads and the queries.
struct Axes {
  bool hasBatch = true;
  int32_t headDim = -1;      ///< -1 if it has no heads.
  int64_t perHead = 1;       ///< Elements along that dimension.
  bool ofKeyValues = false;  ///< Its heads are key-value heads.
  int32_t queryDim = -1;     ///< -1 if it has no queries.
};

template <typename Op>
Axes axesOf(Op op, const CallOperand& operand) {
  const std::string_view name = operand.schema->name;
  const auto headSize = static_cast<int64_t>(op.getHeadSize());
  if (name == "q" || name == "dq") return {.headDim = 2, .perHead = headSize, .queryDim = 1};
  if (name == "out" || name == "d_out") return {.headDim = 2, .perHead = valueSizeOf(op), .queryDim = 1};
  if (name == "k" || name == "dk") return {.headDim = 2, .perHead = headSize, .ofKeyValues = true};
  if (name == "v" || name == "dv") return {.headDim = 2, .perHead = valueSizeOf(op), .ofKeyValues = true};
  const llvm::ArrayRef<Extent> shape = shapeOf(operand.value);
  if (shape.size() == 2) return {.queryDim = name == "query_documents" ? 1 : -1};
  // The others are laid out as the scores are, but a bias may repeat.
  const Shape scores = scoresOf(op);
  return {.hasBatch = shape[0] == scores[0],
          .headDim = shape[1] == scores[1] ? 1 : -1,
          .queryDim = shape[2] == scores[2] ? 2 : -1};
}

template <typename Op>
std::vector<Factor> attentionFactors(Op op) {
  using Use = std::optional<Factor::Use>;
  const llvm::SmallVector<CallOperand> operands = operandsOf(op);
  auto factor = [&](llvm::StringRef name, const Extent& size, llvm::function_ref<Use(const Axes&)> useOf) {
    Factor made{.size = size, .name = name};
    for (const CallOperand& operand : operands)
      (operand.isResult ? made.results : made.operands).push_back(useOf(axesOf(op, operand)));
    return made;
  };
  const auto perKv = static_cast<int64_t>(op.getHeadsPerKv());
  const int64_t heads = shapeOf(op.getQ())[2].atBounds() / static_cast<int64_t>(op.getHeadSize());
  std::vector<Factor> factors = {
      factor("batch", shapeOf(op.getQ())[0], [](const Axes& axes) { return axes.hasBatch ? Use({0}) : Use(); }),
      factor("key-value heads", heads / perKv, [&](const Axes& axes) {
        return axes.headDim < 0 ? Use() : Use({axes.headDim, axes.perHead * (axes.ofKeyValues ? 1 : perKv)});
      })};
  // Query heads can also be cut on their own, if each member has all keys and values.
  if (perKv > 1) {
    factors.push_back(factor("query heads", heads, [](const Axes& axes) {
      return axes.headDim < 0 || axes.ofKeyValues ? Use() : Use({axes.headDim, axes.perHead});
    }));
    factors.back().contiguous = true;
  }
  // So can the queries. `localize` then tells each member where its own start.
  factors.push_back(factor("queries", shapeOf(op.getQ())[1],
                           [](const Axes& axes) { return axes.queryDim < 0 ? Use() : Use({axes.queryDim}); }));
  factors.back().contextOnly = true;
  return factors;
}

template <typename Op>
Value locateHeads(Op op, llvm::ArrayRef<Shard> operands) {
  const auto headSize = static_cast<int64_t>(op.getHeadSize());
  const Extent queryHead = floorDiv(operands[0].dims[2][0].start, headSize);
  const Extent kvHead = floorDiv(operands[1].dims[2][0].start, headSize);
  op.setFirstHead(queryHead - kvHead * static_cast<int64_t>(op.getHeadsPerKv()));
  return {};
}

template <typename Op>
LogicalResult verifyOperands(Op op) {
  const llvm::ArrayRef<Extent> q = shapeOf(op.getQ());
  const llvm::ArrayRef<Extent> k = shapeOf(op.getK());
  const llvm::ArrayRef<Extent> v = shapeOf(op.getV());
  const llvm::ArrayRef<Extent> out = shapeOf(op.getOut());
  if (q.size() != 3 || k.size() != 3 || q[0] != k[0] || v.size() != 3 || k.take_front(2) != v.take_front(2) ||
      out.size() != 3 || q.take_front(2) != out.take_front(2))
    return op.emitOpError("needs queries and a result of one length, and keys and values of another with their batch");
  const auto headSize = static_cast<int64_t>(op.getHeadSize());
  if (op.getHeadsPerKv() == 0 || !q[2].exactDiv(headSize) || !k[2].exactDiv(headSize) ||
      v[2] * headSize != k[2] * valueSizeOf(op) || out[2] * headSize != q[2] * valueSizeOf(op))
    return op.emitOpError("needs whole heads");
  if (typeOf(op.getStatistics()).rank() != 3) return op.emitOpError("needs statistics of [batch, heads, queries]");
  const auto fits = [](Value operand, llvm::ArrayRef<Extent> shape) { return !operand || shapeOf(operand) == shape; };
  if (!fits(op.getMask(), k.take_front(2))) return op.emitOpError("needs a mask of [batch, keys]");
  if (!op.getQueryDocuments() != !op.getKeyDocuments() || !fits(op.getQueryDocuments(), q.take_front(2)) ||
      !fits(op.getKeyDocuments(), k.take_front(2)))
    return op.emitOpError("needs documents of [batch, queries] and of [batch, keys]");
  if (!op.getSeeds() != !op.getDropout() || !fits(op.getSeeds(), shapeOf(op.getStatistics())))
    return op.emitOpError("needs seeds of [batch, heads, queries] if, and only if, it has dropout");
  const Shape scores = scoresOf(op);
  const Value bias = op.getBias();
  return needs(op, !bias || (typeOf(bias).rank() == 4 && broadcastShape({shapeOf(bias), scores}) == scores),
               "a bias that broadcasts to [batch, heads, queries, keys]");
}

}  // namespace

LogicalResult AttentionOp::verify() { return verifyOperands(*this); }

Values AttentionOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool> needed) {
  const unsigned biasAt = getBias() ? getBiasMutable()[0].getOperandNumber() : 0;
  const bool biasTrains = getBias() && needed[biasAt];
  auto op = b.make<AttentionGradOp>(
      getQ().getType(), getK().getType(), getV().getType(), biasTrains ? b.tensor(scoresOf(*this)) : TensorType(),
      getQ(), getK(), getV(), getOut(), getStatistics(), incoming[0], getMask(), getQueryDocuments(), getKeyDocuments(),
      getBias(), getSeeds(), getHeadSize(), getHeadsPerKv(), getCausal(), getFirstHead(), getValueSizeAttr(),
      getWindowAttr(), getScaleAttr(), getSoftCapAttr(), getDropoutAttr(), getFirstQueryAttr());
  Values gradients{op.getDq(), op.getDk(), op.getDv()};
  gradients.resize(needed.size());
  if (biasTrains) gradients[biasAt] = b.sumTo(op.getDBias(), shapeOf(getBias()));
  return gradients;
}

std::vector<Factor> AttentionOp::factors() { return attentionFactors(*this); }

Value AttentionOp::locate(Builder&, llvm::ArrayRef<Shard> operands, llvm::ArrayRef<Shard>) {
  return locateHeads(*this, operands);
}

LogicalResult AttentionGradOp::verify() {
  if (failed(verifyOperands(*this))) return mlir::failure();
  return needs(*this, !getDBias() || (getBias() && shapeOf(getDBias()) == llvm::ArrayRef(scoresOf(*this))),
               "a bias, and its gradient as [batch, heads, queries, keys]");
}

std::vector<Factor> AttentionGradOp::factors() { return attentionFactors(*this); }

Value AttentionGradOp::locate(Builder&, llvm::ArrayRef<Shard> operands, llvm::ArrayRef<Shard>) {
  return locateHeads(*this, operands);
}

}  // namespace plait::ir
