// When and how an entry reads each value, through views and from fragment to fragment.
#pragma once

#include "codegen/lower/states.h"

namespace plait::codegen {

/// Orders the ops of an entry as they run for the last micro-batch.
using Time = int64_t;
constexpr Time kNever = -1;
constexpr Time kForever = std::numeric_limits<Time>::max();

class Uses {
 public:
  Uses(ir::EntryOp entry, const States& states);

  Time timeOf(mlir::Operation* op) const { return times_.at(op); }
  Time lastRead(mlir::Value value) const { return reads_.lookup(value).last; }
  Time lastRead(const CopyName& copy) const { return stateReads_.lookup_or(copy, kNever); }
  /// What runs before the fragment for the last micro-batch does so for all, so that `lastRead` can be trusted there.
  bool isSteady(mlir::Operation* fragment) const { return !unsteady_.contains(fragment); }
  /// Some reader would need a copy if its rows were padded.
  bool needsDense(mlir::Value value) const { return reads_.lookup(value).dense; }
  /// Some reader comes after the forward pass.
  bool isSaved(mlir::Value value) const { return reads_.lookup(value).saved; }
  /// It has one use, and no other value names its elements.
  bool isExclusive(mlir::Value value) const;
  /// It names elements of a state as they were when the call began.
  bool showsState(mlir::Value value) const;
  /// Its results name elements of its operands.
  bool aliases(mlir::Operation* op) const { return ir::isView(op) || states_.joins.contains(op); }

 private:
  struct Reads {
    Time last = kNever;
    bool dense = false;
    bool saved = false;
  };

  void findUnsteady(llvm::ArrayRef<mlir::Operation*> units, llvm::ArrayRef<ir::Action> actions);
  void note(mlir::Value value, Reads reads);
  void visit(mlir::Operation* op);

  const States& states_;
  llvm::DenseMap<mlir::Operation*, Time> times_;
  llvm::DenseSet<mlir::Operation*> unsteady_;
  llvm::DenseMap<mlir::Value, Reads> reads_;
  llvm::DenseMap<CopyName, Time> stateReads_;
};

}  // namespace plait::codegen
