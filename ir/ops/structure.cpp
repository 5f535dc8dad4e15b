// Ops that do no arithmetic of their own: declarations, regions, markers and traffic.
#include "ir/ops/rules.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

LogicalResult verifyDevices(mlir::Operation* op, llvm::ArrayRef<int32_t> devices, MeshAttr mesh) {
  return needs(op, std::ssize(devices) == deviceCount(mesh.getAxes()), "a device for each point of its mesh");
}

LogicalResult verifySameShape(mlir::Operation* op) {
  return needs(op, llvm::all_of(op->getOperands(), [&](Value x) { return shapeOf(x) == shapeOf(op->getResult(0)); }),
               "operands of its result's shape");
}

template <typename Op>
LogicalResult verifyCollective(Op op, mlir::ValueRange outputs) {
  if (op.getAxes().empty()) return op.emitOpError("needs an axis");
  const auto hasUnits = [](Value value) { return typeOf(value).rank() == 3; };
  if (op.getKind() == CollectiveKind::AllToAll &&
      !(llvm::all_of(op.getInputs(), hasUnits) && llvm::all_of(outputs, hasUnits)))
    return op.emitOpError("needs [rows, columns, unit] for an all-to-all");
  if (op.getInputs().size() != outputs.size()) return op.emitOpError("needs a result for each operand");
  for (auto [input, output] : llvm::zip(op.getInputs(), outputs))
    if (typeOf(input).getDtype() != typeOf(output).getDtype())
      return op.emitOpError("needs results of its operands' dtypes");
  return mlir::success();
}

}  // namespace

LogicalResult RuleOp::verify() { return verifyDevices(*this, getDevices(), getMesh()); }

LogicalResult GroupOp::verify() { return verifyDevices(*this, getDevices(), getMesh()); }

LogicalResult EntryOp::verify() {
  if (!getActions()) return mlir::success();
  const int64_t units = std::ssize(unitsOf(*this));
  const auto fits = [&](const Action& action) {
    return action.unit >= 0 && action.unit < units && action.microbatch >= 0;
  };
  return needs(*this, llvm::all_of(getActionsAttr().getActions(), fits),
               "actions that name a fragment or transfer and a micro-batch");
}

LogicalResult DetachOp::verify() { return verifySameShape(*this); }

Value DetachOp::expand(Builder&) { return getInput(); }

LogicalResult CotangentOp::verify() {
  return getTerms().empty() ? emitOpError("needs a term") : verifySameShape(*this);
}

LogicalResult MultiTensorOp::verify() {
  auto yield = getBody()->empty() ? nullptr : llvm::dyn_cast<YieldOp>(getBody()->back());
  if (!yield || getBody()->getNumArguments() <= getScalars())
    return emitOpError("needs a body that takes and yields values");
  const size_t width = getBody()->getNumArguments() - getScalars();
  if (getNumOperands() != getParts() * width + getScalars())
    return emitOpError("needs a tuple of operands for each part, and its scalars");
  for (size_t index = 0; index < getParts() * width; ++index)
    if (shapeOf(getOperand(index)) != shapeOf(getOperand(index - index % width)))
      return emitOpError("needs one shape within a tuple");
  return needs(*this, getNumResults() == yield.getNumOperands() * (getSums() ? 1 : getParts()),
               "the results that it yields");
}

LogicalResult ReshardOp::verify() { return verifySameShape(*this); }

LogicalResult SumSquaresOp::verify() {
  return needs(*this, !getInputs().empty() && getType().rank() == 0 && getType().isFloat(),
               "tensors and a float scalar");
}

LogicalResult OrthogonalizeOp::verify() {
  const auto fits = [&](Value matrix) {
    const int32_t rank = typeOf(matrix).rank();
    return (rank == 2 || rank == 3) && typeOf(matrix).isFloat() && shapeOf(matrix) == shapeOf(getOperand(0));
  };
  if (!llvm::all_of(getInputs(), fits) || !llvm::equal(getInputs().getTypes(), getResultTypes()))
    return emitOpError("needs float matrices of one shape, and results of their types");
  return needs(*this, typeOf(getEps()).rank() == 0 && getCoefficients().size() == 3,
               "a scalar `eps` and three coefficients");
}

LogicalResult CollectiveOp::verify() { return verifyCollective(*this, getOutputs()); }

CollectiveDoneOp CollectiveStartOp::getDone() { return llvm::cast<CollectiveDoneOp>(*getToken().user_begin()); }

CollectiveStartOp CollectiveDoneOp::getStart() { return getToken().getDefiningOp<CollectiveStartOp>(); }

LogicalResult CollectiveStartOp::verify() {
  mlir::Operation* user = getToken().hasOneUse() ? *getToken().user_begin() : nullptr;
  if (!llvm::isa_and_present<CollectiveDoneOp>(user) || user->getBlock() != (*this)->getBlock())
    return emitOpError("needs one `collective_done`, in its fragment");
  return verifyCollective(*this, getDone().getOutputs());
}

LogicalResult MinimizeOp::verify() {
  const auto exists = [&](int32_t group) { return group >= 0 && group < std::ssize(getOptimizers()); };
  const auto groups = getGroups();
  return needs(*this, groups ? groups->size() == getParameters().size() && llvm::all_of(*groups, exists) : exists(0),
               "an optimizer for each parameter");
}

LogicalResult TransferOp::verify() {
  return needs(*this, typeOf(getInput()).getDtype() == getType().getDtype(), "a result of its operand's dtype");
}

LogicalResult AccumulateOp::verify() {
  return getType().getDtype() != computeType(getType().getDtype()) ? emitOpError("needs to sum in f32 or i64")
                                                                   : verifySameShape(*this);
}

LogicalResult CollectOp::verify() { return needs(*this, hasDim(getInput(), getDim()), "an operand that has `dim`"); }

LogicalResult FragmentOp::verify() {
  auto yield = getBody()->empty() ? nullptr : llvm::dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getOperandTypes() != getResultTypes()) return emitOpError("needs to yield its results");
  return mlir::success();
}

}  // namespace plait::ir
