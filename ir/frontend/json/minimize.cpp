#include "ir/frontend/json/minimize.h"

#include "ir/frontend/json/common.h"
#include "llvm/ADT/StringSet.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

// These enumerations list the same cases in the same order.
static_assert(static_cast<int>(RateSchedule::Decay::Sqrt) == static_cast<int>(ir::Decay::Sqrt));
static_assert(static_cast<int>(RateSchedule::Type::Linear) == static_cast<int>(ir::Decay::Linear));
static_assert(static_cast<int>(ParameterGroup::AdjustLr::SpectralUnclamped) ==
              static_cast<int>(ir::AdjustLr::Spectral_Unclamped));
static_assert(static_cast<int>(ParameterGroup::Kind::Muon) == static_cast<int>(ir::OptimizerKind::Muon));

ir::OptimizerAttr attributeOf(ir::Builder& b, const ParameterGroup& group) {
  const auto numberIf = [&](bool has, double value) { return has ? b.getF64FloatAttr(value) : mlir::FloatAttr(); };
  const bool adam = group.isAdam();
  const bool muon = group.isMuon();
  const bool momentum = muon || group.momentum != 0;
  return ir::OptimizerAttr::get(
      b.getContext(), static_cast<ir::OptimizerKind>(group.kind), b.getF64FloatAttr(group.lr),
      b.getF64FloatAttr(group.weightDecay), numberIf(momentum, group.momentum),
      numberIf(momentum && group.dampening != 0, group.dampening), numberIf(adam, group.betas[0]),
      numberIf(adam, group.betas[1]), numberIf(adam || muon, group.eps), momentum && group.nesterov, group.amsgrad,
      group.maximize, muon ? group.nsSteps : 0, muon ? b.getDenseF64ArrayAttr(group.nsCoefficients) : nullptr,
      static_cast<ir::AdjustLr>(group.adjustLr));
}

/// The state that `value` is, perhaps transposed or cut.
ir::StateOp stateBehind(mlir::Value value) {
  while (ir::isView(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<ir::StateOp>();
}

/// The parameters that are a matrix for each expert.
llvm::StringSet<> expertWeights(mlir::Block& entry) {
  llvm::StringSet<> weights;
  for (ir::GroupedMatmulOp op : entry.getOps<ir::GroupedMatmulOp>())
    if (auto state = op.getB().getDefiningOp<ir::StateOp>()) weights.insert(state.getName());
  return weights;
}

/// The weights of the entry's hidden layers: those that a matmul reads whose result leads, on its way to the loss, to
/// another layer's weighted matmul, and that are no embedding table.
llvm::StringSet<> hiddenWeights(mlir::Block& entry) {
  llvm::StringSet<> hidden, tables;
  llvm::DenseSet<mlir::Value> beforeLoss, beforeLayer;
  for (mlir::Operation& op : llvm::reverse(entry)) {
    const auto leadsTo = [&](const llvm::DenseSet<mlir::Value>& values) {
      return llvm::any_of(op.getResults(), [&](mlir::Value result) { return values.contains(result); });
    };
    auto output = llvm::dyn_cast<ir::OutputOp>(op);
    if (output ? output.getRole() != ir::OutputRole::Loss : !leadsTo(beforeLoss)) continue;
    bool weighted = false;
    for (const mlir::Value operand : op.getOperands()) {
      ir::StateOp state = stateBehind(operand);
      if (state && llvm::isa<ir::GatherRowsOp>(op)) tables.insert(state.getName());
      weighted = weighted || llvm::isa<ir::GroupedMatmulOp>(op);
      if (!state || !llvm::isa<ir::ContractOp>(op)) continue;
      weighted = true;
      if (leadsTo(beforeLayer)) hidden.insert(state.getName());
    }
    beforeLoss.insert_range(op.getOperands());
    if (weighted || leadsTo(beforeLayer)) beforeLayer.insert_range(op.getOperands());
  }
  for (const llvm::StringRef table : tables.keys()) hidden.erase(table);
  return hidden;
}

/// The first listed group that covers the parameter and can update it, or else the optimizer's own.
int32_t groupOf(const Optimizer& optimizer, const plan::State& parameter, const llvm::StringSet<>& hidden,
                bool ofExperts) {
  const auto takes = [&](const ParameterGroup& group) {
    return anyCovers(group.parameters, parameter.name) && (!group.isMuon() || parameter.shape.size() == 2 || ofExperts);
  };
  for (int32_t index = 1; index < std::ssize(optimizer.groups); ++index) {
    if (takes(optimizer.groups[index])) return index;
  }
  const ParameterGroup& first = optimizer.groups.front();
  const bool isHidden = ofExperts || (parameter.shape.size() == 2 && hidden.contains(parameter.name));
  if (!first.isMuon() || (first.parameters.empty() ? isHidden : takes(first))) return 0;
  return static_cast<int32_t>(optimizer.groups.size()) - 1;
}

void setSchedule(ir::Builder& b, const RateSchedule& schedule, ir::MinimizeOp op) {
  const bool stable = schedule.type == RateSchedule::Type::Wsd;
  op.setDecay(stable ? static_cast<ir::Decay>(schedule.decayType) : static_cast<ir::Decay>(schedule.type));
  op.setWarmup(schedule.warmup);
  if (schedule.type == RateSchedule::Type::Constant) return;
  op.setStable(stable);
  if (stable && schedule.decaySteps) op.setDecayStepsAttr(b.getI64IntegerAttr(*schedule.decaySteps));
  if (schedule.steps) op.setStepsAttr(b.getI64IntegerAttr(*schedule.steps));
  if (schedule.finalFactor != 0) op.setFinalFractionAttr(b.getF64FloatAttr(schedule.finalFactor));
}

}  // namespace

void buildMinimizeOp(ir::Builder& b, const Entry& entry, std::span<const plan::State* const> trained,
                     std::span<const std::string> parameters, std::vector<std::string>& warnings) {
  const Optimizer& optimizer = *entry.optimizer;
  requireMatches(optimizer.noDecay, parameters, "parameter");
  llvm::SmallVector<mlir::Attribute> optimizers;
  for (const ParameterGroup& group : optimizer.groups) {
    requireMatches(group.parameters, parameters, "parameter");
    optimizers.push_back(attributeOf(b, group));
  }
  std::vector<llvm::StringRef> names, undecayed;
  std::vector<int32_t> groups;
  const llvm::StringSet<> hidden = hiddenWeights(*b.getInsertionBlock());
  const llvm::StringSet<> experts = expertWeights(*b.getInsertionBlock());
  for (const plan::State* parameter : trained) {
    names.emplace_back(parameter->name);
    groups.push_back(groupOf(optimizer, *parameter, hidden, experts.contains(parameter->name)));
    if (anyCovers(optimizer.noDecay, parameter->name)) undecayed.emplace_back(parameter->name);
  }
  const ParameterGroup& first = optimizer.groups.front();
  if (first.isMuon() && first.parameters.empty() &&
      llvm::none_of(groups, [&](int32_t group) { return optimizer.groups[group].isMuon(); })) {
    warnings.push_back(formatMessage(entry.location, "warning",
                                     "entry " + quote(entry.name) +
                                         " trains no hidden layer's matrix, so Muon leaves all to AdamW; its "
                                         "'matrices' can name others"));
  }
  auto op = b.make<ir::MinimizeOp>(b.getStrArrayAttr(names), b.getArrayAttr(optimizers));
  if (optimizers.size() > 1) op.setGroupsAttr(b.getDenseI32ArrayAttr(groups));
  if (!undecayed.empty()) op.setUndecayedAttr(b.getStrArrayAttr(undecayed));
  if (optimizer.clipGradNorm) op.setClipNormAttr(b.getF64FloatAttr(*optimizer.clipGradNorm));
  if (optimizer.sharedWith) op.setSharedWith(*optimizer.sharedWith);
  setSchedule(b, optimizer.schedule, op);
}

}  // namespace plait::frontend
