// Tells the user where a strategy does less than it seems to.
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"
#include "support/text.h"

namespace plait::passes {

#define GEN_PASS_DEF_WARNOFFALLBACKSPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;

/// The first op of each layer for which `applies` holds.
using Layers = llvm::MapVector<mlir::StringAttr, Operation*>;

Layers layersWhere(const Declarations& declarations, llvm::function_ref<bool(Operation*)> applies) {
  Layers layers;
  for (EntryOp entry : declarations.entries)
    for (Operation& op : *entry.getBody())
      if (applies(&op)) layers.try_emplace(placementOf(&op).getLayer(), &op);
  return layers;
}

void warn(const Layers& layers, const std::string& what) {
  if (layers.empty()) return;
  const std::string others = layers.size() == 1 ? "" : " (like " + std::to_string(layers.size() - 1) + " more)";
  mlir::emitWarning(layers.front().second->getLoc())
      << "layer " << quote(layers.front().first.getValue()) << others << " " << what;
}

/// How many members of the axes of `role` do the same arithmetic for the op.
int64_t repeats(const Declarations& declarations, Operation* op, AxisRole role) {
  int64_t members = 1;
  if (!llvm::isa<Arithmetic>(op)) return members;
  for (const MeshAxis& axis : declarations.meshOf(op).axes())
    if (axis.role == role && shardingOf(op->getResult(0))[axis].isReplicated()) members *= axis.size;
  return members;
}

/// What `layers` repeat over the axes of `role`, in the entry where that weighs most: ", which adds 20% to …".
std::string describeExcess(const Declarations& declarations, const Layers& layers, AxisRole role) {
  double worst = 0;
  for (EntryOp entry : declarations.entries) {
    double needed = 0;
    double repeated = 0;
    for (Arithmetic op : entry.getOps<Arithmetic>()) {
      needed += op.flops();
      if (layers.contains(placementOf(op).getLayer()))
        repeated += op.flops() * static_cast<double>(repeats(declarations, op, role) - 1);
    }
    if (repeated > 0) worst = std::max(worst, 100 * repeated / needed);
  }
  return ", which adds " + (worst < 1 ? "under 1" : llvm::formatv("{0:F0}", worst).str()) + "% to the arithmetic";
}

void warnOfRepeats(const Declarations& declarations, AxisRole role, const std::string& what,
                   const std::string& member) {
  const Layers forward =
      layersWhere(declarations, [&](Operation* op) { return isForward(op) && repeats(declarations, op, role) > 1; });
  const Layers backward = layersWhere(declarations, [&](Operation* op) {
    return repeats(declarations, op, role) > 1 && !forward.contains(placementOf(op).getLayer());
  });
  if (!forward.empty())
    warn(forward, what + ", so every " + member + " computes all of it" + describeExcess(declarations, forward, role));
  if (!backward.empty())
    warn(backward, "repeats its backward pass on every " + member + describeExcess(declarations, backward, role));
}

void warnOfGatheredRows(const Declarations& declarations, AxisRole role, const std::string& what) {
  const auto gathers = [&](Operation* op) {
    if (!llvm::isa<ReshardOp>(op) || !isForward(op)) return false;
    // Expert shards are meant to gather their tokens.
    const bool dispatches = llvm::all_of(op->getUsers(), llvm::IsaPred<SortByExpertOp, DispatchOp>);
    if (dispatches && role == AxisRole::Data) return false;
    const TensorType from = typeOf(op->getOperand(0));
    return llvm::any_of(declarations.meshOf(op).axes(), [&](const MeshAxis& axis) {
      const AxisSharding& held = from.getSharding()[axis];
      return axis.role == role && !axis.context && axis.size > 1 && held.isSplit() &&
             from.dim(held.dim).dependsOnBatch() && shardingOf(op->getResult(0))[axis].isReplicated();
    });
  };
  warn(layersWhere(declarations, gathers), what);
}

class WarnOfFallbacksPass : public ModulePass<impl::WarnOfFallbacksPassBase<WarnOfFallbacksPass>, Form::Sharded> {
  void rewrite(Declarations& declarations) override {
    warnOfRepeats(declarations, AxisRole::Tensor, "is not sharded", "shard");
    warnOfRepeats(declarations, AxisRole::Data, "has no samples to share out", "replica");
    warnOfGatheredRows(declarations, AxisRole::Data, "mixes rows, so every replica gathers all of them");
    warnOfGatheredRows(declarations, AxisRole::Microbatch,
                       "mixes rows, so it waits for all micro-batches, whose activations are kept");
    markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace plait::passes
