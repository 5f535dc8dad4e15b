// Rebuilds each entry op by op, in order. choose.cpp picks an op's layouts; this file brings its operands there.
#include "ir/builder.h"
#include "ir/declarations.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"
#include "passes/op_kinds.h"
#include "passes/partition/choose.h"
#include "passes/partition/fallbacks.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// The states whose layout is fixed. Their first user decides, and later entries follow.
using Decided = llvm::DenseSet<mlir::StringAttr>;

class Partitioner {
 public:
  Partitioner(const Declarations& declarations, Decided& decided, EntryOp entry)
      : declarations_(declarations), decided_(decided), entry_(entry), b_(entry.getContext()) {}

  void run() {
    mlir::Block* old = entry_.getBody();
    b_.createBlock(&entry_.getRegion());
    for (Operation& op : *old) {
      if (isDeferred(&op)) {
        deferred_.insert(&op);
      } else if (!llvm::isa<StateOp>(op)) {
        b_.location = op.getLoc();
        b_.site = siteOf(&op);
        rebuild(&op);
      }
    }
    old->dropAllDefinedValueUses();
    old->erase();
  }

 private:
  DeclareStateOp declarationOf(Operation* op) const {
    auto state = llvm::dyn_cast<StateOp>(op);
    return state ? declarations_.stateByName.lookup(state.getNameAttr()) : nullptr;
  }

  bool isUndecided(Value value) const {
    DeclareStateOp state = declarationOf(value.getDefiningOp());
    return state && !decided_.contains(state.getNameAttr());
  }

  /// Whether the op is built only when a user asks for it: in that user's group, in the layout that it wants.
  bool isDeferred(Operation* op) const {
    if (DeclareStateOp state = declarationOf(op)) return state.getRole() == StateRole::Constant;
    if (auto cotangent = llvm::dyn_cast<CotangentOp>(op))
      return cotangent.getTerms().size() == 1 && deferred_.contains(cotangent.getTerms()[0].getDefiningOp());
    if (joinsStates(op)) return llvm::all_of(op->getOperands(), [&](Value piece) { return isUndecided(piece); });
    return isFree(op, deferred_);
  }

  int32_t group() const { return b_.site.getGroup(); }
  Mesh mesh() const { return declarations_.mesh(group()); }

  /// What remains of a value's layout when it is sent to the current group.
  Layout arriving(Value value) const {
    Layout layout = layoutOf(value);
    if (siteOf(value).getGroup() == group()) return layout;
    const Mesh source = declarations_.mesh(siteOf(value).getGroup());
    if (source[Axis::Shard] != mesh()[Axis::Shard]) layout[Axis::Shard] = {};
    if (mesh()[Axis::Replica] == 1) layout[Axis::Replica] = {};
    return layout;
  }

  Supply supplyOf(Value value) {
    Operation* op = value.getDefiningOp();
    if (deferred_.contains(op)) return {.open = joinsStates(op) && isUndecided(op->getOperand(0))};
    if (isUndecided(value)) return {.open = true};
    Supply supply{.weight = llvm::isa<StateOp>(op) || joinsStates(op)};
    for (Value version : versionsOf(value, {})) supply.layouts.push_back(arriving(version));
    // A parameter that comes from a group with other shards is cut anew.
    supply.open = supply.weight && declarations_.mesh(siteOf(op).getGroup())[Axis::Shard] != mesh()[Axis::Shard];
    return supply;
  }

  /// The layout of the gradient of `primal`, if `primal` has one of its own.
  std::optional<Layout> cotangentLayout(Value primal) {
    if (deferred_.contains(primal.getDefiningOp())) return std::nullopt;
    return arriving(versionsOf(primal, {}).front()).resolved();
  }

  std::optional<Layout> wishFor(Value result) {
    for (mlir::OpOperand& use : result.getUses())
      if (auto cotangent = llvm::dyn_cast<CotangentOp>(use.getOwner()); cotangent && use.getOperandNumber() > 0)
        return cotangentLayout(cotangent.getPrimal());
    return std::nullopt;
  }

  void rebuild(Operation* op) {
    if (auto cotangent = llvm::dyn_cast<CotangentOp>(op)) return rebuildCotangent(cotangent);
    if (auto output = llvm::dyn_cast<OutputOp>(op); output && output.getRole() != OutputRole::Gradient)
      return build(op, {{ownLayout(output.getValue())}, {}});
    if (llvm::isa<OutputOp, AssignOp>(op)) {
      DeclareStateOp state = declarations_.stateByName.lookup(op->getAttrOfType<mlir::StringAttr>("name"));
      b_.site = declarations_.site(state.getOwnerAttr(), b_.site.getPhase());
      return build(op, {{decide(state, {})}, {}});
    }
    Situation situation{.op = op, .mesh = mesh(), .sequenceParallel = declarations_.strategy.getSequenceParallel()};
    for (Value operand : op->getOperands()) situation.operands.push_back(supplyOf(operand));
    for (Value result : op->getResults()) situation.wishes.push_back(wishFor(result));
    if (LayerOp layer = declarations_.layerByPath.lookup(b_.site.getLayer())) situation.split = layer.getSplit();
    build(op, chooseLayouts(situation));
  }

  /// The nearest layout without partial results that `value` can have in the current group.
  Layout ownLayout(Value value) {
    return deferred_.contains(value.getDefiningOp()) ? sampleLayout(shapeOf(value), mesh())
                                                     : arriving(versionsOf(value, {}).front()).resolved();
  }

  /// Terms that lie alike are added first, so that partial sums travel once.
  void rebuildCotangent(CotangentOp op) {
    const std::optional<Layout> own = cotangentLayout(op.getPrimal());
    const Layout layout = own ? *own : ownLayout(op.getTerms()[0]);
    llvm::MapVector<std::pair<int32_t, mlir::Type>, Value> classes;
    for (Value term : op.getTerms()) {
      const Value made =
          deferred_.contains(term.getDefiningOp()) ? makeTerm(op, term, layout) : versionsOf(term, {}).front();
      Value& sum = classes[{siteOf(made).getGroup(), made.getType()}];
      sum = sum ? add(sum, made, siteOf(made)) : made;
    }
    Value total;
    for (auto& [key, sum] : classes) total = total ? add(total, reshard(sum, layout), b_.site) : reshard(sum, layout);
    versions_[op.getResult()].push_back(total);
  }

  /// A term that could be made anywhere joins another of its layer. They may nearly cancel, as probabilities and
  /// one-hot labels do, and that must happen before their sum is rounded for a transfer.
  Value makeTerm(CotangentOp op, Value term, const Layout& layout) {
    for (Value other : op.getTerms()) {
      if (deferred_.contains(other.getDefiningOp()) || siteOf(other).getLayer() != siteOf(term).getLayer()) continue;
      const Value made = versionsOf(other, {}).front();
      if (siteOf(made).getGroup() == group() || layoutOf(made) != layoutOf(made).resolved()) continue;
      const llvm::SaveAndRestore elsewhere(b_.site, siteOf(made));
      return fetch(term, layoutOf(made));
    }
    return fetch(term, layout);
  }

  Value add(Value a, Value b, SiteAttr place) {
    auto sum = b_.make<MapOp>(a.getType(), Fn::Add, mlir::ValueRange{a, b});
    setSite(sum, b_.site.withPlace(place.getStage(), place.getGroup()));
    return sum;
  }

  void build(Operation* op, const OpLayouts& layouts) {
    mlir::SmallVector<Value> operands;
    for (auto [operand, layout] : llvm::zip(op->getOperands(), layouts.operands))
      operands.push_back(fetch(operand, layout));
    Operation* copy = b_.clone(*op);
    copy->setOperands(operands);
    setSite(copy, b_.site);
    for (auto [from, to, layout] : llvm::zip(op->getResults(), copy->getResults(), layouts.results)) {
      to.setType(typeOf(to).withLayout(layout));
      versions_[from].push_back(to);
    }
  }

  Layout decide(DeclareStateOp state, const Placement& shards) {
    auto type = state.getType();
    if (decided_.insert(state.getNameAttr()).second)
      state.setTypeAttr(mlir::TypeAttr::get(type = type.withLayout(Layout().with(Axis::Shard, shards))));
    return type.getLayout();
  }

  /// The new values that stand for `value`. A state is read when it is first asked for, with `shards` if it is open.
  llvm::ArrayRef<Value> versionsOf(Value value, const Placement& shards) {
    Operation* op = value.getDefiningOp();
    if (DeclareStateOp state = declarationOf(op); state && !versions_.contains(value)) {
      const bool sameShards = declarations_.mesh(siteOf(op).getGroup())[Axis::Shard] == mesh()[Axis::Shard];
      Value read = b_.clone(*op)->getResult(0);
      read.setType(typeOf(read).withLayout(decide(state, sameShards ? shards : Placement())));
      versions_[value].push_back(read);
    }
    return versions_[value];
  }

  /// `value` in the current group, laid out as `layout`.
  Value fetch(Value value, const Layout& layout) {
    if (auto known = versions_.find(value); known != versions_.end())
      for (Value version : known->second)
        if (siteOf(version).getGroup() == group() && layoutOf(version) == layout) return version;
    const Value source = deferred_.contains(value.getDefiningOp())
                             ? buildDeferred(llvm::cast<mlir::OpResult>(value), layout)
                             : nearest(versionsOf(value, layout[Axis::Shard]), layout);
    const Value made = reshard(source, layout);
    if (made != source) versions_[value].push_back(made);
    return made;
  }

  Value buildDeferred(mlir::OpResult value, const Layout& layout) {
    Operation* op = value.getOwner();
    if (auto cotangent = llvm::dyn_cast<CotangentOp>(op)) return fetch(cotangent.getTerms()[0], layout);
    build(op, llvm::isa<InputOp>(op) ? OpLayouts{{}, {layout}}
                                     : layoutsGiving(op, mesh(), value.getResultNumber(), layout));
    return versions_[value].back();
  }

  Value nearest(llvm::ArrayRef<Value> versions, const Layout& layout) const {
    auto distance = [&](Value version) {
      double times = siteOf(version).getGroup() == group() ? 0 : 1.5;
      for (Axis axis : kAxes) times += trafficBetween(layoutOf(version)[axis], layout[axis], mesh()[axis]);
      return times;
    };
    return *llvm::min_element(versions, [&](Value a, Value b) { return distance(a) < distance(b); });
  }

  Value reshard(Value value, const Layout& layout) {
    if (siteOf(value).getGroup() == group() && layoutOf(value) == layout) return value;
    auto op = b_.make<ReshardOp>(typeOf(value).withLayout(layout), value);
    // A gradient sets out as soon as it exists, so that it travels beside the work that does not need it.
    if (siteOf(value).getPhase() == Phase::Weight ||
        (isBackward(siteOf(value).getPhase()) && layoutOf(value)[Axis::Shard].isPartial()))
      op->moveAfter(value.getDefiningOp());
    return op;
  }

  const Declarations& declarations_;
  Decided& decided_;
  EntryOp entry_;
  Builder b_;
  llvm::DenseSet<Operation*> deferred_;
  llvm::DenseMap<Value, llvm::SmallVector<Value, 2>> versions_;
};

}  // namespace

void partition(mlir::ModuleOp module) {
  const Declarations declarations(module);
  Decided decided;
  for (const bool training : {true, false})
    for (EntryOp entry : declarations.entries)
      if (entry.getLearningRate().has_value() == training) Partitioner(declarations, decided, entry).run();
  simplify(module);
  warnOfFallbacks(declarations);
}

}  // namespace plait::passes
