// Collective matmuls: an all-gather and the matmuls that read it, or matmuls and the sum of their results, in chunks of
// the rows. Each chunk's traffic can then run beside another chunk's arithmetic.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

/// One change of sharding in a `local` entry. Where a sequence lies in several segments, `localize` has made an
/// all-gather or a reduce-scatter for each, and those are its chunks. Any other collective has one chunk so far.
class ChunkedCollective {
 public:
  /// `op` is any of the chunks.
  explicit ChunkedCollective(ir::CollectiveOp op);

  /// In the entry's order.
  llvm::ArrayRef<mlir::Operation*> chunks() const { return chunks_; }
  bool gathers() const { return kind_ == ir::CollectiveKind::AllGather; }
  /// The result of a gather, and else the terms that this device gives.
  mlir::Value whole() const { return whole_; }
  /// Those that read what is gathered, or that make the terms.
  llvm::SmallVector<mlir::Operation*> matmuls() const;
  /// Only an all-reduce can still have as many chunks as are `wanted`.
  int64_t chunkCount(int64_t wanted) const;

  /// Gives each of `count` chunks matmuls of its own. False, with nothing changed, if other ops need the whole tensor.
  bool chunkMatmuls(int64_t count) const;
  /// Makes one collective of the chunks, where they gain nothing.
  void merge() const;

 private:
  /// The matmuls that make the terms and the sums of their results, each after its operands.
  llvm::SmallVector<mlir::Operation*> makers() const;
  bool chunkReaders() const;
  bool chunkMakers() const;
  bool chunkAllReduce(int64_t count) const;

  ir::CollectiveKind kind_;
  llvm::SmallVector<mlir::Operation*> chunks_;
  mlir::Value whole_;
  mutable ir::ConcatOp join_;  ///< Of the results of several chunks.
};

/// Keeps a weight's gradient on the compute stream: on another it would run as soon as it can, and not beside the
/// collective that it stands behind.
void keepInOrder(mlir::Operation* op);

}  // namespace plait::passes
