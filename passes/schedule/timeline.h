// When each op of an entry runs, relative to the micro-batches and to the transfers between groups.
#pragma once

#include "ir/declarations.h"

namespace plait::passes {

struct Moment {
  /// Odd waves run for each micro-batch, and even ones once, between those loops.
  int32_t wave = 0;
  /// The order within a wave: forward through the stages, backward, weight gradients, update. Transfers are odd.
  int32_t rank = 0;
  /// The phase that the rank stands for. It is `Weight` only for those products and their sums that are put off.
  ir::Phase phase = ir::Phase::Forward;
};

struct Timeline {
  /// The ops that have a moment, in the order of their moments.
  std::vector<std::pair<mlir::Operation*, Moment>> ops;
  /// The ops that cost nothing and have none: each fragment that needs one gets a copy.
  llvm::DenseSet<mlir::Operation*> floating;
};

/// Whether the op names memory or a condition, and so stands outside all fragments.
inline bool isPreamble(mlir::Operation* op) {
  return llvm::isa<ir::InputOp, ir::StateOp, ir::ControlOp, ir::RequireOp, ir::LimitOp>(op);
}

/// Gives each op its moment. It changes the IR in one way: it sets `last_chunk` on the collectives that can join the
/// last micro-batch's backward pass.
Timeline planTimeline(const ir::Declarations& declarations, ir::EntryOp entry);

}  // namespace plait::passes
