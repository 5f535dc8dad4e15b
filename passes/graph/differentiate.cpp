// Reverse-mode differentiation of the one-device program.
#include "ir/builder.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"

namespace plait::passes {

#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

class Differentiator {
 public:
  Differentiator(EntryOp entry, MinimizeOp minimize) : body_(*entry.getBody()), b_(entry.getContext()) {
    const llvm::DenseSet<mlir::Attribute> trained(llvm::from_range, minimize.getParameters());
    for (Operation& op : body_) {
      forward_.push_back(&op);
      auto state = llvm::dyn_cast<StateOp>(op);
      const bool active =
          state ? trained.contains(state.getNameAttr()) : llvm::isa<Differentiable>(op) && anyOperandIn(op, active_);
      const bool fromData = llvm::isa<InputOp>(op) || anyOperandIn(op, fromData_);
      for (Value result : op.getResults()) {
        if (active && typeOf(result).isFloat()) active_.insert(result);
        if (fromData) fromData_.insert(result);
      }
    }
    b_.setInsertionPointToEnd(&body_);
  }

  void run() {
    for (Operation* op : llvm::reverse(forward_)) {
      b_.location = op->getLoc();
      b_.placement = placementOf(op).withPhase(Phase::Backward);
      auto output = llvm::dyn_cast<OutputOp>(op);
      if (output && output.getRole() == OutputRole::Loss && active_.contains(output.getValue()))
        terms_[output.getValue()].push_back(b_.broadcast(b_.constant(1), shapeOf(output.getValue())));
      propagate(op);
    }
    markWeightPhase();
  }

 private:
  static bool anyOperandIn(Operation& op, const llvm::DenseSet<Value>& set) {
    return llvm::any_of(op.getOperands(), [&](Value operand) { return set.contains(operand); });
  }

  void propagate(Operation* op) {
    llvm::SmallVector<Value> incoming;
    for (Value result : op->getResults()) {
      const llvm::SmallVector<Value> terms = terms_.lookup(result);
      incoming.push_back(terms.empty() ? Value() : b_.make<CotangentOp>(result.getType(), result, terms).getResult());
    }
    if (llvm::none_of(incoming, [](Value gradient) { return gradient; })) return;
    if (auto state = llvm::dyn_cast<StateOp>(op)) return b_.output(incoming[0], state.getName(), OutputRole::Gradient);
    const auto needed =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) { return active_.contains(operand); });
    const mlir::Block::iterator last = body_.back().getIterator();
    const llvm::SmallVector<Value> gradients = llvm::cast<Differentiable>(op).gradient(b_, incoming, needed);
    if (llvm::isa<Arithmetic>(op)) {
      const mlir::IntegerAttr group = b_.getI32IntegerAttr(shardingGroups_++);
      op->setDiscardableAttr(kShardingGroup, group);
      for (Operation& made : llvm::make_range(std::next(last), body_.end())) {
        if (!llvm::isa<Arithmetic>(made)) continue;
        made.setDiscardableAttr(kShardingGroup, group);
        if (op->hasAttr(kFp8)) made.setDiscardableAttr(kFp8Gradient, b_.getUnitAttr());
      }
    }
    for (auto [operand, gradient, wanted] : llvm::zip_equal(op->getOperands(), gradients, needed))
      if (wanted && gradient) terms_[operand].push_back(gradient);
  }

  /// Marks the backward ops that no activation's gradient waits for.
  void markWeightPhase() {
    for (Operation& op : llvm::reverse(body_)) {
      if (&op == forward_.back()) break;
      auto cotangent = llvm::dyn_cast<CotangentOp>(op);
      if (cotangent && fromData_.contains(cotangent.getPrimal())) continue;
      if (llvm::all_of(op.getUsers(), [](Operation* user) { return placementOf(user).getPhase() == Phase::Weight; }))
        setPlacement(&op, placementOf(&op).withPhase(Phase::Weight));
    }
  }

  mlir::Block& body_;
  Builder b_;
  std::vector<Operation*> forward_;
  llvm::DenseSet<Value> active_;  ///< What depends on a trained parameter.
  llvm::DenseSet<Value> fromData_;
  int32_t shardingGroups_ = 0;
  llvm::DenseMap<Value, llvm::SmallVector<Value>> terms_;
};

class DifferentiatePass : public ModulePass<impl::DifferentiatePassBase<DifferentiatePass>, Form::Placed> {
  void rewrite(Declarations& declarations) override {
    for (EntryOp entry : declarations.entries) {
      auto goals = entry.getOps<MinimizeOp>();
      if (goals.empty()) continue;
      Differentiator(entry, *goals.begin()).run();
      if (llvm::none_of(entry.getOps<OutputOp>(), [](OutputOp op) { return op.getRole() == OutputRole::Gradient; })) {
        mlir::emitWarning(entry.getLoc()) << "no gradient reaches any parameter, so this entry trains nothing";
      }
    }
  }
};

}  // namespace

}  // namespace plait::passes
