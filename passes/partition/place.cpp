#include <numeric>

#include "mlir/IR/Builders.h"
#include "passes/module_pass.h"
#include "passes/partition/experts.h"
#include "passes/partition/stage_cuts.h"
#include "support/pattern.h"
#include "support/text.h"

namespace plait::passes {

#define GEN_PASS_DEF_PLACEPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;

/// Finds or declares the group of these devices.
int32_t groupOf(Declarations& declarations, llvm::ArrayRef<int32_t> devices, MeshAttr mesh) {
  std::vector<GroupOp>& groups = declarations.groups;
  for (size_t index = 0; index < groups.size(); ++index)
    if (groups[index].getDevices() == devices && groups[index].getMesh() == mesh) return static_cast<int32_t>(index);
  mlir::OpBuilder builder(declarations.strategy);
  builder.setInsertionPointAfter(groups.empty() ? declarations.strategy.getOperation() : groups.back());
  groups.push_back(GroupOp::create(builder, declarations.strategy.getLoc(), devices, mesh));
  return static_cast<int32_t>(groups.size()) - 1;
}

void placeByRules(Declarations& declarations, llvm::MutableArrayRef<RuleOp> rules) {
  std::vector<std::vector<Pattern>> patterns;
  std::vector<int32_t> groups;
  for (RuleOp rule : rules) {
    groups.push_back(groupOf(declarations, rule.getDevices(), rule.getMesh()));
    patterns.emplace_back();
    for (llvm::StringRef text : rule.getLayers().getAsValueRange<mlir::StringAttr>())
      patterns.back().emplace_back(text);
  }
  size_t current = 0;
  std::vector<bool> used(rules.size());
  LayerOp previous;
  for (auto [layer, amongExperts] : llvm::zip(declarations.layers, layersAmongExperts(declarations))) {
    const auto match = llvm::find_if(patterns, [&](const auto& own) { return anyCovers(own, layer.getPath()); });
    if (match != patterns.end()) current = match - patterns.begin();
    used[current] = true;
    layer.setGroup(amongExperts ? previous.getGroup() : groups[current]);
    if (match != patterns.end() && std::cmp_not_equal(layer.getGroup(), groups[current])) {
      mlir::emitWarning(rules[current].getLoc())
          << "layer " << quote(layer.getPath()) << " stands between a dispatch and its combine, so it stays with those";
    }
    layer.setSplit(rules[current].getSplit());
    if (previous) layer.setStage(previous.getStage() + (previous.getGroup() == layer.getGroup() ? 0 : 1));
    previous = layer;
  }
  for (auto [index, rule] : llvm::enumerate(rules)) {
    if (!used[index])
      mlir::emitWarning(rule.getLoc()) << "this rule places no layer, since the first rule that matches wins";
  }
}

/// Each group gets the next devices.
void placeByCost(Declarations& declarations) {
  StrategyOp strategy = declarations.strategy;
  const auto pipeline = static_cast<int32_t>(strategy.getPipeline());
  std::vector<int32_t> devices(deviceCount(strategy.getMesh().getAxes()));
  for (int32_t group = 0; group < pipeline; ++group) {
    std::iota(devices.begin(), devices.end(), group * static_cast<int32_t>(devices.size()));
    groupOf(declarations, devices, strategy.getMesh());
  }
  const int32_t stages = pipeline == 1 ? 1 : pipeline * static_cast<int32_t>(strategy.getVirtualStages());
  for (auto [layer, stage] : llvm::zip(declarations.layers, cutStages(declarations, stages))) {
    layer.setStage(stage);
    layer.setGroup(stage % pipeline);
  }
  if (std::ssize(declarations.layers) < pipeline)
    mlir::emitWarning(strategy.getLoc()) << "the model has " << declarations.layers.size() << " layers for " << pipeline
                                         << " stages, so some devices stay idle";
}

void placeOps(const Declarations& declarations, EntryOp entry) {
  llvm::DenseMap<mlir::StringAttr, StateOp> reads;
  for (mlir::Operation& op : llvm::make_early_inc_range(*entry.getBody())) {
    mlir::StringAttr layer = placementOf(&op).getLayer();
    if (auto state = llvm::dyn_cast<StateOp>(op)) {
      if (auto [first, fresh] = reads.try_emplace(state.getNameAttr(), state); !fresh) {
        op.replaceAllUsesWith(first->second);
        op.erase();
        continue;
      }
      if (DeclareStateOp declared = declarations.stateByName.lookup(state.getNameAttr()))
        layer = declared.getOwnerAttr();
    }
    setPlacement(&op,
                 declarations.placement(layer, llvm::isa<StateOp>(op) ? Phase::Forward : placementOf(&op).getPhase()));
  }
}

class PlacePass : public ModulePass<impl::PlacePassBase<PlacePass>, Form::Whole, Form::Placed> {
  void rewrite(Declarations& declarations) override {
    auto rules = llvm::to_vector(getOperation().getOps<RuleOp>());
    if (rules.empty()) {
      placeByCost(declarations);
    } else {
      placeByRules(declarations, rules);
    }
    for (EntryOp entry : declarations.entries) placeOps(declarations, entry);
  }
};

}  // namespace

}  // namespace plait::passes
