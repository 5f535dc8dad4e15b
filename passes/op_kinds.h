// Kinds of ops that several passes treat specially.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

inline bool isForward(mlir::Operation* op) { return ir::placementOf(op).getPhase() == ir::Phase::Forward; }
inline bool isBackward(ir::Phase phase) { return phase == ir::Phase::Backward || phase == ir::Phase::Weight; }

/// Whether the op is cheaper to do again, wherever its result is wanted, than to store or send: sources and broadcasts,
/// and what maps and views make of those alone. `known` holds the earlier such ops.
inline bool isFree(mlir::Operation* op, const llvm::DenseSet<mlir::Operation*>& known) {
  using namespace ir;
  if (llvm::isa<InputOp, ControlOp, ConstantOp, ExtentOp, IndexOp, BroadcastOp>(op)) return true;
  return (llvm::isa<MapOp>(op) || isView(op)) &&
         llvm::all_of(op->getOperands(), [&](mlir::Value operand) { return known.contains(operand.getDefiningOp()); });
}

inline llvm::DenseSet<mlir::Operation*> freeOps(ir::EntryOp entry) {
  llvm::DenseSet<mlir::Operation*> free;
  for (mlir::Operation& op : *entry.getBody()) {
    if (isFree(&op, free)) free.insert(&op);
  }
  return free;
}

inline bool isUpdate(mlir::Operation* op) { return ir::placementOf(op).getPhase() == ir::Phase::Update; }

/// The attribute by which an op that costs arithmetic, its recomputed copies and the ops of its gradient know each
/// other.
inline constexpr llvm::StringLiteral kShardingGroup = "sharding_group";

/// The attribute of a weight's gradient that has to run where it stands, because it hides a collective there.
inline constexpr llvm::StringLiteral kInOrder = "in_order";

/// The attributes of a `contract` that is to multiply in FP8: a linear layer, and either matmul of its gradient, whose
/// left operand is the gradient of the layer's result.
inline constexpr llvm::StringLiteral kFp8 = "fp8";
inline constexpr llvm::StringLiteral kFp8Gradient = "fp8_gradient";

/// Whether the model reads a bf16 copy of the state, which the optimizer then refreshes.
inline bool hasWorkingCopy(ir::StrategyOp strategy, ir::DeclareStateOp state) {
  return strategy.getPrecision() == ir::Precision::BF16 && state.getRole() == ir::StateRole::Parameter &&
         state.getType().getDtype() == DType::F32;
}

/// Whether the op joins states, which codegen stores side by side.
inline bool joinsStates(mlir::Operation* op) {
  auto concat = llvm::dyn_cast<ir::ConcatOp>(op);
  return concat && concat.getDim() == 0 &&
         llvm::all_of(op->getOperands(), [](mlir::Value piece) { return piece.getDefiningOp<ir::StateOp>(); });
}

inline bool onlyFeedsMatmuls(mlir::Operation* op) {
  return llvm::all_of(op->getUsers(), [](mlir::Operation* user) {
    return llvm::isa<ir::ContractOp, ir::GroupedMatmulOp, ir::CotangentOp>(user) ||
           (llvm::isa<ir::TransposeOp>(user) && onlyFeedsMatmuls(user));
  });
}

/// The state that the op only transposes or splits on its way into matmuls, as in `x @ weight.T`; else null.
inline mlir::Value viewedState(mlir::Operation* op) {
  using namespace ir;
  // The experts' biases are read as matrices of one column.
  const bool isBias = llvm::isa<ReshapeOp>(op) && llvm::any_of(op->getUsers(), llvm::IsaPred<GroupedMatmulOp>);
  if ((!isBias && !llvm::isa<TransposeOp, SplitOp>(op)) || !isForward(op) || !onlyFeedsMatmuls(op)) return {};
  const mlir::Value source = op->getOperand(0);
  return source.getDefiningOp<StateOp>() ? source : viewedState(source.getDefiningOp());
}

/// Whether the value is a state, or a mere arrangement of states.
inline bool isWeight(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  return llvm::isa<ir::StateOp>(op) || joinsStates(op) || viewedState(op);
}

}  // namespace plait::passes
