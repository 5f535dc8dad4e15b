// Chooses storage types. Kernels compute in f32 whatever they load and store, so only stored values are rounded.
#include "ir/builder.h"
#include "ir/primitive.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"

namespace plait::passes {

#define GEN_PASS_DEF_LOWERPRECISIONPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

bool isHalf(Value value) { return typeOf(value).getDtype() == DType::BF16; }

bool onlyMoves(Operation* op) { return isView(op) || llvm::isa<ReshardOp, BroadcastOp>(op); }

/// The values that the forward pass compares or makes integers of, at once or after elementwise work. Rounding one
/// would flip such a result, and whether a value is stored and so rounded depends on the kernels and the strategy.
llvm::DenseSet<Value> comparedValues(EntryOp entry) {
  llvm::DenseSet<Value> compared;
  for (Operation& op : llvm::reverse(*entry.getBody())) {
    const bool maps = llvm::isa<MapOp>(op) && isForward(&op);
    const bool passesOn = maps || onlyMoves(&op);
    // A pooling's values are as good whichever of two nearly equal elements it takes.
    auto pool = llvm::dyn_cast<MaxPoolOp>(op);
    if (pool && llvm::none_of(pool.getIndices().getUsers(), isForward)) continue;
    const bool computes = maps || (llvm::isa<Primitive>(op) && isForward(&op));
    const auto decides = [&](Value result) {
      return (passesOn && compared.contains(result)) || (computes && !typeOf(result).isFloat());
    };
    if (llvm::any_of(op.getResults(), decides)) compared.insert(op.operand_begin(), op.operand_end());
  }
  return compared;
}

/// The results of routers, by their layer and shape, which a recomputed copy has too. Rounding them would change
/// the experts that tokens pick. All that follows from them stays f32 by itself.
llvm::DenseSet<std::pair<mlir::StringAttr, mlir::Type>> routerLogits(EntryOp entry) {
  llvm::DenseSet<std::pair<mlir::StringAttr, mlir::Type>> logits;
  llvm::DenseSet<Operation*> deciding;
  for (Operation& op : llvm::reverse(*entry.getBody())) {
    if (!llvm::isa<SortByExpertOp>(op) && !deciding.contains(&op)) continue;
    if (llvm::isa<ContractOp>(op)) logits.insert({placementOf(&op).getLayer(), op.getResult(0).getType()});
    if (llvm::isa<Arithmetic, CombineOp>(op)) continue;
    for (Value operand : op.getOperands()) deciding.insert(operand.getDefiningOp());
  }
  return logits;
}

bool isStoredNarrow(DeclareStateOp state) {
  return state.getType().getDtype() != computeType(state.getType().getDtype());
}

/// Reads states in the dtypes in which they are stored, and widens them only for ops that cannot take those.
void readAsStored(const Declarations& declarations, EntryOp entry) {
  llvm::DenseSet<Value> narrow;
  const auto isNarrow = [&](Value value) { return narrow.contains(value); };
  const auto store = [&](Value value, DType dtype) {
    value.setType(typeOf(value).withDtype(dtype));
    // The model reads such a state as it would a working copy.
    if (dtype != DType::BF16 || declarations.strategy.getPrecision() != Precision::BF16) narrow.insert(value);
  };
  for (Operation& op : *entry.getBody()) {
    if (auto read = llvm::dyn_cast<StateOp>(op)) {
      DeclareStateOp state = declarations.stateByName.lookup(read.getNameAttr());
      if (isStoredNarrow(state)) store(read, state.getType().getDtype());
    }
    if (llvm::none_of(op.getOperands(), isNarrow) || llvm::isa<MapOp, ContractOp>(op)) continue;
    const auto dtypes = llvm::map_range(op.getOperands(), [](Value operand) { return typeOf(operand).getDtype(); });
    const bool partial =
        llvm::any_of(op.getResults(), [](Value x) { return shardingOf(x) != shardingOf(x).resolved(); });
    if ((isView(&op) || llvm::isa<ReshardOp, ConcatOp>(op)) && llvm::all_equal(dtypes) && !partial) {
      for (Value result : op.getResults()) store(result, *dtypes.begin());
      continue;
    }
    for (mlir::OpOperand& use : op.getOpOperands()) {
      const TensorType type = typeOf(use.get());
      if (!isNarrow(use.get()) || (llvm::isa<GatherRowsOp>(op) && type.isFloat())) continue;
      Builder b(&op);
      if (llvm::isa<ReshardOp>(op)) b.placement = placementOf(use.get());
      use.set(b.cast(use.get(), computeType(type.getDtype())));
    }
  }
}

void assignAsStored(const Declarations& declarations, AssignOp assign) {
  DeclareStateOp state = declarations.stateByName.lookup(assign.getNameAttr());
  if (isStoredNarrow(state))
    assign.getValueMutable().set(Builder(assign).cast(assign.getValue(), state.getType().getDtype()));
}

/// Tells the primitives whose schemas ask for it that they may round their factors to TF32.
void allowTf32(EntryOp entry) {
  for (Primitive op : entry.getOps<Primitive>()) {
    if (plan::findNamed(schemaOf(op).attributes, "tf32") != nullptr)
      op->setDiscardableAttr("tf32", mlir::UnitAttr::get(op.getContext()));
  }
}

/// Lowers the precision of one entry to bf16.
class Lowering {
 public:
  Lowering(const Declarations& declarations, EntryOp entry)
      : declarations_(declarations), compared_(comparedValues(entry)), logits_(routerLogits(entry)) {}

  void visit(Operation* op) {
    const bool weightPhase = placementOf(op).getPhase() == Phase::Weight;
    if (isUpdate(op)) {
      // What the update makes itself already has the dtype that it needs.
      for (mlir::OpOperand& use : op->getOpOperands())
        if (!isUpdate(use.get().getDefiningOp())) convert(use, DType::F32);
    } else if (auto state = llvm::dyn_cast<StateOp>(op)) {
      if (declarations_.stateByName.lookup(state.getNameAttr()).getWorking()) store(state, DType::BF16);
    } else if (auto primitive = llvm::dyn_cast<Primitive>(op)) {
      followSchema(primitive, weightPhase);
    } else if (auto concat = llvm::dyn_cast<ConcatOp>(op)) {
      const bool half = !weightPhase && llvm::any_of(concat.getPieces(), isHalf);
      convert(op->getOpOperands(), half ? DType::BF16 : DType::F32);
      if (half) store(concat, DType::BF16);
    } else if (auto map = llvm::dyn_cast<MapOp>(op)) {
      auto carries = [&](Value operand) { return isHalf(operand) && shapeOf(operand) == shapeOf(map); };
      if (!weightPhase && map.getType().elements() != 1 && llvm::any_of(map.getInputs(), carries) &&
          !compared_.contains(map))
        store(map, DType::BF16);
    } else if (llvm::isa<OutputOp, AssignOp>(op) || sumsOverSamples(op)) {
      convert(op->getOpOperands(), DType::F32);
    } else if ((onlyMoves(op) || llvm::isa<GatherRowsOp>(op)) && isHalf(op->getOperand(0))) {
      for (Value result : op->getResults()) store(result, DType::BF16);
    }
  }

 private:
  void followSchema(Primitive op, bool weightPhase) {
    using plan::TypeRule;
    llvm::MutableArrayRef<mlir::OpOperand> uses = op->getOpOperands();
    for (const CallOperand& operand : operandsOf(op)) {
      const TypeRule rule = operand.schema->type;
      if (operand.isResult) {
        if (rule == TypeRule::Narrow || (rule == TypeRule::Accumulator && !weightPhase &&
                                         !logits_.contains({placementOf(op).getLayer(), operand.value.getType()})))
          store(operand.value, DType::BF16);
        if (rule == TypeRule::Float) store(operand.value, typeOf(op->getOperand(0)).getDtype());
        continue;
      }
      if (rule == TypeRule::Narrow) convert(uses.front(), DType::BF16);
      if (rule == TypeRule::Wide || rule == TypeRule::F32) convert(uses.front(), DType::F32);
      uses = uses.drop_front();
    }
  }

  bool sumsOverSamples(Operation* op) const {
    // Expert shards sum the few terms of one token, as tensor shards do.
    if (!llvm::isa<ReshardOp>(op) || op->getOperand(0).getDefiningOp<CombineOp>()) return false;
    const Sharding& from = shardingOf(op->getOperand(0));
    return from[kMicrobatchAxis].isPartial() ||
           from.any(declarations_.meshOf(op), AxisRole::Data, &AxisSharding::isPartial);
  }

  static void store(Value value, DType dtype) {
    if (typeOf(value).isFloat()) value.setType(typeOf(value).withDtype(dtype));
  }

  void convert(llvm::MutableArrayRef<mlir::OpOperand> uses, DType dtype) {
    for (mlir::OpOperand& use : uses) {
      const Value value = use.get();
      if (!typeOf(value).isFloat() || typeOf(value).getDtype() == dtype) continue;
      Value& converted = converted_[value];
      if (!converted) {
        Builder b(value.getDefiningOp());
        b.setInsertionPointAfterValue(value);
        converted = b.cast(value, dtype);
      }
      use.set(converted);
    }
  }

  const Declarations& declarations_;
  llvm::DenseSet<Value> compared_;
  llvm::DenseSet<std::pair<mlir::StringAttr, mlir::Type>> logits_;
  llvm::DenseMap<Value, Value> converted_;
};

class LowerPrecisionPass : public ModulePass<impl::LowerPrecisionPassBase<LowerPrecisionPass>, Form::Sharded> {
  void rewrite(Declarations& declarations) override {
    for (DeclareStateOp state : declarations.states)
      if (hasWorkingCopy(declarations.strategy, state))
        state.setWorkingAttr(mlir::TypeAttr::get(state.getType().withDtype(DType::BF16)));
    for (EntryOp entry : declarations.entries) {
      readAsStored(declarations, entry);
      if (declarations.strategy.getPrecision() == Precision::TF32) allowTf32(entry);
      if (declarations.strategy.getPrecision() == Precision::BF16) {
        Lowering lowering(declarations, entry);
        for (Operation& op : *entry.getBody()) lowering.visit(&op);
      }
      for (AssignOp assign : entry.getOps<AssignOp>()) assignAsStored(declarations, assign);
    }
  }
};

}  // namespace

}  // namespace plait::passes
