#include "passes/graph/hoist_slices.h"

#include "ir/builder.h"
#include "passes/op_kinds.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

/// The factor of the map or matmul that makes `value`, for its dimension `dim`. Nothing if the value has other users.
std::optional<Factor> factorBehind(Value value, int32_t dim) {
  Operation* op = value.getDefiningOp();
  if (!value.hasOneUse() || !llvm::isa<MapOp, ContractOp>(op)) return std::nullopt;
  for (const Factor& factor : llvm::cast<Shardable>(op).factors())
    if (factor.results[0] && factor.results[0]->dim == dim) return factor;
  return std::nullopt;
}

/// Whether `dim` counts rows of a linear layer that widens them, with only maps between that layer and `value`.
bool followsWideningLayer(Value value, int32_t dim) {
  const std::optional<Factor> factor = factorBehind(value, dim);
  if (!factor) return false;
  if (auto matmul = value.getDefiningOp<ContractOp>()) {
    return isWeight(matmul.getRhs()) && !factor->operands[1] &&
           typeOf(matmul.getLhs()).bytesAtBounds() < typeOf(value).bytesAtBounds();
  }
  return llvm::any_of(llvm::zip(value.getDefiningOp()->getOperands(), factor->operands), [](auto pair) {
    const auto& [operand, use] = pair;
    return use && followsWideningLayer(operand, use->dim);
  });
}

/// Lets the op that makes `value` compute only that range of `dim`.
void narrow(Value value, int32_t dim, const Range& range) {
  Operation* op = value.getDefiningOp();
  const std::optional<Factor> factor = factorBehind(value, dim);
  for (auto [operand, use] : llvm::zip(op->getOpOperands(), factor->operands)) {
    if (!use) continue;
    if (followsWideningLayer(operand.get(), use->dim)) {
      narrow(operand.get(), use->dim, range);
    } else {
      operand.set(Builder(op).slice(operand.get(), use->dim, range.start, range.count));
    }
  }
  Shape shape = shapeOf(value);
  shape[dim] = range.count;
  value.setType(typeOf(value).withShape(shape));
}

}  // namespace

void hoistSlices(EntryOp entry) {
  for (SliceOp slice : llvm::to_vector(entry.getOps<SliceOp>())) {
    const auto dim = static_cast<int32_t>(slice.getDim());
    if (!followsWideningLayer(slice.getInput(), dim)) continue;
    narrow(slice.getInput(), dim, {slice.getStart(), slice.getType().dim(dim)});
    slice->replaceAllUsesWith(mlir::ValueRange(slice.getInput()));
    slice.erase();
  }
}

}  // namespace plait::passes
