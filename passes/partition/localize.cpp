#include "ir/builder.h"
#include "ir/routed_rows.h"
#include "passes/module_pass.h"
#include "passes/optimizer/orthogonalize.h"
#include "passes/partition/experts.h"
#include "passes/partition/query_ranges.h"
#include "passes/partition/reshard.h"
#include "plait/error.h"

namespace plait::passes {

#define GEN_PASS_DEF_LOCALIZEPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// The places where each state is stored, in the order in which they are met.
class Copies {
 public:
  explicit Copies(const Declarations& declarations) : declarations_(declarations) {
    for (DeclareStateOp state : declarations.states) {
      const int32_t home = declarations.placement(state.getOwnerAttr(), Phase::Forward).getGroup();
      indexOf(state.getNameAttr(), home, state.getType());
    }
  }

  int32_t indexOf(mlir::StringAttr name, int32_t group, TensorType type) {
    mlir::MLIRContext* context = name.getContext();
    const auto shard = ShardAttr::get(context, shardOf(type.getShape(), type.getSharding(), declarations_.mesh(group)));
    const auto copy = CopyAttr::get(context, group, type.getDtype(), shard);
    llvm::SmallVector<mlir::Attribute, 2>& known = copies_[name];
    if (!llvm::is_contained(known, copy)) known.push_back(copy);
    return static_cast<int32_t>(llvm::find(known, copy) - known.begin());
  }

  void record() {
    for (DeclareStateOp state : declarations_.states)
      state.setCopiesAttr(mlir::ArrayAttr::get(state.getContext(), copies_[state.getNameAttr()]));
  }

 private:
  const Declarations& declarations_;
  llvm::DenseMap<mlir::StringAttr, llvm::SmallVector<mlir::Attribute, 2>> copies_;
};

class Localizer {
 public:
  Localizer(const Declarations& declarations, Copies& copies, EntryOp entry)
      : declarations_(declarations), copies_(copies), capacities_(declarations, entry) {}

  void run(EntryOp entry) {
    const auto ops = llvm::to_vector(llvm::make_pointer_range(*entry.getBody()));
    // Values are replaced only at the end, so that each operand still leads to its sharded type and its placement.
    for (Operation* op : ops) {
      if (auto reshard = llvm::dyn_cast<ReshardOp>(op)) {
        const Value input = reshard.getInput();
        whole_[reshard] = reshard.getType();
        if (routingOf(input)) keepOwnRows(reshard);
        stand_[reshard] = lowerReshard(declarations_, reshard, standIn(input), capacities_.ownRows(whole_[input]),
                                       placementOf(input));
      } else if (auto matrices = llvm::dyn_cast<OrthogonalizeOp>(op)) {
        const auto parts = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return standIn(operand); });
        for (auto [result, part] :
             llvm::zip(op->getResults(), lowerOrthogonalize(matrices, declarations_.meshOf(op), parts))) {
          whole_[result] = typeOf(result);
          stand_[result] = part;
        }
      } else {
        localize(op);
      }
    }
    for (Operation* op : ops)
      if (!isReplaced(op))
        for (mlir::OpOperand& use : op->getOpOperands()) use.set(standIn(use.get()));
    for (Operation* op : llvm::reverse(ops))
      if (isReplaced(op)) op->erase();
    for (const auto& [op, ranges] : queryRanges_) splitByQueryRanges(op, ranges);
  }

 private:
  static bool isReplaced(Operation* op) { return llvm::isa<ReshardOp, OrthogonalizeOp>(op); }

  Value standIn(Value value) const { return stand_.contains(value) ? stand_.at(value) : value; }

  /// Makes a reshard of routed rows one of each device's own rows, of which only the features change.
  void keepOwnRows(ReshardOp op) {
    const Sharding &from = whole_[op.getInput()].getSharding(), &to = op.getType().getSharding();
    const auto movesRows = [&](const MeshAxis& axis) { return from[axis].splits(0) != to[axis].splits(0); };
    if (llvm::any_of(declarations_.meshOf(op).axes(), movesRows) ||
        placementOf(op.getInput()).getGroup() != placementOf(op.getResult()).getGroup())
      throw InternalError("routed rows would move between devices");
    setPlacement(op, placementOf(op.getResult()).withRepeated(to[kMicrobatchAxis].isSplit()));
    op.getResult().setType(capacities_.ownRows(op.getType()));
  }

  const Shard& shardFor(TensorType type, int32_t group) {
    type = capacities_.ownRows(type);
    auto [found, fresh] = shards_.try_emplace({type, group});
    if (fresh) found->second = shardOf(type.getShape(), type.getSharding(), declarations_.mesh(group));
    return found->second;
  }

  void localize(Operation* op) {
    const int32_t group = placementOf(op).getGroup();
    llvm::SmallVector<Shard> operands;
    llvm::SmallVector<Shard> results;
    bool repeated = false;
    for (Value operand : op->getOperands()) {
      operands.push_back(shardFor(whole_[operand], group));
      repeated = repeated || !whole_[operand].getSharding()[kMicrobatchAxis].isReplicated();
    }
    for (Value result : op->getResults()) {
      const TensorType type = whole_[result] = typeOf(result);
      results.push_back(shardFor(type, group));
      repeated = repeated || !type.getSharding()[kMicrobatchAxis].isReplicated();
      result.setType(type.withSharding({}).withShape(results.back().shape()));
    }
    setPlacement(op, placementOf(op).withRepeated(repeated));
    if (needsQueryPositions(op) && operands[0].shape()[1] != whole_[op->getOperand(0)].dim(1))
      queryRanges_.emplace_back(op, operands[0].dims[1]);

    if (auto input = llvm::dyn_cast<InputOp>(op)) {
      input.setShardAttr(ShardAttr::get(op->getContext(), results[0]));
    } else if (auto output = llvm::dyn_cast<OutputOp>(op)) {
      output.setShardAttr(ShardAttr::get(op->getContext(), operands[0]));
      output.setWholeAttr(mlir::TypeAttr::get(whole_[output.getValue()]));
    } else if (auto state = llvm::dyn_cast<StateOp>(op)) {
      state.setCopy(copies_.indexOf(state.getNameAttr(), group, whole_[state]));
    } else if (auto assign = llvm::dyn_cast<AssignOp>(op)) {
      assign.setCopy(copies_.indexOf(assign.getNameAttr(), group, whole_[assign.getValue()]));
    } else if (auto shardable = llvm::dyn_cast<Shardable>(op)) {
      Builder b(op);
      b.setInsertionPointAfter(op);
      if (const Value located = shardable.locate(b, operands, results)) stand_[op->getResult(0)] = located;
    }
  }

  const Declarations& declarations_;
  Copies& copies_;
  Capacities capacities_;
  llvm::DenseMap<Value, TensorType> whole_;
  llvm::DenseMap<Value, Value> stand_;
  llvm::DenseMap<std::pair<TensorType, int32_t>, Shard> shards_;
  std::vector<std::pair<Operation*, std::vector<Range>>> queryRanges_;  ///< Of attention that has only some queries.
};

class LocalizePass : public ModulePass<impl::LocalizePassBase<LocalizePass>, Form::Sharded, Form::Local> {
  void rewrite(Declarations& declarations) override {
    Copies copies(declarations);
    for (EntryOp entry : declarations.entries) Localizer(declarations, copies, entry).run(entry);
    copies.record();
  }
};

}  // namespace

}  // namespace plait::passes
