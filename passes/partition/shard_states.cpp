// ZeRO as shardings: level 1 sums a gradient over micro-batches and then scatters it, level 2 scatters it first, and
// level 3 also stores parameters scattered. The update of a parameter runs on the range that its gradient has.
#include "ir/builder.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"

namespace plait::passes {

#define GEN_PASS_DEF_SHARDSTATESPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

class StateSharder {
 public:
  explicit StateSharder(const Declarations& declarations)
      : declarations_(declarations), level_(declarations.strategy.getZero()) {}

  void run() {
    for (DeclareStateOp state : declarations_.states) declareFlat(state);
    for (EntryOp entry : declarations_.entries) {
      for (Operation* op : llvm::to_vector(llvm::make_pointer_range(*entry.getBody()))) {
        llvm::TypeSwitch<Operation*>(op)
            .Case([&](StateOp state) { readFlat(state); })
            .Case([&](OutputOp output) { scatterGradient(output); })
            .Case([&](MultiTensorOp update) { updateFlat(update, update.getScalars()); })
            .Case([&](OrthogonalizeOp update) { updateFlat(update, /*scalars=*/1); })
            .Case([&](AssignOp assign) { assignAsStored(assign); });
      }
      for (ReshardOp op : llvm::make_early_inc_range(entry.getOps<ReshardOp>()))
        if (op->use_empty()) op.erase();
    }
  }

 private:
  const Mesh& meshOf(DeclareStateOp state) const {
    return declarations_.mesh(declarations_.placement(state.getOwnerAttr(), Phase::Forward).getGroup());
  }

  bool shardsOver(const MeshAxis& axis) const {
    const std::optional<mlir::ArrayAttr> named = declarations_.strategy.getZeroAxes();
    return axis.role == AxisRole::Data && axis.size > 1 &&
           (!named || llvm::is_contained(named->getAsValueRange<mlir::StringAttr>(), axis.name));
  }

  TensorType flat(TensorType type, const Mesh& mesh) const {
    Sharding sharding = type.getSharding();
    for (const MeshAxis& axis : mesh.axes())
      if (shardsOver(axis) && !sharding[axis].isSplit()) sharding.set(axis, {AxisSharding::Kind::Flat});
    return type.withSharding(sharding);
  }

  TensorType flat(Value value) const { return flat(typeOf(value), declarations_.meshOf(value.getDefiningOp())); }

  static Value reshard(Operation* user, Value value, TensorType type) {
    return Builder(user).makeOrFold<ReshardOp>(type, value);
  }

  void declareFlat(DeclareStateOp state) {
    if (!state.getType().isFloat()) return;
    // Beside a working copy, the master is only the optimizer's.
    const bool parameter = state.getRole() == StateRole::Parameter && (level_ == 3 || state.getWorking());
    if (parameter || state.getRole() == StateRole::Optimizer)
      state.setTypeAttr(mlir::TypeAttr::get(flat(state.getType(), meshOf(state))));
    if (level_ == 3 && state.getWorking())
      state.setWorkingAttr(mlir::TypeAttr::get(flat(llvm::cast<TensorType>(*state.getWorking()), meshOf(state))));
  }

  /// The type of the state's copy that has `dtype`.
  TensorType storedType(mlir::StringAttr name, DType dtype) const {
    DeclareStateOp state = declarations_.stateByName.lookup(name);
    return state.getType().getDtype() == dtype ? state.getType() : llvm::cast<TensorType>(*state.getWorking());
  }

  /// Gathers a scattered state anew for each layer and pass that uses it, and for each micro-batch.
  void readFlat(StateOp state) {
    if (declarations_.stateByName.lookup(state.getNameAttr()).getRole() == StateRole::Constant) return;
    const TensorType whole = state.getType();
    const TensorType stored = storedType(state.getNameAttr(), whole.getDtype());
    if (stored == whole) return;
    state.getResult().setType(stored);
    auto uses = llvm::to_vector(llvm::make_pointer_range(state->getUses()));
    llvm::sort(uses,
               [](mlir::OpOperand* a, mlir::OpOperand* b) { return a->getOwner()->isBeforeInBlock(b->getOwner()); });
    llvm::DenseMap<PlacementAttr, Value> gathered;
    for (mlir::OpOperand* use : uses) {
      Operation* user = use->getOwner();
      if (llvm::isa<ReshardOp>(user)) continue;
      Builder b(user);
      if (b.placement.getPhase() == Phase::Weight) b.placement = b.placement.withPhase(Phase::Backward);
      b.placement = b.placement.withRepeated(user->getNumResults() > 0 &&
                                             !shardingOf(user->getResult(0))[kMicrobatchAxis].isReplicated());
      Value& copy = gathered[b.placement];
      if (!copy) copy = b.make<ReshardOp>(whole, state);
      use->set(copy);
    }
  }

  /// Lets the output, the gradient norm and the update read a flat range.
  void scatterGradient(OutputOp output) {
    const Value whole = output.getValue();
    if (output.getRole() != OutputRole::Gradient || flat(whole) == whole.getType()) return;
    llvm::SmallVector<mlir::OpOperand*> others;
    for (mlir::OpOperand& use : whole.getUses())
      if (llvm::isa<SumSquaresOp, MultiTensorOp>(use.getOwner())) others.push_back(&use);
    for (mlir::OpOperand* use : others) use->drop();
    scatter(output.getValueMutable());
    for (mlir::OpOperand* use : others) use->set(output.getValue());
  }

  /// Makes `use` read a flat range of its gradient, by scattering the sums that lead to it.
  void scatter(mlir::OpOperand& use) {
    Value gradient = use.get();
    const TensorType target = flat(gradient);
    Operation* op = gradient.getDefiningOp();
    Builder b(op);
    auto sum = llvm::dyn_cast<MapOp>(op);
    if (gradient.hasOneUse() && sum && sum.getFn() == Fn::Add && llvm::all_equal(sum.getOperandTypes())) {
      for (mlir::OpOperand& term : op->getOpOperands()) scatter(term);
      gradient.setType(target);
    } else if (gradient.hasOneUse() && llvm::isa<ReshardOp>(op)) {
      scatterEarly(llvm::cast<ReshardOp>(op));
      gradient.setType(target);
    } else {
      use.set(Builder(use.getOwner()).make<ReshardOp>(target, gradient));
    }
  }

  /// Scatters the terms of a gradient before the sums that can wait, which then have only a range to add and to send:
  /// those over the replicas that ZeRO does not shard over and, from level 2 on, over micro-batches.
  void scatterEarly(ReshardOp sum) {
    const Value terms = sum.getInput();
    if (placementOf(terms).getGroup() != placementOf(sum.getResult()).getGroup()) return;
    const TensorType target = flat(sum.getResult());
    Sharding early = target.getSharding();
    for (const MeshAxis& axis : declarations_.meshOf(sum).axes()) {
      const bool waits =
          axis.role == AxisRole::Microbatch ? level_ >= 2 : axis.role == AxisRole::Data && !shardsOver(axis);
      if (waits && shardingOf(terms)[axis].isPartial()) early.set(axis, shardingOf(terms)[axis]);
    }
    if (early != target.getSharding()) sum.setOperand(Builder(sum).make<ReshardOp>(target.withSharding(early), terms));
  }

  void updateFlat(Operation* op, size_t scalars) {
    for (mlir::OpOperand& use : op->getOpOperands().drop_back(scalars))
      use.set(reshard(op, use.get(), flat(use.get())));
    for (Value result : op->getResults()) {
      const TensorType whole = typeOf(result);
      result.setType(flat(result));
      for (mlir::OpOperand* use : llvm::to_vector(llvm::make_pointer_range(result.getUses())))
        use->set(reshard(use->getOwner(), result, whole));
    }
  }

  void assignAsStored(AssignOp op) {
    const Value value = op.getValue();
    op.getValueMutable().set(reshard(op, value, storedType(op.getNameAttr(), typeOf(value).getDtype())));
  }

  const Declarations& declarations_;
  uint32_t level_;
};

class ShardStatesPass : public ModulePass<impl::ShardStatesPassBase<ShardStatesPass>, Form::Sharded> {
  void rewrite(Declarations& declarations) override {
    if (declarations.strategy.getZero() > 0) StateSharder(declarations).run();
  }
};

}  // namespace

}  // namespace plait::passes
