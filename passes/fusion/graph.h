// A fragment as fusion sees it: the ops that need a place in the order of instructions, and what each one reads.
#pragma once

#include <vector>

#include "ir/builder.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/IR/PatternMatch.h"

namespace plait::passes::fusion {

/// A set of an iteration domain's axes. An iteration domain has no extents of 1, and a tensor's other dimensions lie
/// along the set bits, in order.
using Axes = uint32_t;

constexpr Axes allAxes(size_t rank) { return (Axes{1} << rank) - 1; }

/// The axes of `outer` that `inner` picks by their count within it.
Axes pickAxes(Axes outer, Axes inner);

/// Where an operand of a fusible op lies if the op itself, or for a reduction its input, lies along `axes`.
Axes axesOf(mlir::OpOperand& operand, Axes axes);

/// It has one element; for a collective's token, each result has.
bool isScalar(mlir::Value value);

struct Edge {
  mlir::Value value;
  int32_t from = -1;   ///< The node that makes it, or -1 if it comes from outside the fragment.
  Axes axes = 0;       ///< In the reader's iteration domain.
  bool stored = true;  ///< The reader needs it in memory.
};

struct Node {
  enum class Kind : uint8_t {
    Map,
    RowReduction,  ///< Along `column`.
    ColumnSum,     ///< Over all axes but `column`.
    Total,
    View,
    Light,  ///< Not fusible, and free to move.
    Heavy,  ///< Keeps its order with the others of its kind.
  };
  mlir::Operation* op = nullptr;
  Kind kind = Kind::Map;
  ir::Shape domain;
  int32_t column = -1;
  llvm::SmallVector<Edge, 2> edges;
  /// It runs after this many heavy nodes. Only nodes of one fusion window are fused.
  int32_t window = 0;

  bool fusible() const { return kind <= Kind::Total; }
  /// The result is complete only when the kernel ends.
  bool terminal() const { return kind == Kind::ColumnSum || kind == Kind::Total; }
};

struct Graph {
  explicit Graph(mlir::Block& block);

  std::vector<Node> nodes;  ///< In the block's order.
  /// Ops so cheap that each kernel computes them for itself. Edges lead past them, and they are nodes only where
  /// something needs them in memory.
  llvm::DenseSet<mlir::Operation*> inlined;
};

/// Nodes that become one kernel, or one node that is not fusible.
struct Fusion {
  struct Member {
    int32_t node = 0;
    bool perRow = false;  ///< Its iteration domain is the fusion's without the column axis.
  };
  std::vector<Member> members;
  ir::Shape domain;
  int32_t column = -1;

  Axes rowAxes() const { return allAxes(domain.size()) & ~(column < 0 ? 0 : Axes{1} << column); }
  Axes axesOf(const Member& member) const { return member.perRow ? rowAxes() : allAxes(domain.size()); }
};

// The steps of the pass, in order.

/// Applies the rewrite patterns of prepare.cpp to all of the entry's fragments.
void prepare(ir::EntryOp entry);

/// Lets a sharded logsumexp subtract each member's own maximum, so that it reads its operand once.
mlir::LogicalResult shiftByLocalMaximum(ir::ReduceOp sum, mlir::PatternRewriter& rewriter);

/// Sums a bf16 tensor's squared deviations in the same pass as the tensor itself.
mlir::LogicalResult sumSquaresInOnePass(ir::ReduceOp sum, mlir::PatternRewriter& rewriter);

/// Turns the convolutions whose windows tile their image into matmuls.
void convolutionsToMatmuls(mlir::Block& block);

/// Builds before `op`, and tells the rewriter of what it makes.
inline ir::Builder builderAt(mlir::Operation* op, mlir::PatternRewriter& rewriter) {
  ir::Builder builder(op);
  builder.setListener(rewriter.getListener());
  return builder;
}

void assignWindows(Graph& graph);

/// In an order in which they can run.
std::vector<Fusion> formFusions(const Graph& graph);

/// Lets a kernel that waits for another's sums compute again what that one would store for it, if this moves less.
void rematerialize(Graph& graph, llvm::ArrayRef<Fusion> fusions);

/// Puts the block's ops in the fusions' order, with a `fused` op for each fusible one.
void rebuild(mlir::Block& block, const Graph& graph, llvm::ArrayRef<Fusion> fusions);

/// Tells the kernels over routed rows how many of those are in use.
void stopAtIdleRows(mlir::Block& block);

}  // namespace plait::passes::fusion
