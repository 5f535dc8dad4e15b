// Turns the matmuls that `select-fp8` has marked into FP8 ones.
//
// A tensor is rounded to FP8 once, with a scale for each row, which the kernel that makes the row can work out on the
// spot. So a scale needs no history, no collective and no other micro-batch. Scales are powers of two: whichever one a
// number gets, it is rounded to the same digits, unless it is so much smaller than the largest that it underflows.
#include "ir/builder.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"
#include "runtime/plan/ops/scaled_matmul.h"
#include "support/float8.h"

namespace plait::passes {

#define GEN_PASS_DEF_QUANTIZEMATMULSPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// The scale of a row of zeros. It never sets a transpose's common scale, and its square is still a normal f32.
constexpr double kLeastScale = 0x1p-60;

/// An FP8 matrix whose rows are filled up with zeros to a length that the tensor cores take.
struct Quantized {
  Value values;
  Value scales;  ///< One for each row, or one for all.
};

/// One side of a matmul.
struct Side {
  Value value;
  DType dtype;
  bool summedAlongRows;  ///< The matmul sums over its last dimension, and not over all the others.

  Extent freeExtent() const { return summedAlongRows ? product(shapeOf(value).drop_back()) : shapeOf(value).back(); }
};

Extent padded(const Extent& extent) {
  constexpr int64_t kMultiple = plan::kFp8Multiple;
  return extent.multipleOf() % kMultiple == 0 ? extent : kMultiple * floorDiv(extent + (kMultiple - 1), kMultiple);
}

/// Joins the pieces along `dim`, with zeros behind them up to a multiple.
Value joinAndPad(Builder& b, llvm::SmallVector<Value> pieces, int32_t dim) {
  Extent length = 0;
  for (const Value piece : pieces) length = length + shapeOf(piece)[dim];
  Shape rest = shapeOf(pieces.front());
  rest[dim] = padded(length) - length;
  if (rest[dim] != 0) pieces.push_back(b.cast(b.zeros(rest), typeOf(pieces.front()).getDtype()));
  return b.concat(pieces, dim);
}

/// The least power of two that is not below a positive `x`. The last bit of 2²⁴ x is worth that power, and adding x
/// rounds up to one such bit; except where x is a power of two itself, and the sum rounds down.
Value ceilToPowerOfTwo(Builder& b, Value x) {
  const Value large = b.mul(x, 0x1p24);
  return b.map(Fn::Max, {b.sub(b.add(large, x), large), x});
}

/// The parts of each row that one kernel makes, such as the two gradients of a gated unit; else the whole tensor.
llvm::SmallVector<Value> piecesOf(Value x) {
  auto concat = x.getDefiningOp<ConcatOp>();
  const auto alike = [&](Value piece) {
    return piece.getDefiningOp<MapOp>() && shapeOf(piece) == shapeOf(concat.getPieces().front());
  };
  if (!concat || concat.getDim() + 1 != shapeOf(x).size() || !llvm::all_of(concat.getPieces(), alike)) return {x};
  return concat.getPieces();
}

/// A weight is rounded as it is stored, so that the kernel reads dense rows.
Side asStored(Side weight) {
  while (auto transpose = weight.value.getDefiningOp<TransposeOp>())
    weight = {transpose.getInput(), weight.dtype, !weight.summedAlongRows};
  return weight;
}

/// The addition of a bias to the matmul's rows, if nothing else reads those.
MapOp foldableBias(ContractOp op) {
  auto add = op->hasOneUse() ? llvm::dyn_cast<MapOp>(*op->user_begin()) : nullptr;
  if (!add || add.getFn() != Fn::Add || add.getOperand(0) != op.getResult() || add.getType() != op.getType()) return {};
  const TensorType bias = typeOf(add.getOperand(1));
  const bool fits = bias.getDtype() == DType::BF16 && bias.getShape() == op.getType().getShape().take_back() &&
                    padded(bias.dim(0)) == bias.dim(0);
  return fits ? add : nullptr;
}

class Quantizer {
 public:
  explicit Quantizer(const Declarations& declarations) : declarations_(declarations) {}

  void rewrite(ContractOp op) {
    const bool ofGradient = op->hasAttr(kFp8Gradient);
    const llvm::StringRef labels = op.getResultLabels();
    Side left{op.getLhs(), ofGradient ? DType::F8E5M2 : DType::F8E4M3, !labels.contains(op.getLhsLabels().back())};
    Side right{op.getRhs(), DType::F8E4M3, !labels.contains(op.getRhsLabels().back())};
    // In the other case this is a weight's gradient, which sums over the rows of both sides.
    const bool scalesRows = left.summedAlongRows;
    if (scalesRows) right = asStored(right);
    if (!op.getLhsLabels().contains(labels.front())) std::swap(left, right);
    const Quantized a = scalesRows ? rowsOf(op, left) : transposeOf(op, left, scalesRows);
    const Quantized c = right.summedAlongRows ? paddedRowsOf(op, right) : transposeOf(op, right, scalesRows);

    MapOp add = scalesRows ? foldableBias(op) : nullptr;
    Operation* last = add ? add.getOperation() : op.getOperation();
    Builder b(op);
    b.setInsertionPoint(last);
    const TensorType type = op.getType();
    Value result = b.make<ScaledMatmulOp>(
        b.tensor({left.freeExtent(), shapeOf(c.values)[0]}, scalesRows ? DType::BF16 : type.getDtype()),
        b.slice(a.values, 0, 0, left.freeExtent()), a.scales, c.values, c.scales, add ? add.getOperand(1) : Value(),
        /*fast_accumulation=*/!ofGradient);
    if (op->hasAttr(kInOrder)) result.getDefiningOp()->setDiscardableAttr(kInOrder, b.getUnitAttr());
    const llvm::SmallVector<int32_t> order = storageOrder(op, type.getShape());
    const auto stored = llvm::map_to_vector(order, [&](int32_t dim) { return type.dim(dim); });
    result = b.transpose(b.reshape(b.slice(result, 1, 0, right.freeExtent()), stored), order);
    last->getResult(0).replaceAllUsesWith(b.cast(result, type.getDtype()));
  }

 private:
  /// Under sequence parallelism, `bufferize` stores positions before samples. The permutation is its own inverse.
  llvm::SmallVector<int32_t> storageOrder(Operation* op, llvm::ArrayRef<Extent> shape) const {
    llvm::SmallVector<int32_t> order = llvm::to_vector(llvm::seq<int32_t>(static_cast<int32_t>(shape.size())));
    if (declarations_.strategy.getSequenceParallel() && declarations_.meshOf(op).count(AxisRole::Tensor) > 1 &&
        shape.size() >= 3 && shape.front().dependsOnBatch())
      std::swap(order[0], order[1]);
    return order;
  }

  /// For work on `value` that `user` needs. What all micro-batches share is done once, before the first.
  static Builder builderFor(Operation* user, Value value) {
    Builder b(user);
    if (b.placement.getRepeated() &&
        (!placementOf(value).getRepeated() || llvm::isa<AccumulateOp, CollectOp>(value.getDefiningOp())))
      b.placement = b.placement.withRepeated(false).withPhase(Phase::Forward);
    return b;
  }

  Quantized rowsOf(Operation* user, const Side& side) {
    Quantized& rows = rows_[{side.value, side.dtype}];
    if (rows.values) return rows;
    Builder b = builderFor(user, side.value);
    const int32_t columns = typeOf(side.value).rank() - 1;
    llvm::SmallVector<Value> pieces = piecesOf(side.value);
    Value magnitude;
    for (const Value piece : pieces) {
      const Value own = b.map(Fn::Max, {piece, b.map(Fn::Neg, {piece})});
      magnitude = magnitude ? b.map(Fn::Max, {magnitude, own}) : own;
    }
    // Infinity or NaN in a row makes its scale NaN, so the step is still skipped although the cast saturates.
    const double range = side.dtype == DType::F8E4M3 ? Float8E4M3::largest() : Float8E5M2::largest();
    const Value least = b.mul(b.reduce(Reduction::Max, magnitude, columns), 1 / range);
    const Value scales = ceilToPowerOfTwo(b, b.map(Fn::Max, {least, kLeastScale}));
    const Value inverse = b.div(1, scales);
    for (Value& piece : pieces) piece = b.cast(b.mul(piece, inverse), side.dtype);
    const Value values = joinAndPad(b, pieces, columns);

    const llvm::SmallVector<int32_t> order = storageOrder(user, shapeOf(values));
    const Extent count = product(shapeOf(values).drop_back());
    return rows = {b.reshape(b.transpose(values, order), {count, shapeOf(values).back()}),
                   b.reshape(b.transpose(scales, order), {count})};
  }

  /// With rows of zeros behind the others, since these become the columns of a matmul's result.
  Quantized paddedRowsOf(Operation* user, const Side& side) {
    const Quantized rows = rowsOf(user, side);
    Builder b = builderFor(user, side.value);
    return {joinAndPad(b, {rows.values}, 0), joinAndPad(b, {rows.scales}, 0)};
  }

  /// Its one scale is repeated for each row if `scalesRows`, as cuBLASLt wants both sides scaled alike.
  Quantized transposeOf(Operation* user, const Side& side, bool scalesRows) {
    const Quantized rows = rowsOf(user, side);
    Quantized& turned = transposes_[{rows.values, scalesRows}];
    if (turned.values) return turned;
    Builder b = builderFor(user, side.value);
    const llvm::ArrayRef<Extent> shape = shapeOf(rows.values);
    auto op = b.make<ScaledTransposeOp>(b.tensor({shape[1], padded(shape[0])}, side.dtype),
                                        b.tensor(shape.take_back(scalesRows ? 1 : 0)), rows.values, rows.scales);
    return turned = {op.getResult(), op.getResultScales()};
  }

  const Declarations& declarations_;
  llvm::DenseMap<std::pair<Value, DType>, Quantized> rows_;
  llvm::DenseMap<std::pair<Value, unsigned>, Quantized> transposes_;
};

class QuantizeMatmulsPass : public ModulePass<impl::QuantizeMatmulsPassBase<QuantizeMatmulsPass>, Form::Local> {
  void rewrite(Declarations& declarations) override {
    if (!declarations.strategy.getFp8()) return;
    for (EntryOp entry : declarations.entries) {
      Quantizer quantizer(declarations);
      for (ContractOp op : entry.getOps<ContractOp>())
        if (op->hasAttr(kFp8) || op->hasAttr(kFp8Gradient)) quantizer.rewrite(op);
      for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*entry.getBody())))
        if (mlir::isOpTriviallyDead(&op)) op.erase();
    }
  }
};

}  // namespace

}  // namespace plait::passes
