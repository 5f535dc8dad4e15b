// The largest element of each window, and its gradient.
#include "ir/ops/rules.h"

namespace plait::ir {

using mlir::LogicalResult;
using mlir::Value;

namespace {

constexpr size_t kMaxPooledDims = 3;

template <typename Op>
bool poolsDim(Op op, size_t dim) {
  return dim >= op.getDim() && dim < op.getDim() + op.getKernel().size();
}

template <typename Op>
LogicalResult verifyPool(Op op) {
  const llvm::ArrayRef<Extent> image = shapeOf(op.getImage()), values = shapeOf(op.getValues());
  const size_t dims = op.getKernel().size();
  if (dims < 1 || dims > kMaxPooledDims || op.getDim() + dims > image.size() ||
      !llvm::all_equal({dims, op.getStride().size(), op.getPadding().size(), op.getDilation().size()}))
    return op.emitOpError("needs the same one to three dimensions of its image in all attributes");
  bool fit = image.size() == values.size() && shapeOf(op.getIndices()) == values &&
             typeOf(op.getIndices()).getDtype() == DType::I32;
  for (size_t dim = 0; fit && dim < image.size(); ++dim) fit = poolsDim(op, dim) || image[dim] == values[dim];
  return needs(op, fit, "values and i32 indices that differ from the image only where it is pooled");
}

template <typename Op>
std::vector<Factor> poolFactors(Op op) {
  std::vector<Factor> factors;
  for (int32_t dim = 0; dim < typeOf(op.getImage()).rank(); ++dim)
    if (!poolsDim(op, dim)) factors.push_back(factorOfAll(op, dim));
  return factors;
}

}  // namespace

LogicalResult MaxPoolOp::verify() { return verifyPool(*this); }
LogicalResult MaxPoolGradOp::verify() { return verifyPool(*this); }

std::vector<Factor> MaxPoolOp::factors() { return poolFactors(*this); }
std::vector<Factor> MaxPoolGradOp::factors() { return poolFactors(*this); }

Values MaxPoolOp::gradient(Builder& b, llvm::ArrayRef<Value> incoming, llvm::ArrayRef<bool>) {
  return {b.make<MaxPoolGradOp>(getImage().getType(), incoming[0], getIndices(), getDim(), getKernel(), getStride(),
                                getPadding(), getDilation())};
}

}  // namespace plait::ir
