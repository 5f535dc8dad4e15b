#include "passes/chunking/row_chunks.h"

#include "llvm/ADT/SetVector.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

using Dimensions = llvm::ArrayRef<Extent>;

Shape joined(Dimensions leading, Dimensions trailing) {
  Shape shape = leading;
  llvm::append_range(shape, trailing);
  return shape;
}

std::array<std::pair<Value, llvm::StringRef>, 3> labelled(ContractOp op) {
  return {{{op.getLhs(), op.getLhsLabels()}, {op.getRhs(), op.getRhsLabels()}, {op.getResult(), op.getResultLabels()}}};
}

/// The dimensions of an operand that broadcasting matches with the first `rank` of the result.
Dimensions leadingOf(Value operand, Value result, int32_t rank) {
  return shapeOf(operand).take_front(std::max(0, rank + typeOf(operand).rank() - typeOf(result).rank()));
}

/// Whether the value is spread out from smaller tensors, as one-hot labels are, by a chain of at most `depth` ops.
bool isSpreadOut(Value value, int depth = 8) {
  Operation* op = value.getDefiningOp();
  return depth > 0 && llvm::isa<MapOp, BroadcastOp>(op) && llvm::all_of(op->getOperands(), [&](Value operand) {
           return typeOf(operand).elements() != typeOf(value).elements() || isSpreadOut(operand, depth - 1);
         });
}

}  // namespace

int32_t RowChunks::rowRank(Value value) const {
  for (int32_t rank = 1; rank <= typeOf(value).rank(); ++rank)
    if (product(shapeOf(value).take_front(rank)) == rows_) return rank;
  return 0;
}

llvm::StringRef RowChunks::rowLabels(ContractOp op) const {
  for (auto [value, labels] : labelled(op))
    if (value == op.getResult() || isChunked(value)) return labels.take_front(rowRank(value));
  return {};
}

RowChunks::Result RowChunks::resultOf(Operation* op) const {
  if (op->getNumResults() != 1) return Result::None;
  const Value result = op->getResult(0);
  const int32_t rank = rowRank(result);
  const auto rowsIf = [](bool fits) { return fits ? Result::Rows : Result::None; };
  if (llvm::isa<MapOp, BroadcastOp>(op)) {
    return rowsIf(rank > 0 && llvm::all_of(op->getOperands(), [&](Value operand) {
                    return !isChunked(operand) || product(leadingOf(operand, result, rank)) == rows_;
                  }));
  }
  if (auto matmul = llvm::dyn_cast<ContractOp>(op)) {
    const llvm::StringRef letters = rowLabels(matmul);
    for (auto [value, labels] : labelled(matmul)) {
      const bool lacksRows = labels.find_first_of(letters) == llvm::StringRef::npos && !isChunked(value);
      if (letters.empty() || (!labels.starts_with(letters) && !lacksRows)) return Result::None;
    }
    return matmul.getResultLabels().starts_with(letters) ? Result::Rows : Result::SumOverRows;
  }
  if (op->getNumOperands() != 1 || !isChunked(op->getOperand(0))) return Result::None;
  if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
    const int32_t leading = rowRank(reduce.getInput());
    if (llvm::all_of(reduce.getDims(), [&](int32_t dim) { return dim >= leading; })) return Result::Rows;
    const bool sums = reduce.getReduction() == Reduction::Sum && product(shapeOf(result).take_front(leading)) == 1;
    return sums ? Result::SumOverRows : Result::None;
  }
  auto collective = llvm::dyn_cast<CollectiveOp>(op);
  return rowsIf(rank > 0 &&
                (collective ? collective.getKind() == CollectiveKind::AllReduce : llvm::isa<ReshapeOp>(op)));
}

bool RowChunks::add(Operation* op) {
  // A sum over the rows is complete only after the last chunk.
  const auto isSum = [&](Value operand) { return ops_.lookup(operand.getDefiningOp()) == Result::SumOverRows; };
  const Result result = llvm::any_of(op->getOperands(), isSum) ? Result::None : resultOf(op);
  if (result != Result::None) ops_[op] = result;
  return result != Result::None;
}

class RowChunks::Writer {
 public:
  Writer(const RowChunks& set, int64_t count, std::optional<Phase> phase)
      : set_(set), sizes_(evenParts(set.rows_, count)), phase_(phase), b_(set.lastOp()) {}

  void run() && {
    for (chunk_ = 0; chunk_ < sizes_.size(); ++chunk_) {
      spreadOut_.clear();
      for (auto [op, result] : set_.ops_) {
        enter(op);
        const Value made = chunkOf(op);
        llvm::SmallVector<Value>& chunks = chunks_[op->getResult(0)];
        chunks.push_back(result == Result::Rows || chunks.empty() ? made : addTerm(b_, chunks.back(), made));
      }
    }
    for (auto [op, result] : set_.ops_) {
      Value whole = op->getResult(0);
      const auto outside = [&](Operation* user) { return !set_.contains(user); };
      if (llvm::none_of(whole.getUsers(), outside)) continue;
      enter(op);
      // An all-reduce works in place. In the joined tensor's buffer, one chunk's matmul would wait for another's sum.
      if (llvm::isa<CollectiveOp>(op))
        for (Value& chunk : chunks_[whole]) chunk = b_.make<MapOp>(chunk.getType(), Fn::Copy, chunk);
      const Value all = result == Result::Rows ? b_.concat(chunks_[whole], 0) : chunks_[whole].back();
      whole.replaceUsesWithIf(b_.reshape(b_.cast(all, typeOf(whole).getDtype()), shapeOf(whole)),
                              [&](mlir::OpOperand& use) { return outside(use.getOwner()); });
    }
  }

 private:
  void enter(Operation* op) {
    b_.location = op->getLoc();
    b_.placement = placementOf(op).withPhase(phase_.value_or(placementOf(op).getPhase()));
  }

  /// The shape of this chunk of a value whose first `rank` dimensions are the rows.
  Shape chunkShape(Value value, size_t rank) const { return joined(sizes_[chunk_], shapeOf(value).drop_front(rank)); }

  /// This chunk of a value whose first `rank` dimensions broadcast to `leading`, the rows.
  Value read(Value value, size_t rank, Dimensions leading) {
    if (set_.isChunked(value)) return b_.reshape(chunks_[value][chunk_], chunkShape(value, rank));
    const Dimensions trailing = shapeOf(value).drop_front(rank);
    if (product(shapeOf(value).take_front(rank)) == 1) return b_.reshape(value, trailing);
    if (shapeOf(value).take_front(rank) == leading && product(trailing) != 1 && isSpreadOut(value)) {
      if (!spreadOut_.contains(value)) {
        const Value made = chunkOf(value.getDefiningOp());
        spreadOut_[value] = made;
      }
      return b_.reshape(spreadOut_[value], chunkShape(value, rank));
    }
    const TensorType spread = typeOf(value).withShape(joined(leading, trailing));
    llvm::SmallVector<Value>& chunks = splits_[{value, spread}];
    if (chunks.empty())
      chunks = b_.split(b_.reshape(b_.broadcast(value, spread.getShape()), joined(set_.rows_, trailing)), 0, sizes_);
    return chunks[chunk_];
  }

  Value copyOf(Operation* op, mlir::ValueRange operands, const Shape& shape) {
    Operation* copy = b_.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(typeOf(op->getResult(0)).withShape(shape));
    setPlacement(copy, b_.placement);
    return copy->getResult(0);
  }

  Value chunkOf(Operation* op) {
    if (auto matmul = llvm::dyn_cast<ContractOp>(op)) return chunkOfMatmul(matmul);
    if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) return chunkOfReduction(reduce);
    const Value result = op->getResult(0);
    const int32_t rank = set_.rowRank(result);
    const Shape shape = chunkShape(result, rank);
    if (!llvm::isa<MapOp, BroadcastOp>(op)) {
      const Value input = b_.reshape(chunks_[op->getOperand(0)][chunk_], shape);
      return llvm::isa<ReshapeOp>(op) ? input : copyOf(op, input, shape);
    }
    const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return read(operand, leadingOf(operand, result, rank).size(), shapeOf(result).take_front(rank));
    });
    return llvm::isa<BroadcastOp>(op) ? b_.broadcast(operands[0], shape) : copyOf(op, operands, shape);
  }

  Value chunkOfReduction(ReduceOp op) {
    const int32_t rank = set_.rowRank(op.getInput());
    llvm::SmallVector<int32_t> dims;
    for (int32_t dim : op.getDims()) dims.push_back(std::max(0, dim - rank + 1));
    const Value input = chunks_[op.getInput()][chunk_];
    return b_.cast(b_.reduce(op.getReduction(), input, dims), op.getType().getDtype());
  }

  Value chunkOfMatmul(ContractOp op) {
    const llvm::StringRef letters = set_.rowLabels(op);
    const auto labelsOf = [&](llvm::StringRef labels) {
      return labels.starts_with(letters) ? labels.drop_front(letters.size() - 1) : labels;
    };
    const auto operand = [&](Value value, llvm::StringRef labels) {
      return labels.starts_with(letters) ? read(value, letters.size(), shapeOf(value).take_front(letters.size()))
                                         : value;
    };
    const Value lhs = operand(op.getLhs(), op.getLhsLabels());
    const Value rhs = operand(op.getRhs(), op.getRhsLabels());
    Value made =
        b_.contract(lhs, labelsOf(op.getLhsLabels()), rhs, labelsOf(op.getRhsLabels()), labelsOf(op.getResultLabels()));
    made.getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    setPlacement(made.getDefiningOp(), b_.placement);
    // The terms of a sum over the rows stay f32.
    if (set_.isChunked(op)) made.setType(typeOf(made).withDtype(op.getType().getDtype()));
    return made;
  }

  const RowChunks& set_;
  Shape sizes_;
  std::optional<Phase> phase_;
  Builder b_;
  size_t chunk_ = 0;
  llvm::DenseMap<Value, llvm::SmallVector<Value>> chunks_;  ///< Of a sum over the rows: its running total.
  llvm::DenseMap<std::pair<Value, mlir::Type>, llvm::SmallVector<Value>> splits_;  ///< Of values from outside.
  llvm::DenseMap<Value, Value> spreadOut_;  ///< Values from outside that each chunk makes for itself.
};

void RowChunks::replace(int64_t count, std::optional<Phase> phase) && {
  Writer(*this, count, phase).run();
  // Erasing these takes along the others, which only they read.
  llvm::SmallVector<Operation*> ends;
  for (Operation* op : llvm::make_first_range(ops_))
    if (op->use_empty()) ends.push_back(op);
  llvm::for_each(ends, eraseIfUnused);
}

Value addTerm(Builder& b, Value sum, Value term) {
  return sum ? b.make<MapOp>(term.getType(), Fn::Add, mlir::ValueRange{sum, term}).getResult() : term;
}

void eraseIfUnused(Operation* op) {
  llvm::SmallSetVector<Operation*, 8> open;
  for (open.insert(op); !open.empty();) {
    Operation* next = open.pop_back_val();
    if (!next->use_empty()) continue;
    for (Value operand : next->getOperands()) open.insert(operand.getDefiningOp());
    next->erase();
  }
}

}  // namespace plait::passes
