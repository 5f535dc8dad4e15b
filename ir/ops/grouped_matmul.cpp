// Matmuls with a matrix for each expert. Their factors are those of the features: how rows and experts are cut follows
// from the routing (passes/partition/experts.h).
#include "ir/ops/rules.h"
#include "ir/routed_rows.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

/// `matrices` is [experts, m, n], `left` is [rows, m] and `right` is [rows, n].
LogicalResult verifyGrouped(mlir::Operation* op, Value matrices, Value left, Value right, Value offsets) {
  const llvm::ArrayRef<Extent> shape = shapeOf(matrices);
  if (shape.size() != 3 || !routingOf(left) || shapeOf(offsets) != shape.take_front() || typeOf(offsets).isFloat())
    return op->emitOpError("needs routed rows, and a matrix and an integer offset for each expert");
  const Extent& rows = shapeOf(left)[0];
  return needs(op, shapeOf(left).equals({rows, shape[1]}) && shapeOf(right).equals({rows, shape[2]}),
               "rows that fit the matrices");
}

/// By the dimension of the experts' matrices.
llvm::StringRef groupedFactorName(int32_t dim) { return dim == 1 ? "m" : "n"; }

}  // namespace

LogicalResult GroupedMatmulOp::verify() {
  return getTransposed() ? verifyGrouped(*this, getB(), getC(), getA(), getOffsets())
                         : verifyGrouped(*this, getB(), getA(), getC(), getOffsets());
}

Values GroupedMatmulOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool> needed) {
  Values gradients(3);
  Value left = getA(), right = incoming[0];
  if (needed[0])
    gradients[0] = b.make<GroupedMatmulOp>(left.getType(), right, getB(), getOffsets(), !getTransposed(), ExtentAttr());
  if (getTransposed()) std::swap(left, right);
  if (needed[1]) gradients[1] = b.make<GroupedWeightGradOp>(getB().getType(), left, right, getOffsets(), ExtentAttr());
  return gradients;
}

std::vector<Factor> GroupedMatmulOp::factors() {
  using Use = Factor::Use;
  const int32_t read = getTransposed() ? 2 : 1, written = 3 - read;
  return {{.size = shapeOf(getB())[read],
           .operands = {Use{1}, Use{read}, std::nullopt},
           .results = {std::nullopt},
           .name = groupedFactorName(read)},
          {.size = shapeOf(getB())[written],
           .operands = {std::nullopt, Use{written}, std::nullopt},
           .results = {Use{1}},
           .name = groupedFactorName(written)}};
}

LogicalResult GroupedWeightGradOp::verify() { return verifyGrouped(*this, getC(), getA(), getB(), getOffsets()); }

std::vector<Factor> GroupedWeightGradOp::factors() {
  std::vector<Factor> factors;
  for (const int32_t dim : {1, 2}) {
    factors.push_back({.size = shapeOf(getC())[dim], .results = {Factor::Use{dim}}, .name = groupedFactorName(dim)});
    factors.back().operands.resize(3);
    factors.back().operands[dim - 1] = Factor::Use{1};
  }
  return factors;
}

}  // namespace plait::ir
