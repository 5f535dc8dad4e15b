#include "passes/partition/experts.h"

#include "ir/routed_rows.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

bool cutsFeatures(const MeshAxis& axis) { return axis.role == AxisRole::Tensor && !axis.expert; }
bool cutsTokens(const MeshAxis& axis) { return axis.role != AxisRole::Tensor && !axis.expert; }

/// `sharding`, and on the axes on which `other` is not replicated, `held` or else what `other` has.
Sharding joined(Sharding sharding, const Sharding& other, const std::optional<AxisSharding>& held = {}) {
  for (const auto& [axis, own] : other.axes()) sharding.set(axis, held.value_or(own));
  return sharding;
}

/// `combine` is linear, so shards sum tokens instead of the k times as many rows.
OpShardings keepFeatures(const Situation& situation, CombineOp op) {
  OpShardings shardings{{{}, {}}, {{}}};
  if (situation.operands[0].shardings.empty()) return shardings;
  for (const MeshAxis& axis : situation.mesh.axes()) {
    AxisSharding held = situation.operands[0].shardings.front()[axis];
    if (!cutsFeatures(axis) || (held.kind != AxisSharding::Kind::Sum && (!held.isSplit() || op.getPerPick()))) continue;
    shardings.operands[0].set(axis, held);
    if (held.isSplit()) held.dim = op.getType().rank() - 1;
    shardings.results[0].set(axis, held);
  }
  return shardings;
}

}  // namespace

ExpertShardings::Routing ExpertShardings::route(const Situation& situation, SortByExpertOp sort) {
  Routing routing{.tokens = chooseShardings(situation, cutsTokens).operands[0]};
  for (const MeshAxis& axis : situation.mesh.axes())
    if (axis.expert && axis.size > 1)
      routing.experts.set(axis, AxisSharding::split(0, {{shapeOf(sort.getOffsets())[0]}}));
  // Each device has some of the rows, though which ones depends on the data.
  routing.rows = joined({}, joined(routing.tokens, routing.experts), AxisSharding::split(0, {{sort.getCapacity()}}));
  routing.positions = joined(routing.tokens, routing.experts, AxisSharding{AxisSharding::Kind::Max});
  routing.offsets = joined(routing.experts, routing.tokens, AxisSharding{AxisSharding::Kind::Sum});
  return routing;
}

OpShardings ExpertShardings::choose(const Situation& situation) {
  Operation* op = situation.op;
  const std::string& name = routingOf(op)->name;
  auto sort = llvm::dyn_cast<SortByExpertOp>(op);
  if (sort && !routings_.contains(name)) routings_[name] = route(situation, sort);
  const Routing& routing = routings_.at(name);
  if (sort) return {{routing.tokens}, {routing.positions, routing.offsets}};
  if (llvm::isa<DispatchOp>(op)) return {{routing.tokens, routing.positions}, {routing.rows}};

  auto combine = llvm::dyn_cast<CombineOp>(op);
  OpShardings shardings = combine ? keepFeatures(situation, combine) : chooseShardings(situation, cutsFeatures);
  const auto cutRows = [&](mlir::ValueRange values, std::vector<Sharding>& own) {
    for (auto [value, sharding] : llvm::zip(values, own))
      if (routingOf(value)) sharding = joined(sharding, routing.rows);
  };
  cutRows(op->getOperands(), shardings.operands);
  cutRows(op->getResults(), shardings.results);
  if (combine) {
    shardings.operands[1] = routing.positions;
    shardings.results[0] =
        joined(joined(shardings.results[0], routing.tokens), routing.experts, AxisSharding{AxisSharding::Kind::Sum});
  }
  if (llvm::isa<GroupedMatmulOp, GroupedWeightGradOp>(op)) shardings.operands[2] = routing.offsets;
  if (llvm::isa<GroupedMatmulOp>(op)) shardings.operands[1] = joined(shardings.operands[1], routing.experts);
  // The gradient of an expert's matrix is, like its offset, a sum over tokens.
  if (llvm::isa<GroupedWeightGradOp>(op)) shardings.results[0] = joined(shardings.results[0], routing.offsets);
  return shardings;
}

Sharding ExpertShardings::ofRows(Value rows) const { return routings_.at(routingOf(rows)->name).rows; }

Capacities::Capacities(const Declarations& declarations, EntryOp entry) {
  llvm::StringMap<Extent> idleRows;
  for (SortByExpertOp sort : entry.getOps<SortByExpertOp>()) {
    const auto shard = [&](Value value) {
      return shardOf(shapeOf(value), shardingOf(value), declarations.meshOf(sort));
    };
    const Shape picks = shard(sort.getPicks()).shape();
    const Extent tokens = product(llvm::ArrayRef(picks).drop_back()), experts = shapeOf(sort.getOffsets())[0];
    const auto [first, own] = Range(shard(sort.getOffsets()).dims[0][0]);
    const Extent rows = tokens * (sort.getDistinct() ? min(picks.back(), own) : picks.back() * min(own, 1));
    const std::string name = routingOf(sort.getOperation())->name;
    capacities_[name] = Extent::routed(name, rows);
    const auto evenRowsBefore = [&](const Extent& expert) { return floorDiv(product(picks) * expert, experts); };
    if (own != experts) idleRows[name] = rows - (evenRowsBefore(first + own) - evenRowsBefore(first));
    sort.setCapacity(capacities_[name]);
  }
  if (idleRows.empty()) return;
  for (Operation& op : *entry.getBody()) {
    if (!llvm::isa<DispatchOp, CombineOp, GroupedMatmulOp, GroupedWeightGradOp>(op)) continue;
    if (const auto idle = idleRows.find(routingOf(&op)->name); idle != idleRows.end())
      op.setAttr(kIdleRows, ExtentAttr::get(op.getContext(), idle->second));
  }
}

TensorType Capacities::ownRows(TensorType type) const {
  const Atom* routing = routingOf(type.getShape());
  if (!routing) return type;
  Shape shape = type.getShape();
  shape[0] = capacities_.at(routing->name);
  Sharding features;
  for (const auto& [axis, held] : type.getSharding().axes())
    if (!held.splits(0)) features.set(axis, held);
  return TensorType::get(type.getContext(), shape, type.getDtype(), features);
}

std::vector<bool> layersAmongExperts(const Declarations& declarations) {
  llvm::StringMap<size_t> positions;
  for (LayerOp layer : declarations.layers) positions.try_emplace(layer.getPath(), positions.size());
  std::vector<bool> among(declarations.layers.size());
  for (EntryOp entry : declarations.entries) {
    for (Operation& op : *entry.getBody()) {
      const Atom* routing = routingOf(&op);
      if (!routing) continue;
      // A routing has the name of the layer that dispatches.
      const size_t own = positions.lookup(placementOf(&op).getLayer());
      for (size_t layer = positions.lookup(routing->name) + 1; layer <= own; ++layer) among[layer] = true;
    }
  }
  return among;
}

}  // namespace plait::passes
