// The plait dialect. base.td and the *_ops.td files beside it are its reference.
#pragma once

#include "ir/action.h"
#include "ir/factor.h"
#include "ir/sharding.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "plait/dtype.h"

namespace mlir {
class PatternRewriter;
}

namespace plait::ir {
class Builder;
double neededFlops(mlir::Operation* primitive);
}  // namespace plait::ir

// The order of the generated parts counts.
// clang-format off
#include "ir/dialect.h.inc"
#include "ir/enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/attributes.h.inc"
#include "ir/interfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/ops.h.inc"
// clang-format on

namespace plait::ir {

inline TensorType typeOf(mlir::Value value) { return llvm::cast<TensorType>(value.getType()); }
inline llvm::ArrayRef<Extent> shapeOf(mlir::Value value) { return typeOf(value).getShape(); }
inline const Sharding& shardingOf(mlir::Value value) { return typeOf(value).getSharding(); }

/// The op's own placement, or else the one that its entry gives to all ops; null if there is neither.
PlacementAttr findPlacement(mlir::Operation* op);
/// Throws InternalError if there is none.
PlacementAttr placementOf(mlir::Operation* op);
inline PlacementAttr placementOf(mlir::Value value) { return placementOf(value.getDefiningOp()); }
void setPlacement(mlir::Operation* op, PlacementAttr placement);

/// The number in an optional attribute.
inline double numberOr(mlir::FloatAttr attribute, double absent) {
  return attribute ? attribute.getValueAsDouble() : absent;
}

/// Without its extents of 1.
Shape squeezed(llvm::ArrayRef<Extent> shape);

/// Whether the op names memory or a condition, and so stands outside all fragments.
bool isPreamble(mlir::Operation* op);

/// Its fragments and transfers, as its actions count them.
std::vector<mlir::Operation*> unitsOf(EntryOp entry);

/// Whether the op only names elements of its operand: a reshape, transpose, slice or split.
bool isView(mlir::Operation* op);

}  // namespace plait::ir
