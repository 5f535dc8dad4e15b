// Bringing tokens into the order of their experts, and back.
#include "ir/ops/rules.h"
#include "ir/routed_rows.h"
#include "mlir/IR/PatternMatch.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

LogicalResult verifyDispatch(mlir::Operation* op, Value tokens, Value positions, Value rows, bool perPick) {
  if (!routingOf(rows) || typeOf(rows).rank() != 2 || !hasDim(positions, 0) || typeOf(positions).isFloat())
    return op->emitOpError("needs a matrix of routed rows, and integer positions");
  const Extent& width = shapeOf(rows)[1];
  const Shape shape =
      perPick ? shapeOf(positions).vec() : withDim(shapeOf(positions), typeOf(positions).rank() - 1, width);
  return needs(op, shapeOf(tokens) == llvm::ArrayRef(shape) && (!perPick || width == 1),
               "a row for each token, or with `per_pick` a number for each pick");
}

}  // namespace

LogicalResult SortByExpertOp::verify() {
  const bool fit = hasDim(getPicks(), 0) && shapeOf(getPicks()) == shapeOf(getPositions()) &&
                   typeOf(getOffsets()).rank() == 1 && !typeOf(getPicks()).isFloat();
  return needs(*this, fit && getCapacity().asRouted(),
               "a position for each integer pick, a vector of offsets and a routed capacity");
}

std::vector<Factor> SortByExpertOp::factors() {
  std::vector<Factor> factors;
  for (int32_t dim = 0; dim + 1 < typeOf(getPicks()).rank(); ++dim)
    factors.emplace_back(factorOfAll(*this, dim)).results[1].reset();
  return factors;
}

Value SortByExpertOp::locate(Builder&, llvm::ArrayRef<Shard>, llvm::ArrayRef<Shard> results) {
  setFirst(results[1].dims[0][0].start);
  return {};
}

LogicalResult DispatchOp::verify() {
  return verifyDispatch(*this, getTokens(), getPositions(), getRows(), getPerPick());
}

Values DispatchOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool>) {
  return {b.make<CombineOp>(getTokens().getType(), incoming[0], getPositions(), getPerPick(), ExtentAttr()), {}};
}

llvm::StringRef DispatchOp::callName() { return getPerPick() ? "dispatch_weights" : "dispatch"; }

LogicalResult CombineOp::verify() {
  return verifyDispatch(*this, getTokens(), getPositions(), getRows(), getPerPick());
}

Values CombineOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool>) {
  return {b.make<DispatchOp>(getRows().getType(), incoming[0], getPositions(), getPerPick(), ExtentAttr()), {}};
}

llvm::StringRef CombineOp::callName() { return getPerPick() ? "combine_weights" : "combine"; }

// Weights that scale the result of the experts' last matmul scale its operand instead. That joins the activation's
// kernel, and the backward pass need not keep the result.
LogicalResult CombineOp::canonicalize(CombineOp op, mlir::PatternRewriter& rewriter) {
  auto scaled = op.getRows().getDefiningOp<MapOp>();
  if (op->getParentOfType<EntryOp>().getForm() > Form::Placed ||
      placementOf(op.getOperation()).getPhase() != Phase::Forward || !scaled || scaled.getFn() != Fn::Mul ||
      !scaled->hasOneUse())
    return mlir::failure();
  auto matmul = scaled.getOperand(0).getDefiningOp<GroupedMatmulOp>();
  const Value weights = scaled.getOperand(1);
  if (!matmul || !matmul->hasOneUse() || !weights.getDefiningOp<DispatchOp>() || shapeOf(weights)[1] != 1)
    return mlir::failure();
  rewriter.moveOpBefore(matmul, scaled);
  Builder b(matmul);
  b.setListener(rewriter.getListener());
  const Value operand = b.mul(matmul.getA(), weights);
  rewriter.modifyOpInPlace(matmul, [&] { matmul.getAMutable().set(operand); });
  rewriter.replaceOp(scaled, matmul.getC());
  return mlir::success();
}

}  // namespace plait::ir
