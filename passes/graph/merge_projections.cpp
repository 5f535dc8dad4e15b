// Q, K and V, or a gate and its value, as one matmul: the input is read once, and its gradient needs no sum.
#include "ir/builder.h"
#include "llvm/ADT/MapVector.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"

namespace plait::passes {

#define GEN_PASS_DEF_MERGEPROJECTIONSPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Value;

/// A wider matmul is no faster, and each part of one takes time to compile in proportion to their number.
constexpr size_t kMaxSiblings = 64;

struct Projection {
  ContractOp matmul;
  StateOp weight;
  MapOp addition;  ///< With `bias`, null where there is none.
  StateOp bias;
};

/// What projections must have in common to be merged.
struct Family {
  const void* input;
  std::array<std::string_view, 3> labels;
  int32_t stage;
  bool hasBias;
  bool isTrained;
  bool hasGradient;
  bool staysApart;  ///< Under context parallelism, queries are projected while the keys and values are gathered.
  bool inFp8;

  auto operator<=>(const Family&) const = default;
};

/// A state is stored beside its siblings, so it can have only one set of them.
llvm::DenseSet<mlir::StringAttr> sharedStates(const Declarations& declarations) {
  llvm::DenseSet<mlir::StringAttr> shared;
  for (EntryOp entry : declarations.entries) {
    for (StateOp state : entry.getOps<StateOp>()) {
      const mlir::StringAttr owner = placementOf(state.getOperation()).getLayer();
      if (!state->hasOneUse() || placementOf(*state->user_begin()).getLayer() != owner)
        shared.insert(state.getNameAttr());
    }
  }
  return shared;
}

/// The values that the loss's gradient reaches.
llvm::DenseSet<Value> differentiatedValues(EntryOp entry) {
  llvm::DenseSet<Value> reached;
  for (mlir::Operation& op : llvm::reverse(*entry.getBody())) {
    auto output = llvm::dyn_cast<OutputOp>(op);
    const bool passesOn = output ? output.getRole() == OutputRole::Loss
                                 : llvm::isa<Differentiable>(op) && llvm::any_of(op.getResults(), [&](Value result) {
                                     return reached.contains(result);
                                   });
    for (Value operand : op.getOperands())
      if (passesOn && typeOf(operand).isFloat()) reached.insert(operand);
  }
  return reached;
}

/// The ops that make attention's queries, back to their projections.
llvm::DenseSet<mlir::Operation*> queryMakers(EntryOp entry) {
  llvm::DenseSet<mlir::Operation*> makers;
  for (mlir::Operation& op : llvm::reverse(*entry.getBody())) {
    if (auto attention = llvm::dyn_cast<AttentionOp>(op)) {
      makers.insert(attention.getQ().getDefiningOp());
    } else if (makers.contains(&op) && !llvm::isa<Arithmetic>(op)) {
      for (Value operand : op.getOperands()) makers.insert(operand.getDefiningOp());
    }
  }
  return makers;
}

std::optional<Projection> match(ContractOp matmul, const llvm::DenseSet<mlir::StringAttr>& shared) {
  auto ownState = [&](Value value) {
    auto state = value.getDefiningOp<StateOp>();
    return state && !shared.contains(state.getNameAttr()) ? state : nullptr;
  };
  const llvm::StringRef labels = matmul.getRhsLabels();
  Projection found{matmul, ownState(matmul.getRhs())};
  if (!found.weight || labels.size() != 2 || !matmul.getResultLabels().ends_with(labels.take_front()) ||
      matmul.getLhsLabels().contains(labels[0]))
    return std::nullopt;
  auto user = matmul->hasOneUse() ? llvm::dyn_cast<MapOp>(*matmul->user_begin()) : nullptr;
  if (user && user.getFn() == Fn::Add && shapeOf(user.getOperand(1)) == matmul.getType().getShape().take_back()) {
    found.bias = ownState(user.getOperand(1));
    if (found.bias) found.addition = user;
  }
  return found;
}

void merge(llvm::MutableArrayRef<Projection> siblings) {
  ContractOp first = siblings.front().matmul;
  Builder b(first);
  auto join = [&](StateOp Projection::* member) {
    llvm::SmallVector<Value> states;
    for (Projection& sibling : siblings) {
      (sibling.*member)->moveBefore(first);
      states.push_back(sibling.*member);
    }
    return b.concat(states, 0);
  };
  Value joint = b.contract(first.getLhs(), first.getLhsLabels(), join(&Projection::weight), first.getRhsLabels(),
                           first.getResultLabels());
  if (first->hasAttr(kFp8)) joint.getDefiningOp()->setDiscardableAttr(kFp8, b.getUnitAttr());
  if (siblings.front().bias) joint = b.add(joint, join(&Projection::bias));
  const auto widths = llvm::map_to_vector(siblings, [](Projection& sibling) { return shapeOf(sibling.weight)[0]; });
  for (auto [sibling, piece] : llvm::zip(siblings, b.split(joint, typeOf(joint).rank() - 1, widths))) {
    (sibling.addition ? sibling.addition.getResult() : sibling.matmul.getResult()).replaceAllUsesWith(piece);
    if (sibling.addition) sibling.addition.erase();
    sibling.matmul.erase();
  }
}

class MergeProjectionsPass : public ModulePass<impl::MergeProjectionsPassBase<MergeProjectionsPass>, Form::Placed> {
  void rewrite(Declarations& declarations) override {
    // ZeRO cuts each parameter on its own, so siblings would not lie side by side.
    if (declarations.strategy.getZero() > 0) return;
    const llvm::DenseSet<mlir::StringAttr> shared = sharedStates(declarations);
    for (EntryOp entry : declarations.entries) {
      llvm::DenseSet<mlir::Attribute> trained;
      for (MinimizeOp minimize : entry.getOps<MinimizeOp>()) trained.insert_range(minimize.getParameters());
      // A sibling without a gradient would get one of zeros, and with it weight decay.
      const llvm::DenseSet<Value> differentiated = differentiatedValues(entry);
      const llvm::DenseSet<mlir::Operation*> queries = queryMakers(entry);
      llvm::MapVector<Family, std::vector<Projection>, std::map<Family, unsigned>> families;
      for (ContractOp matmul : entry.getOps<ContractOp>()) {
        std::optional<Projection> found = match(matmul, shared);
        const PlacementAttr placement = placementOf(matmul.getOperation());
        LayerOp layer = declarations.layerByPath.lookup(placement.getLayer());
        if (!found || (layer && layer.getSplit() == LinearSplit::Row)) continue;
        families[{.input = matmul.getLhs().getAsOpaquePointer(),
                  .labels = {matmul.getLhsLabels(), matmul.getRhsLabels(), matmul.getResultLabels()},
                  .stage = placement.getStage(),
                  .hasBias = found->bias != nullptr,
                  .isTrained = trained.contains(found->weight.getNameAttr()),
                  .hasGradient = differentiated.contains(matmul),
                  .staysApart = queries.contains(matmul) &&
                                llvm::any_of(declarations.meshOf(matmul).axes(),
                                             [](const MeshAxis& axis) { return axis.context && axis.size > 1; }),
                  .inFp8 = matmul->hasAttr(kFp8)}]
            .push_back(*found);
      }
      for (auto& [key, siblings] : families)
        for (size_t first = 0; first + 1 < siblings.size(); first += kMaxSiblings)
          merge(llvm::MutableArrayRef(siblings).drop_front(first).take_front(kMaxSiblings));
    }
  }
};

}  // namespace

}  // namespace plait::passes
