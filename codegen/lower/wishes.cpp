// Decides where results are written, so that as little as possible is copied.
#include "codegen/lower/lowering.h"

namespace plait::codegen {

void Lowering::makeWishes(mlir::Block& block) {
  for (Operation& op : llvm::reverse(block.without_terminator())) {
    enter(&op);
    if (llvm::isa<ir::ConcatOp, ir::AccumulateOp, ir::CollectOp, ir::AssignOp, ir::OutputOp>(op)) {
      makeWish(&op);
    } else if (auto collective = llvm::dyn_cast<ir::CollectiveOp>(op)) {
      if (collective.getKind() != ir::CollectiveKind::AllReduce) continue;
      // It works in place, so its operand should already be where its result is wanted.
      for (auto [input, output] : llvm::zip(collective.getInputs(), collective.getOutputs())) {
        const Wish* wish = wishFor(output);
        if (wish && !wish->accumulates && wish->ref.isDense() && wish->ref.dtype == dtypeOf(input) && input.hasOneUse())
          offer(input, {*wish->ref.reshape(ir::shapeOf(input)), false, wish->after});
      }
    } else if (const auto wish = op.getNumResults() == 1 ? wishes_.find(op.getResult(0)) : wishes_.end();
               wish != wishes_.end()) {
      passWishOn(&op, Wish(wish->second));
    }
  }
}

void Lowering::makeWish(Operation* op) {
  const Value input = op->getOperand(0);
  Wish target;
  if (auto assign = llvm::dyn_cast<ir::AssignOp>(op)) {
    target = {*states_.refs.at(copyNameOf(assign)).reshape(ir::shapeOf(input)), false,
              uses_.lastRead(copyNameOf(assign))};
  } else if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) {
    if (output.getRole() == ir::OutputRole::Gradient) return;
    const plan::DType dtype = ir::typeOf(input).isFloat() ? plan::DType::F32 : plan::DType::I64;
    target = {allocate(ir::shapeOf(input), dtype, Buffer::Kind::Output)};
  } else if (states_.joins.contains(op)) {
    return;
  } else if (const Wish* wish = llvm::isa<ir::ConcatOp>(op) ? wishFor(op->getResult(0)) : nullptr) {
    target = *wish;
  } else if (llvm::isa<ir::ConcatOp>(op)) {
    target = {allocateFor(op->getResult(0), dtypeOf(op->getResult(0)))};
  } else {
    target = {allocate(ir::shapeOf(op->getResult(0)), dtypeOf(op->getResult(0))), llvm::isa<ir::AccumulateOp>(op)};
  }
  if (auto collect = llvm::dyn_cast<ir::CollectOp>(op))
    target.ref = target.ref.slice(collect.getDim(), collect.getStart(), ir::shapeOf(input)[collect.getDim()]);
  targets_[op] = target;

  auto concat = llvm::dyn_cast<ir::ConcatOp>(op);
  if (!concat) return offer(input, target);
  for (auto [piece, ref] : llvm::zip(concat.getPieces(), target.ref.slices(concat.getDim(), concat.getPieces()))) {
    offer(piece, {ref, target.accumulates, target.after});
  }
}

void Lowering::passWishOn(Operation* op, const Wish& wish) {
  if (auto reshape = llvm::dyn_cast<ir::ReshapeOp>(op)) {
    const std::optional<Ref> before = wish.ref.reshape(ir::shapeOf(reshape.getInput()));
    const std::optional<Ref> back = before ? before->reshape(wish.ref.shape) : std::nullopt;
    if (back && back->sameAs(wish.ref)) offer(reshape.getInput(), {*before, wish.accumulates, wish.after});
  } else if (auto transpose = llvm::dyn_cast<ir::TransposeOp>(op)) {
    llvm::SmallVector<int32_t> inverse(transpose.getPermutation().size());
    for (auto [dim, source] : llvm::enumerate(transpose.getPermutation())) inverse[source] = dim;
    offer(transpose.getInput(), {wish.ref.transpose(inverse), wish.accumulates, wish.after});
  } else if (auto sum = llvm::dyn_cast<ir::AddOntoOp>(op)) {
    if (sum.getBase().hasOneUse() && canWrite(sum.getTerm().getDefiningOp(), wish.ref)) offer(sum.getBase(), wish);
  }
}

void Lowering::offer(Value value, const Wish& wish) {
  if (value.getParentBlock() != op_->getBlock()) return;
  if (!value.hasOneUse() && (wish.accumulates || wish.ref.dtype != dtypeOf(value))) return;
  if (wishes_.try_emplace(value, wish).second && !value.hasOneUse()) contents_[wish.ref.buffer].shared = true;
}

const Lowering::Wish* Lowering::wishFor(Value value) const {
  const auto wish = wishes_.find(value);
  return wish != wishes_.end() && wish->second.after < uses_.timeOf(op_) ? &wish->second : nullptr;
}

Ref Lowering::denseDestination(Value value, plan::DType dtype) {
  const Wish* wish = wishFor(value);
  const bool usable = wish && !wish->accumulates && wish->ref.dtype == dtype && wish->ref.isDense();
  return usable ? wish->ref : allocate(ir::shapeOf(value), dtype);
}

bool Lowering::mayOverwrite(Value value) const {
  const int32_t index = refOf(value).buffer;
  const Buffer& buffer = draft_.buffers[index];
  if (buffer.kind != Buffer::Kind::Scratch || buffer.perChunk != perChunk_) return false;
  if (!contents_[index].shared && uses_.isExclusive(value)) return true;
  if (index < firstOwnBuffer_ && !uses_.isSteady(op_->getParentOp())) return false;
  const auto readsIt = [&](Value operand) { return refOf(operand).buffer == index; };
  return contents_[index].lastRead <= uses_.timeOf(op_) && llvm::count_if(op_->getOperands(), readsIt) == 1;
}

void Lowering::deliver(Value value, const Wish& wish) {
  if (!refOf(value).sameAs(wish.ref)) copy(refOf(value), wish.ref, wish.accumulates);
}

}  // namespace plait::codegen
