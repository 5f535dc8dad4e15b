// Decides where results are written, so that as little as possible is copied.
#include "codegen/lower/lowering.h"

namespace plait::codegen {
namespace {

llvm::SmallVector<int32_t> inverseOf(ir::TransposeOp transpose) {
  llvm::SmallVector<int32_t> inverse(transpose.getPermutation().size());
  for (auto [dim, source] : llvm::enumerate(transpose.getPermutation())) inverse[source] = dim;
  return inverse;
}

/// If `value` only goes through transposes and reshapes, of which one would have to copy it were it laid out as
/// `plain`: the layout in which that reshape's result is dense.
std::optional<Ref> layoutForViews(const Ref& plain, mlir::Value value) {
  mlir::Operation* user = value.hasOneUse() ? *value.user_begin() : nullptr;
  if (auto transpose = llvm::dyn_cast_if_present<ir::TransposeOp>(user)) {
    const std::optional<Ref> later = layoutForViews(plain.transpose(transpose.getPermutation()), transpose);
    return later ? std::optional(later->transpose(inverseOf(transpose))) : std::nullopt;
  }
  auto reshape = llvm::dyn_cast_if_present<ir::ReshapeOp>(user);
  if (!reshape) return std::nullopt;
  const std::optional<Ref> viewed = plain.reshape(reshape.getType().getShape());
  if (!viewed) return Ref::dense(plain.buffer, plain.dtype, plain.shape);
  const std::optional<Ref> later = layoutForViews(*viewed, reshape);
  return later ? later->reshape(plain.shape) : std::nullopt;
}

}  // namespace

void Lowering::makeDestinations(mlir::Block& block) {
  for (Operation& op : llvm::reverse(block.without_terminator())) {
    enter(&op);
    if (llvm::isa<ir::ConcatOp, ir::AccumulateOp, ir::CollectOp, ir::AssignOp, ir::OutputOp>(op)) {
      makeDestination(&op);
    } else if (auto collective = llvm::dyn_cast<ir::CollectiveStartOp>(op)) {
      if (collective.getKind() != ir::CollectiveKind::AllReduce) continue;
      // It works in place, so its operand should already be where its result is wanted.
      for (auto [input, output] : llvm::zip(collective.getInputs(), collective.getDone().getOutputs())) {
        const Destination* destination = destinationFor(output);
        if (destination && !destination->accumulates && destination->ref.isDense() &&
            destination->ref.dtype == dtypeOf(input) && input.hasOneUse())
          offer(input, {*destination->ref.reshape(ir::shapeOf(input)), false, destination->after});
      }
    } else if (const auto destination =
                   op.getNumResults() == 1 ? destinations_.find(op.getResult(0)) : destinations_.end();
               destination != destinations_.end()) {
      passDestinationOn(&op, Destination(destination->second));
    }
  }
}

void Lowering::makeDestination(Operation* op) {
  const Value input = op->getOperand(0);
  Destination target;
  if (auto assign = llvm::dyn_cast<ir::AssignOp>(op)) {
    target = {*states_.refs.at(copyNameOf(assign)).reshape(ir::shapeOf(input)), false,
              uses_.lastRead(copyNameOf(assign))};
  } else if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) {
    if (output.getRole() == ir::OutputRole::Gradient) return;
    target = {allocate(ir::shapeOf(input), computeType(dtypeOf(input)), BufferKind::Output)};
  } else if (states_.joins.contains(op)) {
    return;
  } else if (const Destination* destination =
                 llvm::isa<ir::ConcatOp>(op) ? destinationFor(op->getResult(0)) : nullptr) {
    target = *destination;
  } else if (llvm::isa<ir::ConcatOp>(op)) {
    const Value whole = op->getResult(0);
    const std::optional<Ref> seen = layoutForViews(layoutFor(whole, -1, dtypeOf(whole)), whole);
    target = {seen ? *seen : allocateFor(whole, dtypeOf(whole))};
    if (seen) target.ref.buffer = allocate(seen->shape, seen->dtype).buffer;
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

void Lowering::passDestinationOn(Operation* op, const Destination& destination) {
  if (auto reshape = llvm::dyn_cast<ir::ReshapeOp>(op)) {
    const std::optional<Ref> before = destination.ref.reshape(ir::shapeOf(reshape.getInput()));
    const std::optional<Ref> back = before ? before->reshape(destination.ref.shape) : std::nullopt;
    if (back && back->sameAs(destination.ref))
      offer(reshape.getInput(), {*before, destination.accumulates, destination.after});
  } else if (auto transpose = llvm::dyn_cast<ir::TransposeOp>(op)) {
    offer(transpose.getInput(),
          {destination.ref.transpose(inverseOf(transpose)), destination.accumulates, destination.after});
  } else if (auto sum = llvm::dyn_cast<ir::AddOntoOp>(op)) {
    if (sum.getBase().hasOneUse() && canWrite(sum.getTerm().getDefiningOp(), destination.ref))
      offer(sum.getBase(), destination);
  }
}

void Lowering::offer(Value value, const Destination& destination) {
  if (value.getParentBlock() != op_->getBlock()) return;
  if (!value.hasOneUse() && (destination.accumulates || destination.ref.dtype != dtypeOf(value))) return;
  if (destinations_.try_emplace(value, destination).second && !value.hasOneUse())
    contents_[destination.ref.buffer].shared = true;
}

const Lowering::Destination* Lowering::destinationFor(Value value) const {
  const auto destination = destinations_.find(value);
  return destination != destinations_.end() && destination->second.after < uses_.timeOf(op_) ? &destination->second
                                                                                             : nullptr;
}

Ref Lowering::denseDestination(Value value, plan::DType dtype) {
  const Destination* destination = destinationFor(value);
  const bool usable =
      destination && !destination->accumulates && destination->ref.dtype == dtype && destination->ref.isDense();
  return usable ? destination->ref : allocate(ir::shapeOf(value), dtype);
}

bool Lowering::mayOverwrite(Value value) const {
  const int32_t index = refOf(value).buffer;
  BufferOp buffer = writer_.buffer(index);
  if (buffer.getKind() != BufferKind::Scratch || buffer.getPerMicrobatch() != perMicrobatch_) return false;
  if (!contents_[index].shared && uses_.isExclusive(value)) return true;
  if (index < firstOwnBuffer_ && !uses_.isSteady(op_->getParentOp())) return false;
  const auto readsIt = [&](Value operand) { return refOf(operand).buffer == index; };
  return contents_[index].lastRead <= uses_.timeOf(op_) && llvm::count_if(op_->getOperands(), readsIt) == 1;
}

void Lowering::deliver(Value value, const Destination& destination) {
  if (!refOf(value).sameAs(destination.ref)) copy(refOf(value), destination.ref, destination.accumulates);
}

}  // namespace plait::codegen
