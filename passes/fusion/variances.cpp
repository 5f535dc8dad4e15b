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

// sum((x - m)²) as sum(x²) - m (2 sum(x) - n m). Only sum(x) and m wait for other replicas, as they did before.
//
// The subtraction cancels. Where the mean is r times the spread, the sums leave the variance a relative error of a few
// r² 2^-24: squares of bf16 have 16 bits, so a GPU's thread adds hundreds without rounding, and the CPU adds doubles.
// But rounding x to bf16 has already added about r² 2^-18 to the variance, so nothing is lost. An f32 operand has no
// such error, and keeps its two passes.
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
  b.setInsertionPointAfter(plain);
  const Value squares = b.sum(b.mul(x, x), dims);
  b.setInsertionPoint(sum);
  ir::Extent count = 1;
  for (const int32_t dim : dims) count = count * ir::shapeOf(x)[dim];
  const Value twice = b.mul(plain.getResult(), 2);
  const Value excess = b.mul(mean, b.sub(twice, b.mul(mean, b.number(count))));
  rewriter.replaceOp(sum, b.map(ir::Fn::Max, {b.sub(squares, excess), 0}));
  if (square.use_empty()) rewriter.eraseOp(square);
  return mlir::success();
}

}  // namespace plait::passes::fusion
