// FP8 matrices with scales. They appear after differentiation and sharding, so they need no rules for those.
#include "ir/ops/rules.h"

namespace plait::ir {
namespace {

bool isFp8Matrix(mlir::Value value) { return typeOf(value).rank() == 2 && isFloat8(typeOf(value).getDtype()); }

bool hasOneForEachRow(mlir::Value vector, mlir::Value matrix) {
  return shapeOf(vector) == shapeOf(matrix).take_front();
}

}  // namespace

mlir::LogicalResult ScaledMatmulOp::verify() {
  if (!isFp8Matrix(getA()) || !isFp8Matrix(getB()) || shapeOf(getA())[1] != shapeOf(getB())[1] ||
      Shape(getType().getShape()) != Shape{shapeOf(getA())[0], shapeOf(getB())[0]})
    return emitOpError("needs FP8 matrices [m, k] and [n, k], and a result [m, n]");
  const bool scalars = shapeOf(getAScales()).empty() && shapeOf(getBScales()).empty() && !getBias();
  const bool vectors = hasOneForEachRow(getAScales(), getA()) && hasOneForEachRow(getBScales(), getB()) &&
                       (!getBias() || hasOneForEachRow(getBias(), getB())) && getType().getDtype() == DType::BF16;
  return needs(*this, scalars || vectors, "scalar scales and no bias, or a scale for each row and a bf16 result");
}

mlir::LogicalResult ScaledTransposeOp::verify() {
  return needs(*this,
               isFp8Matrix(getInput()) && isFp8Matrix(getResult()) && hasOneForEachRow(getScales(), getInput()) &&
                   shapeOf(getResult())[0] == shapeOf(getInput())[1],
               "an FP8 matrix with a scale for each row, and an FP8 result with a row for each column");
}

}  // namespace plait::ir
