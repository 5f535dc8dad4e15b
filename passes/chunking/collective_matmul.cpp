#include "passes/chunking/collective_matmul.h"

#include "passes/chunking/row_chunks.h"
#include "passes/op_kinds.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

// `localize` transposes around a collective, which works on the outermost dimension.
Value beforeTranspose(Value value) {
  auto transpose = value.getDefiningOp<TransposeOp>();
  return transpose && value.hasOneUse() ? transpose.getInput() : value;
}

Value afterTranspose(Value value) {
  auto transpose = value.hasOneUse() ? llvm::dyn_cast<TransposeOp>(*value.user_begin()) : nullptr;
  return transpose ? transpose.getResult() : value;
}

SliceOp sliceFor(Operation* scatter) { return beforeTranspose(scatter->getOperand(0)).getDefiningOp<SliceOp>(); }

/// The collectives like `op` whose results `join` alone reads; none if it has other pieces.
llvm::SmallVector<Operation*> chunksOf(ConcatOp join, CollectiveOp op) {
  llvm::SmallVector<Operation*> chunks;
  for (Value piece : join.getPieces()) {
    auto chunk = beforeTranspose(piece).getDefiningOp<CollectiveOp>();
    if (!chunk || !piece.hasOneUse() || !chunk->hasOneUse() || chunk.getProperties() != op.getProperties() ||
        placementOf(chunk.getOperation()) != placementOf(op.getOperation()))
      return {};
    chunks.push_back(chunk);
  }
  // Nothing but views stands between the chunks of one change of sharding.
  for (auto [chunk, next] : llvm::zip(chunks, llvm::drop_begin(chunks))) {
    Operation* between = chunk->getNextNode();
    while (between && isView(between)) between = between->getNextNode();
    if (between != next) return {};
  }
  return chunks;
}

/// A copy of a matmul or a map for the part of its operands that is given.
Value copyFor(Builder& b, Operation* op, mlir::ValueRange operands, TensorType type) {
  Operation* copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

TensorType resized(Value value, size_t dim, const Extent& size) {
  Shape shape = shapeOf(value);
  shape[dim] = size;
  return typeOf(value).withShape(shape);
}

llvm::StringRef labelsOf(ContractOp op, unsigned operand) {
  return operand == 0 ? op.getLhsLabels() : op.getRhsLabels();
}

/// The sum that adds a bias to the matmul's result, if nothing else reads that. It stays with the matmul, which does it
/// for free.
MapOp biasAddition(ContractOp op) {
  auto sum = op->hasOneUse() ? llvm::dyn_cast<MapOp>(*op->user_begin()) : nullptr;
  const bool fits = sum && sum.getFn() == Fn::Add && sum.getOperand(0) == op.getResult() &&
                    sum.getType() == op.getType() && typeOf(sum.getOperand(1)).rank() == 1;
  return fits ? sum : nullptr;
}

/// Replaces the matmul that `use` belongs to by one for each of the pieces that make up that operand.
void chunkReader(mlir::OpOperand& use, ConcatOp join) {
  auto op = llvm::cast<ContractOp>(use.getOwner());
  const unsigned own = use.getOperandNumber();
  const char letter = labelsOf(op, own)[join.getDim()];
  const size_t otherDim = labelsOf(op, 1 - own).find(letter);
  const size_t resultDim = op.getResultLabels().find(letter);
  const bool sums = resultDim == llvm::StringRef::npos;
  MapOp bias = !sums && resultDim + 1 < op.getResultLabels().size() ? biasAddition(op) : nullptr;
  Operation* last = bias ? bias.getOperation() : op.getOperation();
  keepInOrder(op);

  Builder b(last);
  const auto sizes = llvm::map_to_vector(join.getPieces(), [&](Value piece) { return shapeOf(piece)[join.getDim()]; });
  const Value other = op.getOperand(1 - own);
  const llvm::SmallVector<Value> others = otherDim == llvm::StringRef::npos
                                              ? llvm::SmallVector<Value>(sizes.size(), other)
                                              : b.split(other, static_cast<int32_t>(otherDim), sizes);
  llvm::SmallVector<Value> results;
  Value sum;
  for (auto [piece, partner, size] : llvm::zip(join.getPieces(), others, sizes)) {
    const TensorType type = sums ? op.getType().withDtype(DType::F32) : resized(op, resultDim, size);
    const std::array<Value, 2> operands = {own == 0 ? piece : partner, own == 0 ? partner : piece};
    const Value made = copyFor(b, op, operands, type);
    if (sums) sum = addTerm(b, sum, made);
    results.push_back(bias ? copyFor(b, bias, {made, bias.getOperand(1)}, type) : made);
  }
  last->getResult(0).replaceAllUsesWith(sums ? b.cast(sum, op.getType().getDtype())
                                             : b.concat(results, static_cast<int32_t>(resultDim)));
  eraseIfUnused(last);
}

/// What `slice` takes of `value`, from matmuls and sums that make no more than that.
Value sliceOfResult(Builder& b, Value value, SliceOp slice, llvm::ArrayRef<Operation*> makers) {
  const Extent& count = slice.getType().dim(slice.getDim());
  const auto sliced = [&](Value whole, size_t dim) {
    return dim == llvm::StringRef::npos ? whole : b.slice(whole, static_cast<int32_t>(dim), slice.getStart(), count);
  };
  Operation* op = value.getDefiningOp();
  if (!llvm::is_contained(makers, op)) return sliced(value, slice.getDim());
  llvm::SmallVector<Value> operands;
  auto matmul = llvm::dyn_cast<ContractOp>(op);
  for (mlir::OpOperand& use : op->getOpOperands()) {
    operands.push_back(
        matmul
            ? sliced(use.get(), labelsOf(matmul, use.getOperandNumber()).find(matmul.getResultLabels()[slice.getDim()]))
            : sliceOfResult(b, use.get(), slice, makers));
  }
  return copyFor(b, op, operands, resized(value, slice.getDim(), count));
}

void collectMakers(Value value, llvm::SmallVector<Operation*>& makers) {
  // More than the gradients of a few sibling projections would make many chunks of little work.
  constexpr size_t kMaxMakers = 32;
  llvm::SmallVector<Operation*> open = {value.getDefiningOp()};
  while (!open.empty() && makers.size() < kMaxMakers) {
    Operation* op = open.pop_back_val();
    auto sum = llvm::dyn_cast<MapOp>(op);
    const bool adds = sum && sum.getFn() == Fn::Add && shapeOf(sum.getOperand(0)) == shapeOf(sum.getOperand(1));
    if (!adds && !llvm::isa<ContractOp>(op)) continue;
    makers.push_back(op);
    for (Value operand : llvm::reverse(op->getOperands()))
      if (adds && operand.hasOneUse()) open.insert(open.begin(), operand.getDefiningOp());
  }
  std::ranges::reverse(makers);
}

}  // namespace

ChunkedCollective::ChunkedCollective(CollectiveOp op) : kind_(op.getKind()), chunks_{op.getOperation()} {
  const Value result = afterTranspose(op.getResult(0));
  whole_ = gathers() ? result : op.getOperand(0);
  if (!gathers() && kind_ != CollectiveKind::ReduceScatter) return;
  if (!gathers()) whole_ = beforeTranspose(whole_);
  auto join = result.hasOneUse() ? llvm::dyn_cast<ConcatOp>(*result.user_begin()) : nullptr;
  const llvm::SmallVector<Operation*> chunks = join ? chunksOf(join, op) : llvm::SmallVector<Operation*>();
  if (chunks.size() < 2) return;
  if (gathers()) {
    whole_ = join;
  } else {
    SliceOp own = sliceFor(op);
    const auto isSibling = [&](Operation* chunk) {
      SliceOp slice = sliceFor(chunk);
      return slice && slice->hasOneUse() && slice.getInput() == own.getInput();
    };
    if (!own || !llvm::all_of(chunks, isSibling)) return;
    whole_ = own.getInput();
  }
  chunks_ = chunks;
  join_ = join;
}

llvm::SmallVector<Operation*> ChunkedCollective::makers() const {
  llvm::SmallVector<Operation*> found;
  const bool sums = kind_ == CollectiveKind::AllReduce || kind_ == CollectiveKind::ReduceScatter;
  if (sums && whole_.getNumUses() == chunks_.size()) collectMakers(whole_, found);
  return found;
}

llvm::SmallVector<Operation*> ChunkedCollective::matmuls() const {
  return gathers() ? llvm::filter_to_vector(whole_.getUsers(), llvm::IsaPred<ContractOp>)
                   : llvm::filter_to_vector(makers(), llvm::IsaPred<ContractOp>);
}

int64_t ChunkedCollective::chunkCount(int64_t wanted) const {
  return kind_ == CollectiveKind::AllReduce ? wanted : std::ssize(chunks_);
}

bool ChunkedCollective::chunkMatmuls(int64_t count) const {
  return gathers() ? chunkReaders() : kind_ == CollectiveKind::AllReduce ? chunkAllReduce(count) : chunkMakers();
}

// The chunks must not be joined for anyone: a matmul would then wait for all that is written into their one buffer.
bool ChunkedCollective::chunkReaders() const {
  const auto readsOnce = [&](Operation* user) {
    return llvm::isa<ContractOp>(user) && llvm::count(user->getOperands(), whole_) == 1;
  };
  if (!llvm::all_of(whole_.getUsers(), readsOnce)) return false;
  for (mlir::OpOperand* use : llvm::to_vector(llvm::make_pointer_range(whole_.getUses()))) chunkReader(*use, join_);
  return true;
}

bool ChunkedCollective::chunkMakers() const {
  const llvm::SmallVector<Operation*> all = makers();
  for (Operation* chunk : chunks_) {
    SliceOp slice = sliceFor(chunk);
    Builder b(slice);
    slice.getResult().replaceAllUsesWith(sliceOfResult(b, whole_, slice, all));
    eraseIfUnused(slice);
  }
  return true;
}

bool ChunkedCollective::chunkAllReduce(int64_t count) const {
  RowChunks rows(product(shapeOf(whole_).drop_back()));
  for (Operation* op : makers())
    if (!rows.add(op) || !rows.isChunked(op->getResult(0))) return false;
  if (!rows.add(chunks_.front())) return false;
  std::move(rows).replace(count);
  return true;
}

void ChunkedCollective::merge() const {
  if (chunks_.size() == 1) return;
  auto last = llvm::cast<CollectiveOp>(chunks_.back());
  const auto inputs = llvm::map_to_vector(chunks_, [](Operation* chunk) { return chunk->getOperand(0); });
  const auto types = llvm::map_to_vector(chunks_, [](Operation* chunk) { return chunk->getResult(0).getType(); });
  auto merged =
      Builder(last).make<CollectiveOp>(types, kind_, last.getAxes(), inputs, last.getReduction(), last.getCargo());
  for (auto [chunk, result] : llvm::zip(chunks_, merged.getResults())) {
    if (Operation* reader = *chunk->user_begin(); reader != join_) reader->moveBefore(join_);
    chunk->getResult(0).replaceAllUsesWith(result);
    chunk->erase();
  }
}

void keepInOrder(Operation* op) {
  if (placementOf(op).getPhase() == Phase::Weight)
    op->setDiscardableAttr(kInOrder, mlir::UnitAttr::get(op->getContext()));
}

}  // namespace plait::passes
