// Fused kernels, and what a library call does besides its matmul.
#include "ir/ops/rules.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

bool sameElements(mlir::ValueRange outer, mlir::ValueRange inner) {
  return llvm::equal(outer, inner, [](Value a, Value b) { return squeezed(shapeOf(a)) == squeezed(shapeOf(b)); });
}

template <typename... Makers>
bool continues(mlir::Operation* op, Value term) {
  return term.hasOneUse() && term.getDefiningOp() == op->getPrevNode() &&
         llvm::isa_and_present<Makers...>(op->getPrevNode()) && shapeOf(term) == shapeOf(op->getResult(0));
}

}  // namespace

LogicalResult FusedOp::verify() {
  auto yield = getBody()->empty() ? nullptr : llvm::dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !sameElements(getInputs(), getBody()->getArguments()) || !sameElements(getOutputs(), yield.getValues()))
    return emitOpError("needs a body that takes its operands and yields its results");
  return needs(*this, !getColumnAxis() || *getColumnAxis() < getDomain().getShape().size(),
               "a `column_axis` in its iteration domain");
}

LogicalResult LookupOp::verify() {
  return needs(
      *this,
      llvm::isa<mlir::BlockArgument>(getTable()) && typeOf(getTable()).rank() == 2 && !typeOf(getRow()).isFloat(),
      "a matrix from outside its kernel, and integer rows");
}

LogicalResult EpilogueOp::verify() {
  if (!continues<ContractOp>(*this, getTerm())) return emitOpError("needs to follow a matmul that only it uses");
  return needs(*this,
               !getBias() || (typeOf(getBias()).getDtype() == getType().getDtype() &&
                              llvm::ArrayRef(squeezed(shapeOf(getBias()))) == getType().getShape().take_back()),
               "a bias of its result's dtype, for the last dimension");
}

LogicalResult AddOntoOp::verify() {
  return needs(
      *this, continues<ContractOp, ScaledMatmulOp, ScatterRowsOp>(*this, getTerm()) && getBase().getType() == getType(),
      "to follow a term that only it uses, and a base of its result's type");
}

}  // namespace plait::ir
