#include "ir/frontend/json/entry_builder.h"

#include <fmt/core.h>

#include "ir/frontend/json/common.h"
#include "ir/frontend/json/limits.h"
#include "ir/frontend/json/minimize.h"
#include "ir/frontend/layers/registry.h"
#include "ir/routed_rows.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

using mlir::Value;

/// Appends the layers that `root` needs and that are not yet `seen`: each after its operands, taken from left to right.
void collectLayers(const Model& model, const Operand& root, std::vector<bool>& seen, std::vector<size_t>& order) {
  std::vector<std::pair<size_t, size_t>> stack;  // A layer, and its next operand.
  const auto visit = [&](const Operand& operand) {
    if (operand.kind != Operand::Kind::Layer || seen[operand.index]) return;
    seen[operand.index] = true;
    stack.emplace_back(operand.index, 0);
  };
  for (visit(root); !stack.empty();) {
    auto& [layer, next] = stack.back();
    if (next < model.layers[layer].operands.size()) {
      visit(model.layers[layer].operands[next++]);
    } else {
      order.push_back(layer);
      stack.pop_back();
    }
  }
}

}  // namespace

mlir::Location locate(mlir::MLIRContext* context, const Location& location) {
  if (!location.file) return mlir::UnknownLoc::get(context);
  return mlir::FileLineColLoc::get(context, *location.file, location.line, location.column);
}

EntryBuilder::EntryBuilder(mlir::MLIRContext& context, const Model& model)
    : model_(model), b_(&context), states_(model), built_(model.layers.size()) {
  for (const Input& input : model.inputs) inputTypes_.push_back(readInputType(input));
  mlir::Block scratch;
  b_.setInsertionPointToEnd(&scratch);
  for (size_t i = 0; i < model.layers.size(); ++i) buildLayer(i, /*training=*/false);
  b_.clearInsertionPoint();
  states_.checkSharings();
  states_.markBaseWeights();
}

ir::TensorType EntryBuilder::readInputType(const Input& input) {
  ir::Shape shape;
  for (const json::Field& size : input.shape.list()) {
    const auto divide = [](const ir::Extent& a, const ir::Extent& b) { return floorDiv(a, b); };
    shape.push_back(layers::readExtent(size, model_.sizes, model_, divide));
  }
  if (!layers::withinElementLimit(shape))
    input.shape.fail(fmt::format("more than the limit of {} elements", kMaxModelElements));
  return b_.tensor(shape, input.integer ? DType::I64 : DType::F32);
}

void EntryBuilder::enter(size_t layer) {
  b_.enterLayer(model_.layers[layer].path, locate(b_.getContext(), model_.layers[layer].spec.location()));
}

Value EntryBuilder::valueOf(const Operand& operand) {
  if (operand.kind == Operand::Kind::Layer) return built_[operand.index].value;
  if (operand.kind == Operand::Kind::Integer) return b_.integer(operand.index);
  if (operand.kind == Operand::Kind::Float) return b_.constant(operand.number);
  // Each layer reads an input itself, so that the host writes it where it is needed and no stage passes it on.
  usedInputs_.insert(operand.index);
  return b_.input(model_.inputs[operand.index].name, inputTypes_[operand.index]);
}

void EntryBuilder::buildLayer(size_t index, bool training) {
  const Layer& layer = model_.layers[index];
  enter(index);
  std::vector<Value> operands;
  operands.reserve(layer.operands.size());
  for (const Operand& operand : layer.operands) operands.push_back(valueOf(operand));
  layers::Context context(b_, model_, states_, shared_, index, std::move(operands), training);
  mlir::Block& block = *b_.getInsertionBlock();
  mlir::Operation* before = block.empty() ? nullptr : &block.back();
  context.built.value = layers::definitions()[layer.signature].build(context);
  layers::checkRoutedRows(context, {before ? std::next(before->getIterator()) : block.begin(), block.end()});
  context.checkInitKeys();
  built_[index] = std::move(context.built);
}

void EntryBuilder::build(const Entry& entry, mlir::ModuleOp module) {
  std::vector<bool> needed(model_.layers.size()), neededByLoss(model_.layers.size());
  std::vector<size_t> order, forLoss;
  for (const Result& update : entry.updates) collectLayers(model_, update.value, needed, order);
  if (entry.loss) {
    collectLayers(model_, entry.loss->value, needed, order);
    collectLayers(model_, entry.loss->value, neededByLoss, forLoss);
  }
  const size_t updating = order.size();
  for (const Result& output : entry.outputs) collectLayers(model_, output.value, needed, order);
  // What a training entry only reports leaves the buffers alone.
  if (entry.loss) order.resize(updating);

  b_.setInsertionPointToEnd(module.getBody());
  auto op = ir::EntryOp::create(b_, locate(b_.getContext(), entry.location), entry.name, ir::Form::Whole, nullptr,
                                entry.optimizer ? b_.getF64FloatAttr(entry.optimizer->groups.front().lr) : nullptr,
                                nullptr, nullptr, nullptr, nullptr);
  b_.createBlock(&op.getRegion());
  usedInputs_.clear();
  shared_.clear();
  for (size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) buildLayer(i, entry.loss.has_value());
  }
  const MetricAnalysis metrics(*b_.getInsertionBlock());
  for (const Result& output : entry.outputs) {
    const Value value = buildOutput(output, ir::OutputRole::Value);
    if (ir::shapeOf(value).empty()) buildMetricWeight(entry, output, value, metrics);
  }
  updateBuffers(entry, order);
  if (entry.loss) buildMinimize(entry, forLoss);
  std::vector<llvm::StringRef> inputs;
  inputs.reserve(usedInputs_.size());
  for (const size_t input : usedInputs_) inputs.emplace_back(model_.inputs[input].name);
  op.setInputsAttr(b_.getStrArrayAttr(inputs));
  std::vector<llvm::StringRef> outputs;
  outputs.reserve(entry.outputs.size());
  for (const Result& output : entry.outputs) outputs.emplace_back(output.name);
  if (outputs.size() > 1) op.setOutputsAttr(b_.getStrArrayAttr(outputs));
}

Value EntryBuilder::buildOutput(const Result& result, ir::OutputRole role) {
  const bool fromLayer = result.value.kind == Operand::Kind::Layer;
  if (fromLayer) {
    enter(result.value.index);
  } else {
    b_.enterLayer(model_.layers.empty() ? "" : model_.layers[0].path, locate(b_.getContext(), result.location));
  }
  Value value = valueOf(result.value);
  if (ir::routingOf(value)) {
    failAt(result.location,
           quote(result.name) + " has the rows of a 'dispatch', which are in no fixed order; 'combine' them first");
  }
  if (role == ir::OutputRole::Loss) {
    if (ir::typeOf(value).elements() != 1 || !ir::typeOf(value).isFloat()) {
      failAt(result.location, fmt::format("the loss {} is {} of shape {}, expected an f32 scalar", quote(result.name),
                                          ir::typeOf(value).isFloat() ? "f32" : "i64", layers::shapeText(value)));
    }
    value = b_.reshape(value, {});
  }
  b_.output(value, result.name, role);
  return value;
}

void EntryBuilder::buildMetricWeight(const Entry& entry, const Result& result, Value scalar,
                                     const MetricAnalysis& metrics) {
  const Value labels = result.value.kind == Operand::Kind::Layer ? built_[result.value.index].metricWeight : Value();
  if (const Value weight = labels ? labels : metrics.buildWeight(b_, scalar)) {
    b_.output(weight, result.name, ir::OutputRole::MetricWeight);
  }
  if (entry.loss || metrics.combinesExactly(scalar)) return;
  warnings_.push_back(formatMessage(
      result.location, "warning",
      fmt::format("output {} is neither a mean nor a ratio of sums over the batch, so as a metric, its average over "
                  "several batches may depend on the batch size",
                  quote(result.name))));
}

/// Layers that share a buffer change it one after another, in `order`.
void EntryBuilder::updateBuffers(const Entry& entry, const std::vector<size_t>& order) {
  // A call that reports a fault changes nothing. Where there is a loss, the optimizer's step sees to that.
  std::vector<Value> faults;
  for (ir::OutputOp output : b_.getBlock()->getOps<ir::OutputOp>()) {
    if (!entry.loss && output.getRole() == ir::OutputRole::Fault) faults.push_back(output.getValue());
  }
  std::map<size_t, std::vector<layers::BufferUpdate>> byState;
  for (const size_t layer : order) {
    for (const layers::BufferUpdate& update : built_[layer].updates) byState[update.state].push_back(update);
  }
  for (const auto& [index, updates] : byState) {
    const layers::OwnedState& buffer = states()[index];
    enter(buffer.owner);
    b_.placement = b_.placement.withPhase(ir::Phase::Update);
    const Value old = b_.state(buffer.state.name, layers::stateType(b_, buffer.state));
    Value value = old;
    for (const layers::BufferUpdate& update : updates) {
      const Value given = ir::typeOf(value).isFloat() ? b_.detach(update.value) : update.value;
      if (update.momentum == 1) {
        value = given;
      } else {
        const Value kept = b_.mul(value, 1 - update.momentum);
        value = b_.add(kept, b_.mul(given, update.momentum));
      }
    }
    for (const Value fault : faults) value = b_.select(b_.equal(fault, 0), value, old);
    b_.assign(buffer.state.name, value);
  }
}

void EntryBuilder::buildMinimize(const Entry& entry, const std::vector<size_t>& order) {
  buildOutput(*entry.loss, ir::OutputRole::Loss);
  std::vector<std::string> names;
  for (const layers::OwnedState& owned : states()) {
    if (owned.state.name.starts_with(entry.name + "/")) {
      model_.layers[owned.owner].spec.fail(
          fmt::format("names that start with {} are those of that entry's optimizer", quote(entry.name + "/")));
    }
    if (owned.state.role == plan::State::Role::Parameter) names.push_back(owned.state.name);
  }
  requireMatches(entry.parameters, names, "parameter");

  std::set<size_t> read;
  for (const size_t layer : order) read.insert(built_[layer].states.begin(), built_[layer].states.end());
  std::vector<const plan::State*> trained;
  for (const size_t index : read) {
    const std::string& name = states()[index].state.name;
    if (!states()[index].trainable || (!entry.parameters.empty() && !anyCovers(entry.parameters, name))) continue;
    trained.push_back(&states()[index].state);
  }
  if (trained.empty()) {
    failAt(entry.location,
           fmt::format("entry {} has nothing to train: {} depends on no trainable parameter{}", quote(entry.name),
                       quote(entry.loss->name), entry.parameters.empty() ? "" : " that 'parameters' matches"));
  }

  b_.location = locate(b_.getContext(), entry.location);
  buildMinimizeOp(b_, entry, trained, names, warnings_);
}

}  // namespace plait::frontend
