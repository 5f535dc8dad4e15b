// Which dimensions count the positions of a sequence, and how context shards cut them.
#pragma once

#include "passes/partition/cut.h"

namespace plait::passes {

class Sequences {
 public:
  /// Looks at a `placed` entry. Positions are the queries and keys of attention, the middle dimension of a linear
  /// layer's [batch, positions, features], and every dimension that a factor ties to one of those.
  explicit Sequences(ir::EntryOp entry);

  bool countsPositions(mlir::Operation* op, const ir::Factor& factor) const;

  /// The cut of a factor that counts positions. It depends only on the length, so that neighbouring ops agree. Under
  /// causal attention late positions cost more, so the second half is mirrored: who has the first part has the last.
  Cut cut(mlir::Operation* op, const ir::Factor& factor) const;

 private:
  llvm::DenseSet<std::pair<mlir::Value, int32_t>> positions_;
  bool causal_ = false;
};

}  // namespace plait::passes
