#include "codegen/lower/uses.h"

namespace plait::codegen {
namespace {

using mlir::Operation;
using mlir::Value;

/// What a fragment yields for one of its results; null for any other value.
Value yielded(Value value) {
  auto fragment = value.getDefiningOp<ir::FragmentOp>();
  if (!fragment) return {};
  return fragment.getBody()->back().getOperand(llvm::cast<mlir::OpResult>(value).getResultNumber());
}

}  // namespace

Uses::Uses(ir::EntryOp entry, const States& states) : states_(states) {
  const std::vector<Operation*> units = ir::unitsOf(entry);
  const llvm::ArrayRef<ir::Action> actions = entry.getActionsAttr().getActions();
  for (auto [index, action] : llvm::enumerate(actions)) times_[units[action.unit]] = Time(index) << 32;
  findUnsteady(units, actions);
  for (Operation* unit : llvm::reverse(units)) {
    auto fragment = llvm::dyn_cast<ir::FragmentOp>(unit);
    if (!fragment) {
      note(unit->getOperand(0), {times_[unit], true});
      continue;
    }
    for (Time time = times_[unit]; Operation& op : *fragment.getBody()) times_[&op] = time++;
    for (Value result : fragment.getResults()) note(yielded(result), reads_.lookup(result));
    for (Operation& op : llvm::reverse(fragment.getBody()->without_terminator())) visit(&op);
  }
  for (ir::StateOp state : entry.getOps<ir::StateOp>())
    stateReads_[copyNameOf(state)] = std::max(lastRead(copyNameOf(state)), lastRead(state.getResult()));
}

void Uses::findUnsteady(llvm::ArrayRef<Operation*> units, llvm::ArrayRef<ir::Action> actions) {
  // For each micro-batch and group, of the readers that are still to come, the first to run for the last micro-batch.
  llvm::DenseMap<std::pair<int32_t, int32_t>, Time> soonest;
  for (const ir::Action& action : llvm::reverse(actions)) {
    Operation* unit = units[action.unit];
    if (!ir::placementOf(unit).getRepeated()) continue;
    auto transfer = llvm::dyn_cast<ir::TransferOp>(unit);
    const int32_t group = transfer ? transfer.getSourceGroup() : ir::placementOf(unit).getGroup();
    Time& time = soonest.try_emplace({action.microbatch, group}, kForever).first->second;
    if (time < timeOf(unit)) unsteady_.insert(unit);
    time = std::min(time, timeOf(unit));
  }
}

void Uses::note(Value value, Reads reads) {
  Reads& known = reads_[value];
  known = {std::max(known.last, reads.last), known.dense || reads.dense, known.saved || reads.saved};
}

void Uses::visit(Operation* op) {
  Reads reads{timeOf(op), !llvm::isa<ir::FusedOp, ir::ContractOp, ir::EpilogueOp>(op)};
  if (aliases(op)) {
    reads.dense = llvm::isa<ir::ReshapeOp>(op);
    for (Value result : op->getResults())
      reads = {std::max(reads.last, lastRead(result)), reads.dense || needsDense(result),
               reads.saved || isSaved(result)};
  } else {
    reads.saved = ir::placementOf(op).getPhase() != ir::Phase::Forward;
  }
  // A gradient stays for the host, and an assignment may have to wait for the state's readers.
  auto output = llvm::dyn_cast<ir::OutputOp>(op);
  if ((output && output.getRole() == ir::OutputRole::Gradient) ||
      (llvm::isa<ir::AssignOp>(op) && !showsState(op->getOperand(0))))
    reads.last = kForever;
  for (Value operand : op->getOperands()) note(operand, reads);
}

bool Uses::isExclusive(Value value) const {
  if (!value.hasOneUse()) return false;
  if (const Value inner = yielded(value)) return isExclusive(inner);
  Operation* op = value.getDefiningOp();
  return !aliases(op) || isExclusive(op->getOperand(0));
}

bool Uses::showsState(Value value) const {
  if (const Value inner = yielded(value)) return showsState(inner);
  Operation* op = value.getDefiningOp();
  return aliases(op) ? showsState(op->getOperand(0)) : llvm::isa<ir::StateOp>(op);
}

}  // namespace plait::codegen
