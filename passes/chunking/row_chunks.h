// Runs ops that treat each row on its own over one chunk of the rows after another.
#pragma once

#include "ir/builder.h"
#include "llvm/ADT/MapVector.h"

namespace plait::passes {

/// A set of ops of a `local` entry. A tensor *has the rows* if its leading dimensions multiply to their number, and a
/// chunk of it has one dimension in place of those. So `[batch, positions, n]` and its flattened form have equal
/// chunks.
class RowChunks {
 public:
  explicit RowChunks(ir::Extent rows) : rows_(std::move(rows)) {}

  /// Adds an op that comes after all those added so far, unless a row of its result needs other rows. It may also sum
  /// over all rows.
  bool add(mlir::Operation* op);
  bool contains(mlir::Operation* op) const { return ops_.contains(op); }
  /// Whether an added op makes the value row by row.
  bool isChunked(mlir::Value value) const { return ops_.lookup(value.getDefiningOp()) == Result::Rows; }
  mlir::Operation* lastOp() const { return ops_.back().first; }

  /// Replaces the ops by `count` chunks of them, which stand where the last one does. Whatever else reads their results
  /// must come after that. With a `phase`, all new ops have it.
  void replace(int64_t count, std::optional<ir::Phase> phase = std::nullopt) &&;

 private:
  enum class Result : uint8_t { None, Rows, SumOverRows };
  class Writer;

  /// The fewest leading dimensions that make up the rows; 0 if the value does not have them.
  int32_t rowRank(mlir::Value value) const;
  /// The letters that stand for the rows; empty if there are none.
  llvm::StringRef rowLabels(ir::ContractOp op) const;
  Result resultOf(mlir::Operation* op) const;

  ir::Extent rows_;
  llvm::MapVector<mlir::Operation*, Result> ops_;
};

/// `sum` plus `term`, or `term` if `sum` is null. Both have one type.
mlir::Value addTerm(ir::Builder& b, mlir::Value sum, mlir::Value term);

/// Erases the op if nothing reads it, and then likewise the ops that it reads.
void eraseIfUnused(mlir::Operation* op);

}  // namespace plait::passes
