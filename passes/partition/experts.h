// How the ops from a `sort_by_expert` to its `combine` are cut.
//
// A device sorts its own tokens, so routed rows cannot move between devices, and all these ops must be cut alike. The
// members of an *expert axis* each have some experts and all of the axis's tokens: these are gathered before
// `dispatch`, and the results of `combine` are partial sums. The other data axes and the micro-batches cut the tokens,
// and the other tensor axes cut the features as they do anywhere.
#pragma once

#include "ir/declarations.h"
#include "llvm/ADT/StringMap.h"
#include "passes/partition/choose.h"

namespace plait::passes {

class ExpertShardings {
 public:
  /// For an op that has a routing. The first op of each routing is its `sort_by_expert`.
  OpShardings choose(const Situation& situation);

  /// How routed rows lie whose features are whole.
  ir::Sharding ofRows(mlir::Value rows) const;

 private:
  struct Routing {
    ir::Sharding tokens;
    ir::Sharding experts;
    ir::Sharding rows;
    ir::Sharding positions;
    ir::Sharding offsets;
  };

  static Routing route(const Situation& situation, ir::SortByExpertOp sort);

  llvm::StringMap<Routing> routings_;
};

/// Gives routed rows their local extent: room for the worst routing of a device's tokens to its experts.
class Capacities {
 public:
  /// Looks at a `sharded` entry, and sets the capacities and idle rows of its ops.
  Capacities(const ir::Declarations& declarations, ir::EntryOp entry);

  /// For routed rows, a device's own rows, with the sharding of their features alone. Any other type as it is.
  ir::TensorType ownRows(ir::TensorType type) const;

 private:
  llvm::StringMap<ir::Extent> capacities_;
};

/// For each layer, whether routed rows are alive just before it, so that no stage can begin there.
std::vector<bool> layersAmongExperts(const ir::Declarations& declarations);

}  // namespace plait::passes
