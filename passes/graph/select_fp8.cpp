// Decides on whole weights which linear layers multiply in FP8, so that no strategy changes the choice.
#include "passes/module_pass.h"
#include "passes/op_kinds.h"

namespace plait::passes {

#define GEN_PASS_DEF_SELECTFP8PASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// With fewer inputs or outputs than this, the casts take longer than the matmul gains.
constexpr int64_t kMinFeatures = 256;

bool isParameter(const Declarations& declarations, Value weight) {
  Operation* op = weight.getDefiningOp();
  if (auto state = llvm::dyn_cast<StateOp>(op))
    return declarations.stateByName.lookup(state.getNameAttr()).getRole() == StateRole::Parameter;
  return llvm::all_of(op->getOperands(), [&](Value source) { return isParameter(declarations, source); });
}

/// Whether the op multiplies the last dimension of some rows by a large matrix of parameters.
bool isLargeLinear(const Declarations& declarations, ContractOp op) {
  const llvm::StringRef input = op.getLhsLabels();
  const llvm::StringRef weight = op.getRhsLabels();
  const llvm::StringRef result = op.getResultLabels();
  if (input.size() < 2 || result.size() != input.size() || input.drop_back() != result.drop_back() ||
      input.back() == result.back() || weight.size() != 2)
    return false;
  return isWeight(op.getRhs()) && isParameter(declarations, op.getRhs()) &&
         llvm::all_of(shapeOf(op.getRhs()), [](const Extent& extent) { return extent.atBounds() >= kMinFeatures; });
}

/// The values among which `top_k` picks, such as a router's scores. FP8's error would change what it picks.
llvm::DenseSet<Value> rankedValues(EntryOp entry) {
  llvm::DenseSet<Value> ranked;
  for (Operation& op : llvm::reverse(*entry.getBody())) {
    const bool passesOn = (llvm::isa<MapOp, SoftmaxOp, DetachOp>(op) || isView(&op)) &&
                          llvm::any_of(op.getResults(), [&](Value result) { return ranked.contains(result); });
    if (passesOn || llvm::isa<TopKOp>(op)) ranked.insert(op.operand_begin(), op.operand_end());
  }
  return ranked;
}

class SelectFp8Pass : public ModulePass<impl::SelectFp8PassBase<SelectFp8Pass>, Form::Placed> {
  void rewrite(Declarations& declarations) override {
    if (!declarations.strategy.getFp8()) return;
    bool any = false;
    for (EntryOp entry : declarations.entries) {
      const llvm::DenseSet<Value> ranked = rankedValues(entry);
      for (ContractOp op : entry.getOps<ContractOp>()) {
        if (!isLargeLinear(declarations, op) || ranked.contains(op)) continue;
        op->setDiscardableAttr(kFp8, mlir::UnitAttr::get(op.getContext()));
        any = true;
      }
    }
    if (!any) {
      mlir::emitWarning(declarations.strategy.getLoc())
          << "fp8 is for linear layers with at least " << kMinFeatures
          << " inputs and outputs; this model has none, so it runs as in bf16";
    }
  }
};

}  // namespace

}  // namespace plait::passes
