// Saves a batch norm a pass over its operand.
#include "ir/builder.h"
#include "passes/fusion/graph.h"

namespace plait::passes::fusion {
namespace {

using mlir::Value;

/// The sum of `x` over the dimensions that `like` reduces, if its block has one before it.
ir::ReduceOp earlierSum(Value x, ir::ReduceOp like) {
  for (mlir::Operation* user : x.getUsers()) {
    auto sum = llvm::dyn_cast<ir::ReduceOp>(user);
    if (sum && sum.getReduction() == ir::Reduction::Sum && sum.getDims() == like.getDims() &&
        sum->getBlock() == like->getBlock() && sum->isBeforeInBlock(like))
      return sum;
  }
  return nullptr;
}

}  // namespace

// With e = p - x and d = p - m, sum((x - m)²) is sum(e²) - d (2 sum(e) - n d). Only m waits for other replicas, as it
// did before.
//
// The subtraction cancels unless the pivot p is about as near the mean as the other elements are, so it is one of them:
// this device's first. An f32 operand keeps its two passes, which are a little more accurate.
mlir::LogicalResult sumSquaresInOnePass(ir::ReduceOp sum, mlir::PatternRewriter& rewriter) {
  const llvm::ArrayRef<int32_t> dims = sum.getDims();
  // A kernel that reduces rows has each at hand for both passes.
  if (sum.getReduction() != ir::Reduction::Sum || dims.empty() || (dims.size() == 1 && dims.front() > 0))
    return mlir::failure();
  auto square = sum.getInput().getDefiningOp<ir::MapOp>();
  if (!square || square.getFn() != ir::Fn::Mul || square.getOperand(0) != square.getOperand(1)) return mlir::failure();
  auto centered = square.getOperand(0).getDefiningOp<ir::MapOp>();
  if (!centered || centered.getFn() != ir::Fn::Sub) return mlir::failure();
  const Value x = centered.getOperand(0), mean = centered.getOperand(1);
  if (ir::typeOf(x).getDtype() != DType::BF16 || ir::shapeOf(x) != ir::shapeOf(centered) ||
      ir::shapeOf(mean) != ir::shapeOf(sum))
    return mlir::failure();
  ir::ReduceOp plain = earlierSum(x, sum);
  if (!plain) return mlir::failure();

  ir::Builder b = builderAt(sum, rewriter);
  b.setInsertionPoint(plain);
  Value first = x;
  ir::Extent count = 1;
  for (const int32_t dim : dims) {
    first = b.slice(first, dim, 0, min(ir::shapeOf(x)[dim], 1));
    count = count * ir::shapeOf(x)[dim];
  }
  const Value pivot = b.sum(first, dims);  // 0 on a device without rows.
  const Value errors = b.sub(pivot, x);
  const Value total = b.sum(errors, dims), squares = b.sum(b.mul(errors, errors), dims);
  b.setInsertionPoint(sum);
  const Value offset = b.sub(pivot, mean);
  const Value excess = b.mul(offset, b.sub(b.mul(total, 2), b.mul(offset, b.number(count))));
  rewriter.replaceOp(sum, b.map(ir::Fn::Max, {b.sub(squares, excess), 0}));
  if (square.use_empty()) rewriter.eraseOp(square);
  return mlir::success();
}

}  // namespace plait::passes::fusion
