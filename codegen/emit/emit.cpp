#include "codegen/emit/emit.h"

#include "codegen/emit/entry.h"
#include "codegen/to_plan.h"

namespace plait::codegen {
namespace {

void describeModel(mlir::ModuleOp module, const ir::Declarations& declarations, plan::Plan& plan) {
  plan.name = declarations.strategy.getModel();
  plan.strategy = declarations.strategy.getSummary();
  plan.precision = toPlan(declarations.strategy.getPrecision());
  plan.fp8 = declarations.strategy.getFp8();
  plan.microbatches = static_cast<int32_t>(declarations.strategy.getMicrobatches());
  for (ir::DeclareInputOp input : module.getOps<ir::DeclareInputOp>()) plan.modelInputs.emplace_back(input.getName());
  for (ir::DeclareSizeOp size : module.getOps<ir::DeclareSizeOp>())
    plan.sizes.push_back({size.getName().str(), static_cast<int64_t>(size.getBound()), size.getBatch()});
}

void describeDevices(const ir::Declarations& declarations, plan::Plan& plan) {
  for (ir::GroupOp group : declarations.groups) {
    plan.groups.push_back(toPlan(group));
    plan.slots.push_back({.group = static_cast<int32_t>(plan.slots.size())});  // For its states.
    plan.deviceCount = std::max(plan.deviceCount, *llvm::max_element(group.getDevices()) + 1);
  }
  for (ir::LayerOp layer : declarations.layers) plan.groups[layer.getGroup()].layers.emplace_back(layer.getPath());
}

plan::State describeState(ir::DeclareStateOp op) {
  plan::State state{
      .name = op.getName().str(), .role = toPlan(op.getRole()), .dtype = computeType(op.getType().getDtype())};
  for (const ir::Extent& extent : op.getType().getShape()) state.shape.push_back(extent.atBounds());
  state.initializer = {toPlan(op.getInit()), ir::numberOr(op.getScaleAttr(), 0),
                       op.getValues().value_or(llvm::ArrayRef<double>()).vec(),
                       static_cast<int64_t>(op.getZeroRow().value_or(-1))};
  state.copies.resize(op.getCopiesAttr() ? op.getCopiesAttr().size() : 0);
  return state;
}

void describeStates(mlir::ModuleOp module, const ir::Declarations& declarations, Tables& tables) {
  std::vector<plan::State>& states = tables.plan().states;
  llvm::DenseMap<mlir::StringAttr, size_t> positions;
  for (ir::DeclareStateOp op : declarations.states) {
    positions[op.getNameAttr()] = states.size();
    states.push_back(describeState(op));
  }
  for (GlobalOp global : module.getOps<GlobalOp>()) {
    for (const StoredAttr stored : global.getContents().getAsRange<StoredAttr>()) {
      ir::DeclareStateOp op = declarations.stateByName.at(stored.getState());
      const auto copy = llvm::cast<ir::CopyAttr>(op.getCopiesAttr()[stored.getCopy()]);
      const plan::Address address{copy.getGroup(), global.getOffsetAttr().getInt(),
                                  tables.extent(stored.getOffset().getValue()), copy.getDtype()};
      states[positions.at(stored.getState())].copies[stored.getCopy()] = tables.shard(address, copy.getShard());
    }
  }
}

}  // namespace

plan::Plan emitPlan(mlir::ModuleOp module) {
  const ir::Declarations declarations(module);
  plan::Plan plan;
  describeModel(module, declarations, plan);
  describeDevices(declarations, plan);
  Tables tables(plan);
  describeStates(module, declarations, tables);
  for (ir::EntryOp entry : declarations.entries) emitEntry(entry, tables);
  return plan;
}

}  // namespace plait::codegen
