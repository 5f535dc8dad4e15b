// Rebuilds each entry op by op, in order. choose.cpp picks an op's shardings; this file brings its operands there.
#include "ir/builder.h"
#include "ir/routed_rows.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"
#include "passes/partition/choose.h"
#include "passes/partition/experts.h"

namespace plait::passes {

#define GEN_PASS_DEF_PARTITIONPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// The states whose sharding is fixed. Their first user decides, and later entries follow.
using Decided = llvm::DenseSet<mlir::StringAttr>;

class Partitioner {
 public:
  Partitioner(const Declarations& declarations, Decided& decided, EntryOp entry)
      : declarations_(declarations), decided_(decided), entry_(entry), outlook_(entry), b_(entry.getContext()) {
    if (llvm::any_of(declarations.mesh(0).axes(), std::mem_fn(&MeshAxis::context))) sequences_.emplace(entry);
  }

  void run() {
    mlir::Block* old = entry_.getBody();
    b_.createBlock(&entry_.getRegion());
    for (Operation& op : *old) {
      if (isBackward(placementOf(&op).getPhase())) forgetGatheredSequences();
      if (isDeferred(&op)) {
        deferred_.insert(&op);
      } else if (!llvm::isa<StateOp>(op)) {
        b_.location = op.getLoc();
        b_.placement = placementOf(&op);
        rebuild(&op);
      }
    }
    old->dropAllDefinedValueUses();
    old->erase();
  }

 private:
  /// Whether `made` is the whole of a sequence of which `source` has a part on each tensor or context shard, or has the
  /// tokens of all expert shards.
  bool gathersSequence(Value source, Value made) const {
    if (placementOf(source).getGroup() != group()) return false;
    const auto gathersTokens = [&](const MeshAxis& axis) {
      return axis.expert && axis.role == AxisRole::Data && shardingOf(source)[axis].isSplit() &&
             shardingOf(made)[axis].isReplicated();
    };
    if (llvm::any_of(mesh().axes(), gathersTokens)) return true;
    if (typeOf(source).rank() < 3) return false;
    const bool sequenceParallel = declarations_.strategy.getSequenceParallel();
    return llvm::any_of(mesh().axes(), [&](const MeshAxis& axis) {
      return (axis.context || (sequenceParallel && axis.role == AxisRole::Tensor)) &&
             shardingOf(source)[axis].splits(1) && shardingOf(made)[axis].isReplicated();
    });
  }

  /// The backward pass gathers them again, so that only each shard's own part is kept until then.
  void forgetGatheredSequences() {
    for (const auto& [value, gathered] : std::exchange(gatheredSequences_, {})) llvm::erase(versions_[value], gathered);
  }

  /// Lets a gather for a weight's gradient run beside the matmul for the input's, which comes just before.
  static void startEarly(Operation* gather) {
    const mlir::StringAttr layer = placementOf(gather).getLayer();
    Operation* source = gather->getOperand(0).getDefiningOp();
    for (Operation* op = gather->getPrevNode(); op && op != source && !isForward(op); op = op->getPrevNode()) {
      if (!llvm::isa<Arithmetic>(op)) continue;
      if (placementOf(op).getLayer() == layer) gather->moveBefore(op);
      return;
    }
  }

  DeclareStateOp declarationOf(Operation* op) const {
    auto state = llvm::dyn_cast<StateOp>(op);
    return state ? declarations_.stateByName.lookup(state.getNameAttr()) : nullptr;
  }

  bool isUndecided(Value value) const {
    DeclareStateOp state = declarationOf(value.getDefiningOp());
    return state && !decided_.contains(state.getNameAttr());
  }

  /// Whether the op is built only when a user asks for it: in that user's group, in the sharding that it wants.
  bool isDeferred(Operation* op) const {
    if (DeclareStateOp state = declarationOf(op)) return state.getRole() == StateRole::Constant;
    if (auto cotangent = llvm::dyn_cast<CotangentOp>(op))
      return cotangent.getTerms().size() == 1 && deferred_.contains(cotangent.getTerms()[0].getDefiningOp());
    if (joinsStates(op)) return llvm::all_of(op->getOperands(), [&](Value piece) { return isUndecided(piece); });
    return isFree(op, deferred_) || viewsUndecided(op);
  }

  bool viewsParameter(Operation* op) const {
    const Value state = viewedState(op);
    return state && !deferred_.contains(state.getDefiningOp());
  }

  /// Such an op waits for the matmul that reads it, which then shards the parameter as a linear layer would.
  bool viewsUndecided(Operation* op) const { return viewsParameter(op) && isUndecided(viewedState(op)); }

  int32_t group() const { return b_.placement.getGroup(); }
  const Mesh& mesh() const { return declarations_.mesh(group()); }
  /// Whether the group of `op` has the same shards as the current one.
  bool hasSameShards(Operation* op) const { return declarations_.meshOf(op).agrees(mesh(), AxisRole::Tensor); }

  /// What remains of a value's sharding when it is sent to the current group.
  Sharding arriving(Value value) const {
    Sharding sharding = shardingOf(value);
    if (placementOf(value).getGroup() == group()) return sharding;
    for (const MeshAxis& axis : mesh().deviceAxes())
      if (axis.size == 1 || (axis.role == AxisRole::Tensor && !hasSameShards(value.getDefiningOp())))
        sharding.set(axis, {});
    return sharding;
  }

  Supply supplyOf(Value value) {
    Operation* op = value.getDefiningOp();
    if (viewsUndecided(op)) return {.open = true};
    if (viewsParameter(op) && deferred_.erase(op)) rebuild(op);
    if (deferred_.contains(op)) return {.open = joinsStates(op) && isUndecided(op->getOperand(0))};
    if (isUndecided(value)) return {.open = true};
    Supply supply{.weight = isWeight(value)};
    for (Value version : versionsOf(value, {})) supply.shardings.push_back(arriving(version));
    // A parameter that comes from a group with other shards is cut anew.
    supply.open = supply.weight && !hasSameShards(op);
    return supply;
  }

  /// The sharding of the gradient of `primal`, if `primal` has one of its own.
  std::optional<Sharding> cotangentSharding(Value primal) {
    if (deferred_.contains(primal.getDefiningOp())) return std::nullopt;
    return arriving(versionsOf(primal, {}).front()).resolved();
  }

  std::optional<Sharding> hintFor(Value result) {
    for (mlir::OpOperand& use : result.getUses())
      if (auto cotangent = llvm::dyn_cast<CotangentOp>(use.getOwner()); cotangent && use.getOperandNumber() > 0)
        return cotangentSharding(cotangent.getPrimal());
    return std::nullopt;
  }

  void rebuild(Operation* op) {
    if (auto cotangent = llvm::dyn_cast<CotangentOp>(op)) return rebuildCotangent(cotangent);
    if (auto output = llvm::dyn_cast<OutputOp>(op); output && output.getRole() != OutputRole::Gradient)
      return build(op, {{ownSharding(output.getValue())}, {}});
    if (llvm::isa<OutputOp, AssignOp>(op)) {
      DeclareStateOp state = declarations_.stateByName.lookup(op->getAttrOfType<mlir::StringAttr>("name"));
      // Each group counts its own updates.
      if (!isUpdate(op)) b_.placement = declarations_.placement(state.getOwnerAttr(), b_.placement.getPhase());
      return build(op, {{decide(state, {})}, {}});
    }
    if (llvm::isa<SumSquaresOp, OrthogonalizeOp, MultiTensorOp>(op)) return build(op, listShardings(op));
    const mlir::Attribute shardingGroup = op->getDiscardableAttr(kShardingGroup);
    Situation situation{.op = op,
                        .mesh = mesh(),
                        .outlook = outlook_,
                        .sequences = sequences_ ? &*sequences_ : nullptr,
                        .mirrored = groupCuts_.lookup(shardingGroup),
                        .strategy = declarations_.strategy,
                        .sequenceParallel = declarations_.strategy.getSequenceParallel(),
                        .precision = declarations_.strategy.getPrecision()};
    for (Value operand : op->getOperands()) situation.operands.push_back(supplyOf(operand));
    for (Value result : op->getResults()) situation.hints.push_back(hintFor(result));
    if (LayerOp layer = declarations_.layerByPath.lookup(b_.placement.getLayer())) situation.split = layer.getSplit();
    const OpShardings chosen = routingOf(op) ? experts_.choose(situation) : chooseShardings(situation);
    if (shardingGroup) groupCuts_.try_emplace(shardingGroup, chosen.cuts);
    const llvm::SaveAndRestore dealing(dealsExperts_, llvm::isa<GroupedMatmulOp>(op) && situation.operands[1].open);
    build(op, chosen);
  }

  /// Ops over lists of tensors take each as it lies, and all tensors of a tuple alike.
  OpShardings listShardings(Operation* op) {
    OpShardings shardings;
    if (auto list = llvm::dyn_cast<MultiTensorOp>(op)) {
      const size_t width = list.getBody()->getNumArguments() - list.getScalars();
      for (size_t part = 0; part < list.getParts(); ++part) {
        const mlir::ValueRange tuple = list.getInputs().slice(part * width, width);
        const auto leader = llvm::find_if(
            tuple, [&](Value value) { return !deferred_.contains(value.getDefiningOp()) && !isUndecided(value); });
        const Sharding sharding = leader == tuple.end() ? Sharding() : ownSharding(*leader);
        shardings.operands.insert(shardings.operands.end(), width, sharding);
        shardings.results.insert(shardings.results.end(), list.getNumResults() / list.getParts(), sharding);
      }
    } else {
      for (Value tensor : op->getOperands()) shardings.operands.push_back(ownSharding(tensor));
      if (llvm::isa<OrthogonalizeOp>(op)) shardings.results = shardings.operands;
    }
    shardings.operands.resize(op->getNumOperands());
    shardings.results.resize(op->getNumResults());
    return shardings;
  }

  /// The nearest sharding without partial results that `value` can have in the current group.
  Sharding ownSharding(Value value) {
    if (!deferred_.contains(value.getDefiningOp())) return arriving(versionsOf(value, {}).front()).resolved();
    return routingOf(value) ? experts_.ofRows(value) : sampleSharding(shapeOf(value), mesh());
  }

  /// Terms that lie alike are added first, so that partial sums travel once.
  void rebuildCotangent(CotangentOp op) {
    const std::optional<Sharding> own = cotangentSharding(op.getPrimal());
    const Sharding sharding = own ? *own : ownSharding(op.getTerms()[0]);
    llvm::MapVector<std::pair<int32_t, mlir::Type>, Value> classes;
    for (Value term : op.getTerms()) {
      const Value made =
          deferred_.contains(term.getDefiningOp()) ? makeTerm(op, term, sharding) : versionsOf(term, {}).front();
      Value& sum = classes[{placementOf(made).getGroup(), made.getType()}];
      sum = sum ? add(sum, made, placementOf(made)) : made;
    }
    // The `combine` that follows leaves fewer elements to sum over shards.
    if (classes.size() == 1 && op.getPrimal().getDefiningOp<DispatchOp>())
      return versions_[op.getResult()].push_back(classes.front().second);
    Value total;
    for (auto& [key, sum] : classes)
      total = total ? add(total, reshard(sum, sharding), b_.placement) : reshard(sum, sharding);
    versions_[op.getResult()].push_back(total);
  }

  /// A term that could be made anywhere joins another of its layer. They may nearly cancel, as probabilities and
  /// one-hot labels do, and that must happen before their sum is rounded for a transfer.
  Value makeTerm(CotangentOp op, Value term, const Sharding& sharding) {
    for (Value other : op.getTerms()) {
      if (deferred_.contains(other.getDefiningOp()) || placementOf(other).getLayer() != placementOf(term).getLayer())
        continue;
      const Value made = versionsOf(other, {}).front();
      if (placementOf(made).getGroup() == group() || shardingOf(made) != shardingOf(made).resolved()) continue;
      const llvm::SaveAndRestore elsewhere(b_.placement, placementOf(made));
      return fetch(term, shardingOf(made));
    }
    return fetch(term, sharding);
  }

  Value add(Value a, Value b, PlacementAttr place) {
    auto sum = b_.make<MapOp>(a.getType(), Fn::Add, mlir::ValueRange{a, b});
    setPlacement(sum, b_.placement.withPlace(place.getStage(), place.getGroup()));
    return sum;
  }

  void build(Operation* op, const OpShardings& shardings) {
    mlir::SmallVector<Value> operands;
    for (auto [operand, sharding] : llvm::zip(op->getOperands(), shardings.operands))
      operands.push_back(fetch(operand, sharding));
    Operation* copy = b_.clone(*op);
    copy->setOperands(operands);
    copy->removeDiscardableAttr(kShardingGroup);
    setPlacement(copy, b_.placement);
    for (auto [from, to, sharding] : llvm::zip(op->getResults(), copy->getResults(), shardings.results)) {
      to.setType(typeOf(to).withSharding(sharding));
      versions_[from].push_back(to);
    }
  }

  Sharding decide(DeclareStateOp state, const Sharding& sharding) {
    auto type = state.getType();
    if (!decided_.insert(state.getNameAttr()).second) return type.getSharding();
    // Replicas hold the same parameters, unless those are experts. An optimizer's state lies as its parameter does.
    Sharding kept = sharding.only(mesh(), AxisRole::Tensor);
    const Mesh& home = declarations_.mesh(declarations_.placement(state.getOwnerAttr(), Phase::Forward).getGroup());
    if (dealsExperts_ || state.getRole() == StateRole::Optimizer) {
      for (const MeshAxis& axis : home.axes())
        if (axis.expert && axis.size > 1) kept.set(axis, sharding[axis]);
    }
    state.setTypeAttr(mlir::TypeAttr::get(type.withSharding(kept)));
    return kept;
  }

  /// The new values that stand for `value`. A state is read when it is first asked for. If its sharding is still open,
  /// it gets the tensor axes of `wanted`.
  llvm::ArrayRef<Value> versionsOf(Value value, const Sharding& wanted) {
    Operation* op = value.getDefiningOp();
    if (DeclareStateOp state = declarationOf(op); state && !versions_.contains(value)) {
      Value read = b_.clone(*op)->getResult(0);
      read.setType(typeOf(read).withSharding(decide(state, hasSameShards(op) ? wanted : Sharding())));
      versions_[value].push_back(read);
    }
    return versions_[value];
  }

  /// `value` in the current group, sharded as `sharding`.
  Value fetch(Value value, const Sharding& sharding) {
    if (auto known = versions_.find(value); known != versions_.end())
      for (Value version : known->second)
        if (placementOf(version).getGroup() == group() && shardingOf(version) == sharding) return version;
    const Value source = deferred_.contains(value.getDefiningOp())
                             ? buildDeferred(llvm::cast<mlir::OpResult>(value), sharding)
                             : nearest(versionsOf(value, sharding), sharding);
    const Value made = reshard(source, sharding);
    if (made == source) return made;
    versions_[value].push_back(made);
    if (gathersSequence(source, made)) {
      if (b_.placement.getPhase() == Phase::Forward) gatheredSequences_.emplace_back(value, made);
      if (b_.placement.getPhase() == Phase::Weight) startEarly(made.getDefiningOp());
    }
    return made;
  }

  Value buildDeferred(mlir::OpResult value, const Sharding& sharding) {
    Operation* op = value.getOwner();
    if (auto cotangent = llvm::dyn_cast<CotangentOp>(op)) return fetch(cotangent.getTerms()[0], sharding);
    build(op, llvm::isa<InputOp>(op) ? OpShardings{{}, {sharding}}
                                     : shardingsGiving(op, mesh(), value.getResultNumber(), sharding));
    // The joined states have their sharding now, so another would cost traffic.
    if (joinsStates(op) || viewsParameter(op)) deferred_.erase(op);
    return versions_[value].back();
  }

  Value nearest(llvm::ArrayRef<Value> versions, const Sharding& sharding) const {
    auto distance = [&](Value version) {
      double times = placementOf(version).getGroup() == group() ? 0 : 1.5;
      for (const MeshAxis& axis : mesh().axes())
        times += trafficBetween(shardingOf(version)[axis], sharding[axis], axis);
      return times;
    };
    return *llvm::min_element(versions, [&](Value a, Value b) { return distance(a) < distance(b); });
  }

  Value reshard(Value value, const Sharding& sharding) {
    if (placementOf(value).getGroup() == group() && shardingOf(value) == sharding) return value;
    auto op = b_.make<ReshardOp>(typeOf(value).withSharding(sharding), value);
    // A gradient sets out as soon as it exists, so that it travels beside the work that does not need it.
    const auto sumsShards = [&](const MeshAxis& axis) {
      return (axis.context || axis.role == AxisRole::Tensor) && shardingOf(value)[axis].isPartial();
    };
    if (placementOf(value).getPhase() == Phase::Weight ||
        (isBackward(placementOf(value).getPhase()) && llvm::any_of(mesh().axes(), sumsShards)))
      op->moveAfter(value.getDefiningOp());
    return op;
  }

  const Declarations& declarations_;
  Decided& decided_;
  EntryOp entry_;
  Outlook outlook_;
  std::optional<Sequences> sequences_;
  ExpertShardings experts_;
  bool dealsExperts_ = false;  ///< The op that is being built decides how its experts lie.
  Builder b_;
  llvm::DenseMap<mlir::Attribute, NamedCuts> groupCuts_;  ///< Of the first op of each sharding group.
  llvm::DenseSet<Operation*> deferred_;
  llvm::DenseMap<Value, llvm::SmallVector<Value, 2>> versions_;
  std::vector<std::pair<Value, Value>>
      gatheredSequences_;  ///< Of the forward pass: an old value, and that version of it.
};

class PartitionPass : public ModulePass<impl::PartitionPassBase<PartitionPass>, Form::Placed, Form::Sharded> {
  void rewrite(Declarations& declarations) override {
    Decided decided;
    for (const bool training : {true, false})
      for (EntryOp entry : declarations.entries)
        if (entry.getLearningRate().has_value() == training) Partitioner(declarations, decided, entry).run();
  }
};

}  // namespace

}  // namespace plait::passes
