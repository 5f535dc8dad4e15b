#include "codegen/emit/entry.h"

#include "codegen/emit/launch.h"
#include "codegen/memory/steps.h"
#include "codegen/to_plan.h"
#include "ir/primitive.h"
#include "llvm/ADT/TypeSwitch.h"
#include "plait/error.h"

namespace plait::codegen {
namespace {

/// Outputs are bound as their stages end, but callers get them in the model's order under every strategy.
void orderOutputs(ir::EntryOp entry, std::vector<plan::Output>& outputs) {
  const mlir::ArrayAttr order = entry.getOutputsAttr();
  if (!order) return;
  llvm::StringMap<size_t> positions;
  for (auto [position, name] : llvm::enumerate(order.getAsValueRange<mlir::StringAttr>()))
    positions.try_emplace(name, position);
  std::ranges::sort(outputs, {}, [&](const plan::Output& output) {
    const auto found = positions.find(output.name);
    return std::tuple(output.role, found == positions.end() ? order.size() : found->second, output.name);
  });
}

OptimizerSettings settingsOf(ir::OptimizerAttr optimizer) {
  const auto number = [](mlir::FloatAttr value) {
    return value ? std::optional(value.getValueAsDouble()) : std::nullopt;
  };
  return {ir::numberOr(optimizer.getLr(), 0), number(optimizer.getWeightDecay()), number(optimizer.getMomentum()),
          number(optimizer.getBeta1()),       number(optimizer.getBeta2()),       number(optimizer.getEps())};
}

std::vector<plan::FlopsTerm> modelFlopsOf(ir::EntryOp entry, std::span<const plan::Size> sizes) {
  std::vector<plan::FlopsTerm> terms;
  const auto counted = entry->getAttrOfType<mlir::ArrayAttr>(ir::kModelFlops);
  if (!counted) return terms;
  for (const mlir::DictionaryAttr term : counted.getAsRange<mlir::DictionaryAttr>()) {
    terms.push_back({ir::numberOr(term.getAs<mlir::FloatAttr>("flops"), 0)});
    const auto powers = term.getAs<mlir::DictionaryAttr>("powers");
    for (const plan::Size& size : sizes)
      terms.back().powers.push_back(ir::numberOr(powers.getAs<mlir::FloatAttr>(size.name), 0));
  }
  return terms;
}

class EntryEmitter {
 public:
  EntryEmitter(ir::EntryOp op, Tables& tables) : op_(op), tables_(tables), plan_(tables.plan()), steps_(op) {}

  plan::Entry run() && {
    entry_.name = op_.getName();
    entry_.trains = op_.getLearningRate().has_value();
    entry_.learningRate = ir::numberOr(op_.getLearningRateAttr(), 0);
    if (const mlir::ArrayAttr optimizers = op_.getOptimizersAttr()) {
      for (const ir::OptimizerAttr optimizer : optimizers.getAsRange<ir::OptimizerAttr>())
        entry_.parameterGroups.push_back(settingsOf(optimizer));
    }
    if (const mlir::DictionaryAttr settings = op_.getSettingsAttr()) {
      for (const mlir::NamedAttribute setting : settings)
        entry_.fixedSettings.push_back(
            {setting.getName().str(), llvm::cast<mlir::StringAttr>(setting.getValue()).str()});
    }
    entry_.modelFlops = modelFlopsOf(op_, plan_.sizes);
    declareInputs();
    for (mlir::Operation& op : *op_.getBody()) {
      llvm::TypeSwitch<mlir::Operation*>(&op)
          .Case<SlotOp, FragmentOp, TransferOp, BindInputOp, BindControlOp, BindOutputOp, ArenaOp, ir::RequireOp,
                ir::LimitOp>([&](auto known) { emit(known); })
          .Case([](BufferOp) {})
          .Default([](mlir::Operation* other) {
            throw InternalError("a plan cannot hold " + other->getName().getStringRef().str());
          });
    }
    for (const ir::Action& action : op_.getActionsAttr().getActions())
      entry_.actions.emplace_back(units_[action.unit]).microbatch = action.microbatch;
    orderOutputs(op_, entry_.outputs);
    return std::move(entry_);
  }

 private:
  void declareInputs() {
    for (ir::DeclareInputOp input : op_->getBlock()->getOps<ir::DeclareInputOp>()) {
      if (op_.getInputsAttr() && !llvm::is_contained(op_.getInputsAttr(), input.getNameAttr())) continue;
      const mlir::FloatAttr fill = input.getFillAttr();
      entry_.inputs.push_back({input.getName().str(), input.getType().getDtype(),
                               tables_.extents(input.getType().getShape()),
                               fill ? std::optional(fill.getValueAsDouble()) : std::nullopt});
    }
  }

  plan::Input& inputNamed(llvm::StringRef name) {
    const auto input = std::ranges::find(entry_.inputs, name, &plan::Input::name);
    if (input == entry_.inputs.end()) throw InternalError("an entry reads an input that it does not list");
    return *input;
  }

  plan::Address addressOf(auto binding) { return tables_.address({bufferOf(binding.getBuffer()), binding.getView()}); }

  void emit(SlotOp op) { tables_.addSlot(op); }

  void emit(FragmentOp op) {
    units_.push_back({plan::Action::Kind::Fragment, static_cast<int32_t>(entry_.fragments.size())});
    plan::Fragment fragment{.name = op.getName().str(), .group = static_cast<int32_t>(op.getGroup()), .phases = 0};
    for (const ir::Phase phase : op.getPhases().getAsValueRange<ir::PhaseAttr>())
      fragment.phases |= plan::Fragment::bitOf(toPlan(phase));
    llvm::DenseMap<mlir::Value, int32_t> positions;
    for (LaunchOp launch : op.getOps<LaunchOp>()) {
      positions[launch] = static_cast<int32_t>(fragment.instructions.size());
      fragment.instructions.push_back({.operation = emitOperation(launch, tables_),
                                       .stream = toPlan(launch.getStreamAttr().getValue()),
                                       .lastMicrobatchOnly = launch.getLastMicrobatch(),
                                       .label = launch.getLabel().str()});
      for (const mlir::Value token : launch.getAfter())
        fragment.instructions.back().after.push_back(positions.at(token));
    }
    entry_.fragments.push_back(std::move(fragment));
  }

  void emit(TransferOp op) {
    const auto side = [&](BufferUse use, const ir::Extent& start) -> plan::Transfer::Side {
      return {tables_.address(use), tables_.range({start, ir::product(use.view.getShape())})};
    };
    const auto uses = usesOf(op);
    units_.push_back({plan::Action::Kind::Transfer, static_cast<int32_t>(entry_.transfers.size())});
    entry_.transfers.push_back({side(uses[0], op.getSourceStart()), side(uses[1], op.getDestinationStart()),
                                tables_.axes(op.getPairedAxes()), op.getLabel().str()});
  }

  void emit(BindInputOp op) { inputNamed(op.getName()).copies.push_back(tables_.shard(addressOf(op), op.getShard())); }

  void emit(BindControlOp op) {
    entry_.controls.push_back({toPlan(op.getKind()), addressOf(op), static_cast<int32_t>(op.getParameterGroup())});
  }

  void emit(BindOutputOp op) {
    plan::Shard shard = tables_.shard(addressOf(op), op.getShard());
    if (op.getRole() == ir::OutputRole::Gradient) {
      entry_.gradients.push_back({op.getName().str(), std::move(shard)});
    } else {
      entry_.outputs.push_back(
          {toPlan(op.getRole()), op.getName().str(), tables_.extents(op.getWhole().getShape()), std::move(shard)});
    }
  }

  void emit(ir::RequireOp op) {
    entry_.requirements.push_back({tables_.extent(op.getLhs()), tables_.extent(op.getRhs()), op.getMessage().str(),
                                   op.getUnlessGiven().value_or("").str()});
  }

  void emit(ir::LimitOp op) {
    inputNamed(op.getInput())
        .limits.push_back({static_cast<int64_t>(op.getLimit()), op.getIgnored(), ir::placementOf(op).getLayer().str()});
  }

  void emit(ArenaOp op) {
    const int64_t inputs = op.getInputsAttr().getInt();
    const int64_t outputs = op.getOutputsAttr().getInt();
    if (plan_.entries.empty()) plan_.classes.push_back({op.getDevices().vec(), inputs});
    plan::DeviceClass& layout = plan_.classes.at(entry_.schedules.size());
    layout.addresses.resize(plan_.slots.size());
    bool agrees = op.getDevices().equals(layout.devices) && layout.stateBytes == inputs;
    for (auto [slot, offsets] : llvm::zip(op.getSlots(), op.getOffsets().getAsRange<mlir::DenseI64ArrayAttr>())) {
      std::vector<int64_t>& addresses = layout.addresses[tables_.slot(slot)];
      agrees &= addresses.empty() || offsets.asArrayRef().equals(addresses);
      addresses = offsets.asArrayRef();
    }
    if (!agrees) throw InternalError("two entries have their states in different places");

    plan::DeviceSchedule schedule{.inputs = {inputs, outputs - inputs},
                                  .outputs = {outputs, op.getScratchAttr().getInt() - outputs},
                                  .arenaBytes = op.getEndAttr().getInt()};
    llvm::DenseMap<int32_t, int32_t> positions;
    for (const Step& step : steps_.of(op)) {
      positions[step.action] = static_cast<int32_t>(schedule.steps.size());
      schedule.steps.push_back({step.action});
    }
    for (const WaitAttr wait : op.getWaitsAttr().getAsRange<WaitAttr>())
      schedule.steps[positions.at(wait.getAction())].after.push_back(positions.at(wait.getAwaited()));
    entry_.schedules.push_back(std::move(schedule));
  }

  ir::EntryOp op_;
  Tables& tables_;
  plan::Plan& plan_;
  Steps steps_;
  plan::Entry entry_;
  std::vector<plan::Action> units_;  ///< The fragments and transfers, in the entry's order.
};

}  // namespace

void emitEntry(ir::EntryOp op, Tables& tables) {
  if (op.getForm() != ir::Form::Synchronized) throw InternalError("a plan needs entries that are synchronized");
  plan::Entry entry = EntryEmitter(op, tables).run();
  tables.plan().entries.push_back(std::move(entry));
}

}  // namespace plait::codegen
