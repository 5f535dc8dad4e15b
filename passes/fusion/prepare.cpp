// Rewrite patterns that come before ops are grouped.
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "passes/fusion/graph.h"
#include "plait/error.h"

namespace plait::passes::fusion {
namespace {

using mlir::failure;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::PatternRewriter;
using mlir::success;
using mlir::Value;

/// The same reduction by steps that kernels can do; null if it is one such step.
Value reduceInSteps(ir::ReduceOp op, ir::Builder& b) {
  const llvm::ArrayRef<ir::Extent> shape = ir::shapeOf(op.getInput());
  const llvm::SmallVector<int32_t> dims =
      llvm::filter_to_vector(op.getDims(), [&](int32_t dim) { return shape[dim] != 1; });
  Value value = op.getInput();
  if (dims.size() < op.getDims().size() || dims.empty()) return b.reduce(op.getReduction(), value, dims);
  const llvm::ArrayRef<ir::Extent> leading = shape.take_front(dims.back() + 1);
  const llvm::ArrayRef<ir::Extent> trailing = shape.drop_front(leading.size());
  if (op.getReduction() == ir::Reduction::Sum && ir::squeezed(leading).size() == dims.size()) {
    if (ir::squeezed(trailing).size() <= 1) return {};
    ir::Shape rows = leading;
    rows.push_back(ir::product(trailing));
    return b.reshape(b.sum(b.reshape(value, rows), dims), op.getType().getShape());
  }
  if (dims.size() == 1) return {};
  for (int32_t dim : llvm::reverse(dims)) value = b.reduce(op.getReduction(), value, dim);
  return value;
}

/// Leaves only reductions that a kernel can do: along one dimension, over all but the last, or over all.
LogicalResult normalizeReduction(ir::ReduceOp op, PatternRewriter& rewriter) {
  ir::Builder b = builderAt(op, rewriter);
  const Value value = reduceInSteps(op, b);
  if (value) rewriter.replaceOp(op, b.cast(value, op.getType().getDtype()));
  return success(value != nullptr);
}

ir::MapOp soleUser(Value value, ir::Fn fn) {
  auto map = value.hasOneUse() ? llvm::dyn_cast<ir::MapOp>(*value.user_begin()) : nullptr;
  return map && map.getFn() == fn && map.getType().getShape() == ir::shapeOf(value) ? map : nullptr;
}

Value otherOperand(ir::MapOp op, Value value) { return op.getOperand(op.getOperand(0) == value ? 1 : 0); }

bool canWrite(Operation* maker, DType dtype) {
  return dtype == DType::F32 ||
         (llvm::isa<ir::ContractOp>(maker) && dtype == ir::typeOf(maker->getOperand(0)).getDtype());
}

/// Whether the matmul is one matrix, whose columns are the result's last dimension.
bool hasPlainRows(ir::ContractOp op) {
  const llvm::StringRef labels = op.getResultLabels();
  const auto inRhs = [&](char label) { return op.getRhsLabels().contains(label); };
  return !labels.empty() && llvm::none_of(labels.drop_back(), inRhs) && !op.getLhsLabels().contains(labels.back()) &&
         op.getType().getShape().back() != 1;
}

/// Lets a matmul add its bias and apply `relu`.
LogicalResult foldEpilogue(ir::ContractOp op, PatternRewriter& rewriter) {
  if (!hasPlainRows(op)) return failure();
  Value last = op.getResult();
  Value bias;
  if (ir::MapOp add = soleUser(last, ir::Fn::Add)) {
    bias = otherOperand(add, last);
    const llvm::ArrayRef<ir::Extent> shape = ir::shapeOf(bias);
    if (shape.empty() || shape.back() == 1 || ir::squeezed(shape).size() != 1) return failure();
    last = add.getResult();
  }
  ir::MapOp relu = soleUser(last, ir::Fn::Max);
  auto floor = relu ? otherOperand(relu, last).getDefiningOp<ir::ConstantOp>() : nullptr;
  const bool rectifies = floor && floor.getValue().isZero();
  if (rectifies) last = relu.getResult();
  const DType dtype = ir::typeOf(last).getDtype();
  if (last == op.getResult() || !canWrite(op, dtype) || (bias && ir::typeOf(bias).getDtype() != dtype))
    return failure();
  rewriter.moveOpAfter(op, last.getDefiningOp());
  ir::Builder b = builderAt(op, rewriter);
  b.setInsertionPointAfter(op);
  const Value result = b.make<ir::EpilogueOp>(last.getType(), op.getResult(), bias, rectifies);
  rewriter.replaceAllUsesWith(last, result);
  while (last != op.getResult()) {
    auto map = last.getDefiningOp<ir::MapOp>();
    last = otherOperand(map, map == relu ? floor.getResult() : bias);
    rewriter.eraseOp(map);
  }
  return success();
}

/// A matmul's sums are f32 anyway. Odd rows are left to a kernel, since libraries write them slowly.
LogicalResult foldWidening(ir::ContractOp op, PatternRewriter& rewriter) {
  ir::MapOp copy = soleUser(op.getResult(), ir::Fn::Copy);
  if (!copy || copy.getType().getDtype() != DType::F32) return failure();
  if (op.getType().rank() > 0 && op.getType().getShape().back().multipleOf() % 4 != 0) return failure();
  rewriter.modifyOpInPlace(op, [&] { op.getResult().setType(copy.getType()); });
  rewriter.replaceOp(copy, op.getResult());
  return success();
}

/// Lets a matmul or a scatter add to an earlier tensor, in place of a sum of the two.
template <typename Op>
LogicalResult foldSum(Op maker, PatternRewriter& rewriter) {
  const Value term = maker->getResult(0);
  ir::MapOp add = soleUser(term, ir::Fn::Add);
  if (!add || !canWrite(maker, add.getType().getDtype())) return failure();
  const Value base = otherOperand(add, term);
  Operation* earlier = base.getDefiningOp();
  if (base.getType() != add.getType() || !base.hasOneUse()) return failure();
  auto done = llvm::dyn_cast<ir::CollectiveDoneOp>(earlier);
  const auto follows = [&](Operation* op) {
    return op->getBlock() == maker->getBlock() && !op->isBeforeInBlock(maker);
  };
  if (follows(done ? done.getStart() : earlier)) return failure();
  // A base that a kernel makes could be added for free in another one; but not to a whole table of zeros.
  const auto isMatmul = [](Value piece) { return piece.getDefiningOp<ir::ContractOp>() != nullptr; };
  const bool joinsMatmuls = llvm::isa<ir::ConcatOp>(earlier) && llvm::all_of(earlier->getOperands(), isMatmul);
  if (std::is_same_v<Op, ir::ContractOp> && !done && !joinsMatmuls &&
      !llvm::isa<ir::ContractOp, ir::ScatterRowsOp, ir::AddOntoOp, ir::FragmentOp>(earlier))
    return failure();
  if (done && follows(done)) rewriter.moveOpBefore(done, maker);
  ir::Builder b = builderAt(maker, rewriter);
  b.setInsertionPointAfter(maker);
  rewriter.replaceOp(add, b.make<ir::AddOntoOp>(add.getType(), term, base));
  return success();
}

/// Of FP8 matmuls, only that of a weight's gradient can add to its result.
LogicalResult foldScaledSum(ir::ScaledMatmulOp maker, PatternRewriter& rewriter) {
  return maker.getType().getDtype() == DType::F32 ? foldSum(maker, rewriter) : failure();
}

/// Lets a matmul accumulate all of its `split`.
LogicalResult accumulateWhole(ir::SplitOp split, PatternRewriter& rewriter) {
  llvm::SmallVector<ir::AccumulateOp> sums;
  for (Value piece : split.getPieces()) {
    sums.push_back(piece.hasOneUse() ? llvm::dyn_cast<ir::AccumulateOp>(*piece.user_begin()) : nullptr);
    if (!sums.back()) return failure();
  }
  // Only pieces of the first dimension are dense, as collectives and optimizers want them.
  if (split.getDim() != 0) return failure();
  const ir::TensorType whole = ir::typeOf(split.getInput()).withDtype(sums.front().getType().getDtype());
  const Value total = builderAt(split, rewriter).make<ir::AccumulateOp>(whole, split.getInput());
  rewriter.modifyOpInPlace(split, [&] {
    split.setOperand(total);
    for (auto [piece, sum] : llvm::zip(split.getPieces(), sums)) piece.setType(sum.getType());
  });
  for (auto [piece, sum] : llvm::zip(split.getPieces(), sums)) rewriter.replaceOp(sum, piece);
  return success();
}

/// Lets the kernel for scalars write a scalar output.
LogicalResult copyScalarOutput(ir::OutputOp output, PatternRewriter& rewriter) {
  Value value = output.getValue();
  if (output.getRole() == ir::OutputRole::Gradient || !isScalar(value)) return failure();
  if (value.hasOneUse() && value.getParentBlock() == output->getBlock()) return failure();
  const Value copy = builderAt(output, rewriter).make<ir::MapOp>(value.getType(), ir::Fn::Copy, value);
  rewriter.modifyOpInPlace(output, [&] { output.setOperand(copy); });
  return success();
}

/// Applies the patterns until none matches, from the first op to the last.
template <typename... Ops>
void applyPatterns(ir::EntryOp entry, LogicalResult (*... rewrites)(Ops, PatternRewriter&)) {
  mlir::RewritePatternSet patterns(entry.getContext());
  (patterns.add(rewrites), ...);
  llvm::SmallVector<Operation*> roots;
  for (ir::FragmentOp fragment : entry.getOps<ir::FragmentOp>())
    llvm::copy_if(llvm::make_pointer_range(*fragment.getBody()), std::back_inserter(roots), llvm::IsaPred<Ops...>);
  std::ranges::reverse(roots);  // The driver takes the last one first.
  mlir::GreedyRewriteConfig config;
  config.setStrictness(mlir::GreedyRewriteStrictness::ExistingAndNewOps).enableFolding(false);
  if (failed(mlir::applyOpPatternsGreedily(roots, std::move(patterns), config)))
    throw InternalError("fusion's patterns do not come to an end");
}

}  // namespace

void prepare(ir::EntryOp entry) {
  for (ir::FragmentOp fragment : entry.getOps<ir::FragmentOp>()) convolutionsToMatmuls(*fragment.getBody());
  applyPatterns(entry, sumSquaresInOnePass);
  applyPatterns(entry, normalizeReduction, accumulateWhole);
  applyPatterns(entry, copyScalarOutput, foldWidening, foldEpilogue);
  applyPatterns(entry, foldSum<ir::ContractOp>, foldSum<ir::ScatterRowsOp>, foldScaledSum, shiftByLocalMaximum);
}

}  // namespace plait::passes::fusion
