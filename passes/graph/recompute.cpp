// Trades arithmetic for memory.
#include "ir/builder.h"
#include "llvm/ADT/SetVector.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"
#include "support/pattern.h"

namespace plait::passes {

#define GEN_PASS_DEF_RECOMPUTEPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// For each layer that is recomputed, the name of the scope whose inputs are kept.
using Scopes = llvm::DenseMap<mlir::StringAttr, mlir::StringAttr>;

Scopes findScopes(const Declarations& declarations) {
  std::vector<Pattern> patterns;
  if (std::optional<mlir::ArrayAttr> texts = declarations.strategy.getRecompute())
    for (llvm::StringRef text : texts->getAsValueRange<mlir::StringAttr>()) patterns.emplace_back(text);
  const bool repeats = llvm::any_of(declarations.layers, [](LayerOp layer) { return layer.getInstance().has_value(); });
  Scopes scopes;
  for (LayerOp layer : declarations.layers) {
    llvm::SmallVector<mlir::StringAttr> around;
    if (layer.getScopes()) llvm::append_range(around, layer.getScopes()->getAsRange<mlir::StringAttr>());
    around.push_back(layer.getPathAttr());
    auto* match = llvm::find_if(around, [&](mlir::StringAttr path) { return anyCovers(patterns, path.getValue()); });
    if (match != around.end()) {
      scopes[layer.getPathAttr()] = *match;
    } else if (declarations.strategy.getRecomputeBlocks()) {
      scopes[layer.getPathAttr()] = repeats ? layer.getInstanceAttr() : mlir::StringAttr::get(layer.getContext());
    }
  }
  return scopes;
}

/// The operands whose elements a backward op reads: a cotangent's primal only lends its sharding.
llvm::MutableArrayRef<mlir::OpOperand> readsOf(Operation& op) {
  if (!isBackward(placementOf(&op).getPhase())) return {};
  return op.getOpOperands().drop_front(llvm::isa<CotangentOp>(op) ? 1 : 0);
}

/// Lets backward ops read copies of the forward ops that `again(op, reader)` accepts, made just before their first use.
/// With `beforeLayer`, those for a weight's gradient come before the input's, beside which they can then be gathered.
void copyOnDemand(EntryOp entry, llvm::function_ref<bool(Operation*, Operation*)> again, bool beforeLayer = false) {
  llvm::DenseMap<Operation*, Operation*> copies;
  for (Operation& reader : *entry.getBody()) {
    auto wanted = [&](Value value) {
      Operation* op = value.getDefiningOp();
      // A copy might round otherwise and pick other experts, which would give the kept rows another order.
      if (llvm::any_of(op->getUsers(), llvm::IsaPred<SortByExpertOp>)) return false;
      return isForward(op) && !llvm::isa<StateOp>(op) &&
             placementOf(op).getStage() == placementOf(&reader).getStage() && again(op, &reader);
    };
    auto redirect = [&](mlir::OpOperand& use) {
      auto result = llvm::cast<mlir::OpResult>(use.get());
      if (wanted(result)) use.set(copies[result.getOwner()]->getResult(result.getResultNumber()));
    };
    llvm::SmallVector<Operation*> missing;
    auto request = [&](Value value) {
      if (wanted(value) && copies.try_emplace(value.getDefiningOp()).second) missing.push_back(value.getDefiningOp());
    };
    for (mlir::OpOperand& use : readsOf(reader)) request(use.get());
    for (size_t next = 0; next < missing.size(); ++next) llvm::for_each(missing[next]->getOperands(), request);
    llvm::sort(missing, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
    Operation* position = &reader;
    if (const mlir::Attribute group = reader.getDiscardableAttr(kShardingGroup);
        beforeLayer && group && reader.getPrevNode()->getDiscardableAttr(kShardingGroup) == group)
      position = reader.getPrevNode();
    for (Operation* op : missing) {
      Operation* copy = copies[op] = mlir::OpBuilder(position).clone(*op);
      setPlacement(copy, placementOf(op).withPhase(Phase::Backward));
      llvm::for_each(copy->getOpOperands(), redirect);
    }
    llvm::for_each(readsOf(reader), redirect);
  }
}

bool showsState(Operation* op) {
  return llvm::isa<ReshapeOp>(op) ? showsState(op->getOperand(0).getDefiningOp()) : llvm::isa<StateOp>(op);
}

/// How a value follows from tensors that are kept.
struct Chain {
  int length = 0;
  llvm::SmallSetVector<Value, 2> tensors;  ///< Those of its own shape.
};

/// The elementwise results that only other elementwise work reads in the backward pass, and that follow from tensors
/// which are kept anyway: the gate of a gated unit, say. Their readers' kernels compute them on the fly.
///
/// Also a convolution's operand that follows from one such tensor, as after a batch norm and its activation. The kernel
/// for their gradient has that tensor at hand, so writing the operand again is all that it costs.
llvm::DenseSet<Operation*> findFused(EntryOp entry) {
  llvm::DenseSet<Value> kept;
  llvm::DenseSet<Value> stored;
  llvm::DenseSet<Value> convolved;
  for (Operation& op : *entry.getBody()) {
    for (mlir::OpOperand& use : readsOf(op)) {
      kept.insert(use.get());
      if (!llvm::isa<MapOp>(op)) (llvm::isa<ConvolutionWeightGradOp>(op) ? convolved : stored).insert(use.get());
    }
  }
  // A long chain would cost more arithmetic than the bytes that it saves.
  constexpr int kLongestChain = 10;
  const llvm::DenseSet<Operation*> free = freeOps(entry);
  llvm::DenseMap<Operation*, Chain> chains;
  for (Operation& op : *entry.getBody()) {
    if (free.contains(&op) || !isForward(&op) || !llvm::isa<MapOp>(op) || stored.contains(op.getResult(0))) continue;
    Chain chain{.length = 1};
    for (Value operand : op.getOperands()) {
      Operation* source = operand.getDefiningOp();
      const bool whole = shapeOf(operand) == shapeOf(op.getResult(0));
      if (const auto earlier = chains.find(source); earlier != chains.end()) {
        chain.length = std::max(chain.length, earlier->second.length + 1);
        if (whole) chain.tensors.insert_range(earlier->second.tensors);
      } else if (!free.contains(source) && !showsState(source)) {
        if (!kept.contains(operand)) chain.length = kLongestChain + 1;
        if (whole) chain.tensors.insert(operand);
      }
    }
    if (chain.length <= kLongestChain && (chain.tensors.size() == 1 || !convolved.contains(op.getResult(0))))
      chains[&op] = std::move(chain);
  }
  return {llvm::from_range, llvm::make_first_range(chains)};
}

/// The value whose memory a view names.
Value storageOf(Value value) {
  while (isView(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Finds the elementwise results that take more memory to keep than what they follow from does: a norm's, whose input
/// is kept anyway, but not a residual sum, for which a matmul's result of the same size would have to be.
class CheapOps {
 public:
  CheapOps(EntryOp entry, llvm::function_ref<bool(Operation*)> chosen) : free_(freeOps(entry)) {
    llvm::DenseSet<Value> read;
    for (Operation& op : *entry.getBody()) {
      if (isForward(&op) && llvm::isa<MapOp, ConcatOp, DispatchOp>(op) && !free_.contains(&op) && !joinsStates(&op) &&
          chosen(&op))
        candidates_.insert(&op);
      for (mlir::OpOperand& use : readsOf(op)) read.insert(storageOf(use.get()));
    }
    for (Value value : read)
      if (!candidates_.contains(value.getDefiningOp())) kept_.insert(value);
    for (Operation& op : *entry.getBody())
      if (candidates_.contains(&op) && read.contains(op.getResult(0)) && !remake(op.getResult(0)))
        kept_.insert(op.getResult(0));
  }

  bool contains(Operation* op) const { return remade_.contains(storageOf(op->getResult(0)).getDefiningOp()); }

 private:
  bool remake(Value value) {
    // A longer chain would be made all at once, and take the memory that it was to save.
    constexpr size_t kMaxOps = 64;
    llvm::SmallSetVector<Operation*, 16> ops;
    llvm::SmallDenseSet<Value> sources;
    int64_t bytes = 0;
    ops.insert(value.getDefiningOp());
    for (size_t next = 0; next < ops.size(); ++next) {
      if (ops.size() > kMaxOps) return false;
      for (Value operand : ops[next]->getOperands()) {
        const Value source = storageOf(operand);
        Operation* op = source.getDefiningOp();
        if (kept_.contains(source) || free_.contains(op) || isWeight(source)) continue;
        if (candidates_.contains(op) && placementOf(op).getStage() == placementOf(value).getStage()) {
          ops.insert(op);
        } else if (sources.insert(source).second) {
          bytes += typeOf(source).bytesAtBounds();
        }
      }
    }
    if (bytes >= typeOf(value).bytesAtBounds()) return false;
    remade_.insert_range(ops);
    kept_.insert_range(sources);
    return true;
  }

  llvm::DenseSet<Operation*> free_;
  llvm::DenseSet<Operation*> candidates_;
  llvm::DenseSet<Operation*> remade_;
  llvm::DenseSet<Value> kept_;
};

class RecomputePass : public ModulePass<impl::RecomputePassBase<RecomputePass>, Form::Placed> {
  void rewrite(Declarations& declarations) override {
    const Scopes scopes = findScopes(declarations);
    const bool allCheap = declarations.strategy.getRecomputeCheap();
    for (EntryOp entry : declarations.entries) {
      auto scopeOf = [&](Operation* op) { return scopes.lookup(placementOf(op).getLayer()); };
      if (!scopes.empty())
        copyOnDemand(entry,
                     [&](Operation* op, Operation* reader) { return scopeOf(op) && scopeOf(op) == scopeOf(reader); });
      const llvm::DenseSet<Operation*> fused = findFused(entry);
      copyOnDemand(entry, [&](Operation* op, Operation*) { return fused.contains(op); });
      if (scopes.empty() && !allCheap) continue;

      // A scope without arithmetic does not keep its result for the layers after it either.
      llvm::DenseSet<mlir::StringAttr> costly;
      for (Arithmetic op : entry.getOps<Arithmetic>())
        if (scopeOf(op)) costly.insert(scopeOf(op));
      const CheapOps cheap(entry,
                           [&](Operation* op) { return scopeOf(op) ? !costly.contains(scopeOf(op)) : allCheap; });
      copyOnDemand(entry, [&](Operation* op, Operation*) { return cheap.contains(op); }, /*beforeLayer=*/true);
    }
  }
};

}  // namespace

}  // namespace plait::passes
