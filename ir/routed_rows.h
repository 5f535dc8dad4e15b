// Routed rows: tensors that have a row for each pick of an expert, in the order of a `sort_by_expert`. Their dimension
// 0 is that op's `routed` extent.
#pragma once

#include "ir/dialect.h"

namespace plait::ir {

/// Null unless the shape is that of routed rows.
inline const Atom* routingOf(llvm::ArrayRef<Extent> shape) { return shape.empty() ? nullptr : shape[0].asRouted(); }
inline const Atom* routingOf(mlir::Value value) { return routingOf(shapeOf(value)); }

/// Null unless the op sorts picks, or takes or gives routed rows.
inline const Atom* routingOf(mlir::Operation* op) {
  if (auto sort = llvm::dyn_cast<SortByExpertOp>(op)) return sort.getCapacityAttr().getValue().asRouted();
  for (const mlir::TypeRange types : {mlir::TypeRange(op->getResults()), mlir::TypeRange(op->getOperands())}) {
    for (const mlir::Type type : types)
      if (const auto tensor = llvm::dyn_cast<TensorType>(type); tensor && routingOf(tensor.getShape()))
        return routingOf(tensor.getShape());
  }
  return nullptr;
}

/// The attribute that says how many rows of an op's capacity an even routing leaves idle. A `fused` op that has it
/// stops at the number of rows that its last operand holds.
inline constexpr llvm::StringLiteral kIdleRows = "idle_rows";

}  // namespace plait::ir
