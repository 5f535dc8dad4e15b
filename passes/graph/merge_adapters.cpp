// LoRA adds a thin matmul to each linear layer. Such a matmul takes as long as it does to write its result, while the
// layer's own has the memory's time to spare. So the thin one should write first, and the layer's add to that.
#include "ir/builder.h"
#include "passes/module_pass.h"

namespace plait::passes {

#define GEN_PASS_DEF_MERGEADAPTERSPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// The only op that reads `value`, if that is `fn` with `value` first and keeps its type.
MapOp soleMap(Value value, Fn fn) {
  auto map = value.hasOneUse() ? llvm::dyn_cast<MapOp>(*value.user_begin()) : nullptr;
  return map && map.getFn() == fn && map.getOperand(0) == value && map.getType() == value.getType() ? map : nullptr;
}

bool runTogether(Operation* a, Operation* b) {
  const PlacementAttr one = placementOf(a);
  const PlacementAttr other = placementOf(b);
  return one.getPhase() == other.getPhase() && one.getStage() == other.getStage() &&
         one.getGroup() == other.getGroup() && one.getRepeated() == other.getRepeated();
}

/// The constant by which all of `maps` multiply, if they do.
ConstantOp commonScale(llvm::ArrayRef<MapOp> maps, Operation* beside) {
  ConstantOp common;
  for (MapOp map : maps) {
    const bool scales = map && map.getFn() == Fn::Mul && map.getOperand(0).getType() == map.getType();
    auto scale = scales && runTogether(map, beside) ? map.getOperand(1).getDefiningOp<ConstantOp>() : nullptr;
    if (!scale || (common && scale.getValueAttr() != common.getValueAttr())) return {};
    common = scale;
  }
  return common;
}

Value scaled(Builder& b, Value value, ConstantOp scale) {
  return b.make<MapOp>(value.getType(), Fn::Mul,
                       mlir::ValueRange{value, b.constant(scale.getValue().convertToDouble())});
}

/// Removes maps that were done to all of a tensor instead, and so now change nothing.
void bypass(llvm::ArrayRef<MapOp> maps) {
  for (MapOp map : maps) {
    Operation* scale = map.getOperand(1).getDefiningOp<ConstantOp>();
    map.getResult().replaceAllUsesWith(map.getOperand(0));
    map.erase();
    if (scale && scale->use_empty()) scale->erase();
  }
}

/// The adapters of sibling layers are scaled by one kernel.
void scaleBeforeSplit(SplitOp split) {
  const auto maps = llvm::map_to_vector(split.getPieces(), [](Value piece) { return soleMap(piece, Fn::Mul); });
  const ConstantOp scale = split.getInput().getDefiningOp<ContractOp>() ? commonScale(maps, split) : nullptr;
  if (!scale) return;
  Builder b(split);
  split.setOperand(scaled(b, split.getInput(), scale));
  bypass(maps);
}

/// And so are their gradients.
void scaleAfterConcat(ConcatOp concat) {
  const auto maps = llvm::map_to_vector(concat.getPieces(), [](Value piece) {
    auto map = piece.hasOneUse() ? piece.getDefiningOp<MapOp>() : nullptr;
    return map && map.getOperand(0).getDefiningOp<ContractOp>() ? map : nullptr;
  });
  const ConstantOp scale = commonScale(maps, concat);
  if (!scale) return;
  Builder b(concat);
  b.setInsertionPointAfter(concat);
  const Value whole = scaled(b, concat, scale);
  concat.getResult().replaceAllUsesExcept(whole, whole.getDefiningOp());
  bypass(maps);
}

/// The matmul that `sum` adds to a part of the result of `base`, if it has a fraction of the arithmetic.
ContractOp adapterOf(MapOp sum, ContractOp base) {
  constexpr double kMaxShare = 0.25;
  auto term = sum ? sum.getOperand(1).getDefiningOp<ContractOp>() : nullptr;
  const bool fits = term && term->hasOneUse() && term.getType() == sum.getType() && runTogether(term, base) &&
                    runTogether(sum, base) && neededFlops(term) <= kMaxShare * neededFlops(base);
  return fits ? term : nullptr;
}

/// Moves the `adapters`, and what they need, in front of `base`. False if they need its result, or stand far off.
bool moveInFront(llvm::ArrayRef<Value> adapters, ContractOp base) {
  constexpr size_t kMaxDistance = 256;
  llvm::DenseSet<Operation*> needed;
  for (Value adapter : adapters) needed.insert(adapter.getDefiningOp());
  llvm::SmallVector<Operation*> between;
  size_t found = 0;
  for (Operation* op = base->getNextNode(); op && found < needed.size() && between.size() < kMaxDistance;
       op = op->getNextNode()) {
    between.push_back(op);
    found += needed.contains(op) ? 1 : 0;
  }
  if (found < needed.size()) return false;
  for (Operation* op : llvm::reverse(between))
    if (needed.contains(op))
      for (Value operand : op->getOperands()) needed.insert(operand.getDefiningOp());
  if (needed.contains(base)) return false;
  for (Operation* op : between)
    if (needed.contains(op)) op->moveBefore(base);
  return true;
}

/// `fuse` then lets the later of the two matmuls add to the earlier one's result.
void addToAdapters(ContractOp base) {
  if (ContractOp adapter = adapterOf(soleMap(base, Fn::Add), base)) {
    moveInFront(adapter.getResult(), base);
    return;
  }
  auto split = base->hasOneUse() ? llvm::dyn_cast<SplitOp>(*base->user_begin()) : nullptr;
  if (!split) return;
  const auto sums = llvm::map_to_vector(split.getPieces(), [](Value piece) { return soleMap(piece, Fn::Add); });
  if (!llvm::all_of(sums, [&](MapOp sum) { return adapterOf(sum, base); })) return;
  const auto adapters = llvm::map_to_vector(sums, [](MapOp sum) -> Value { return sum.getOperand(1); });
  if (!moveInFront(adapters, base)) return;
  Builder b(base);
  const Value all = b.concat(adapters, static_cast<int32_t>(split.getDim()));
  b.setInsertionPointAfter(base);
  split.setOperand(b.make<MapOp>(base.getType(), Fn::Add, mlir::ValueRange{base.getResult(), all}));
  bypass(sums);
}

class MergeAdaptersPass : public ModulePass<impl::MergeAdaptersPassBase<MergeAdaptersPass>, Form::Local> {
  void rewrite(Declarations& declarations) override {
    for (EntryOp entry : declarations.entries) {
      llvm::for_each(llvm::to_vector(entry.getOps<SplitOp>()), scaleBeforeSplit);
      llvm::for_each(llvm::to_vector(entry.getOps<ConcatOp>()), scaleAfterConcat);
      llvm::for_each(llvm::to_vector(entry.getOps<ContractOp>()), addToAdapters);
    }
  }
};

}  // namespace

}  // namespace plait::passes
