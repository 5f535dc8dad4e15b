#include "ir/frontend/json/import.h"

#include <numeric>

#include "ir/frontend/json/entry_builder.h"
#include "ir/frontend/json/optimizer_flags.h"
#include "ir/frontend/json/parameters.h"
#include "ir/frontend/json/shifted_inputs.h"
#include "ir/frontend/json/strategy.h"
#include "ir/frontend/layers/registry.h"
#include "runtime/plan/context_axis.h"
#include "runtime/plan/expert_axes.h"

namespace plait::frontend {
namespace {

// These enumerations list the same cases in the same order.
static_assert(static_cast<int>(PlaceRule::Split::Row) == static_cast<int>(ir::LinearSplit::Row));
static_assert(static_cast<int>(plan::State::Role::Constant) == static_cast<int>(ir::StateRole::Constant));
static_assert(static_cast<int>(plan::Initializer::Kind::Sines) == static_cast<int>(ir::InitKind::Sines));

mlir::ArrayAttr patternList(mlir::Builder& b, std::span<const LocatedPattern> patterns) {
  std::vector<llvm::StringRef> texts;
  for (const LocatedPattern& item : patterns) texts.emplace_back(item.pattern.text());
  return texts.empty() ? nullptr : b.getStrArrayAttr(texts);
}

using Axes = std::vector<ir::MeshAxis>;

/// Tensor shards are neighbours, since they talk most. Context shards come next, and then the other replicas among
/// which ZeRO shards. `replicas` includes the context shards.
Axes axesOf(const Strategy& strategy, int64_t replicas, int64_t contextShards, int64_t shards) {
  const int64_t sharing = strategy.zeroGroupAmong(replicas, contextShards);
  std::vector<ir::MeshAxis> axes = {{kDataAxis, ir::AxisRole::Data, sharing / contextShards}};
  if (strategy.hasContextShards())
    axes.push_back({.name = plan::kContextAxis, .role = ir::AxisRole::Data, .size = contextShards, .context = true});
  axes.push_back({kTensorAxis, ir::AxisRole::Tensor, shards});
  if (strategy.zeroGroup > 0) axes.insert(axes.begin(), {kReplicateAxis, ir::AxisRole::Data, replicas / sharing});
  return axes;
}

/// Follows each axis by its inner part that deals out experts. The nearest replicas do that first, and tensor shards
/// last.
Axes withExpertAxes(const Axes& axes, int64_t expertShards) {
  Axes finer;
  for (const ir::MeshAxis& axis : axes)
    finer.insert(finer.end(), {axis, {axis.name + plan::kExpertAxisSuffix, axis.role, 1, axis.context, true}});
  for (const ir::AxisRole role : {ir::AxisRole::Data, ir::AxisRole::Tensor}) {
    for (size_t index = axes.size(); index-- > 0;) {
      if (axes[index].role != role) continue;
      const int64_t members = finer[2 * index + 1].size = std::gcd(expertShards, axes[index].size);
      finer[2 * index].size /= members;
      expertShards /= members;
    }
  }
  return finer;
}

/// The regular strategy's, and then each rule's. All have the same axes, and no expert axis that none of them needs.
std::vector<Axes> meshesOf(const Strategy& strategy) {
  std::vector<Axes> meshes = {
      withExpertAxes(axesOf(strategy, int64_t{strategy.dp} * strategy.cp, strategy.cp, strategy.tp), strategy.ep)};
  for (const PlaceRule& rule : strategy.rules) {
    const Axes axes = axesOf(strategy, std::ssize(rule.devices) / rule.shards, rule.contextShards, rule.shards);
    meshes.push_back(withExpertAxes(axes, rule.expertShards));
  }
  for (int64_t index = std::ssize(meshes[0]); index-- > 0;) {
    if (llvm::any_of(meshes, [&](const Axes& mesh) { return !mesh[index].expert || mesh[index].size > 1; })) continue;
    for (Axes& mesh : meshes) mesh.erase(mesh.begin() + index);
  }
  return meshes;
}

/// FP8 is bf16 in all but some matmuls.
ir::Precision basePrecision(const Strategy& strategy) {
  const std::string name = strategy.precision.value_or("f32");
  return name == "f32" ? ir::Precision::F32 : name == "tf32" ? ir::Precision::TF32 : ir::Precision::BF16;
}

void declareStrategy(mlir::OpBuilder& b, const Model& model, const Strategy& strategy, ir::Precision precision) {
  const std::vector<Axes> meshes = meshesOf(strategy);
  llvm::SmallVector<llvm::StringRef> zeroAxes;
  for (const ir::MeshAxis& axis : meshes[0])
    if (axis.role == ir::AxisRole::Data && !axis.name.starts_with(kReplicateAxis)) zeroAxes.push_back(axis.name);
  ir::StrategyOp::create(b, b.getUnknownLoc(), model.name, strategy.summary(), precision,
                         ir::MeshAttr::get(b.getContext(), meshes[0]), strategy.pp, strategy.virtualStages,
                         strategy.microbatches, strategy.schedule, strategy.zero, strategy.sequenceParallel,
                         static_cast<uint64_t>(strategy.bucketMb * (1 << 20)), patternList(b, strategy.recompute),
                         strategy.recomputeBlocks, strategy.zeroGroup > 0 ? b.getStrArrayAttr(zeroAxes) : nullptr,
                         strategy.recomputeCheap, strategy.tpChunks, strategy.lossChunks, strategy.precision == "fp8");
  for (auto [rule, mesh] : llvm::zip(strategy.rules, llvm::drop_begin(meshes))) {
    ir::RuleOp::create(b, locate(b.getContext(), rule.location), patternList(b, rule.layers), rule.devices,
                       ir::MeshAttr::get(b.getContext(), mesh), static_cast<ir::LinearSplit>(rule.split));
  }
}

void declareLayers(mlir::OpBuilder& b, const Model& model) {
  std::vector<const Call*> around;
  auto next = model.calls.begin();
  for (auto [index, layer] : llvm::enumerate(model.layers)) {
    for (; next != model.calls.end() && next->begin <= index; ++next) around.push_back(&*next);
    std::erase_if(around, [end = index](const Call* call) { return call->end <= end; });
    std::vector<llvm::StringRef> scopes;
    mlir::StringAttr instance;
    for (const Call* call : around) {
      scopes.emplace_back(call->path);
      if (call->repeatedInstance && !instance) instance = b.getStringAttr(call->path);
    }
    ir::LayerOp::create(b, locate(b.getContext(), layer.spec.location()), layer.path,
                        layers::signatures()[layer.signature].op, instance,
                        scopes.empty() ? nullptr : b.getStrArrayAttr(scopes));
  }
}

void declareState(ir::Builder& b, const Layer& owner, const plan::State& state, ir::Precision precision) {
  const plan::Initializer& start = state.initializer;
  // No update needs a base weight's other bits, so it has no f32 master.
  const DType stored = state.base && precision == ir::Precision::BF16 ? DType::BF16 : state.dtype;
  ir::DeclareStateOp::create(b, locate(b.getContext(), owner.spec.location()), state.name, owner.path,
                             mlir::TypeAttr::get(layers::stateType(b, state).withDtype(stored)),
                             static_cast<ir::StateRole>(state.role), static_cast<ir::InitKind>(start.kind),
                             start.scale != 0 ? b.getF64FloatAttr(start.scale) : nullptr,
                             start.values.empty() ? nullptr : b.getDenseF64ArrayAttr(start.values),
                             start.zeroRow >= 0 ? b.getI64IntegerAttr(start.zeroRow) : nullptr, nullptr, nullptr);
}

mlir::OwningOpRef<mlir::ModuleOp> buildModule(mlir::MLIRContext& context, const Model& model, const Strategy& strategy,
                                              ir::Precision precision, Imported& result) {
  context.loadDialect<ir::PlaitDialect>();
  const mlir::Location file = locate(&context, model.document->location);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(file);
  EntryBuilder entries(context, model);
  for (const Entry& entry : model.entries) entries.build(entry, *module);
  llvm::append_range(result.warnings, entries.warnings());

  ir::Builder b(&context);
  b.setInsertionPointToStart(module->getBody());
  declareStrategy(b, model, strategy, precision);
  declareLayers(b, model);
  for (const DynamicSize& size : model.dynamicSizes)
    ir::DeclareSizeOp::create(b, file, size.name, size.bound, size.batch);
  for (auto [index, input] : llvm::enumerate(model.inputs)) {
    ir::DeclareInputOp::create(b, locate(&context, input.shape.location()), input.name,
                               mlir::TypeAttr::get(entries.inputType(index)),
                               input.fill ? b.getF64FloatAttr(*input.fill) : nullptr);
  }
  for (const layers::OwnedState& owned : entries.states()) {
    declareState(b, model.layers[owned.owner], owned.state, precision);
    if (owned.state.base) result.baseWeights.insert(owned.state.name);
    if (owned.state.lora) result.adapterMatrices[owned.state.name] = *owned.state.lora;
  }
  return module;
}

json::Value parseSource(const Source& source) {
  return source.text ? json::parse(*source.text, source.name) : json::parseFile(source.name);
}

}  // namespace

Imported importModel(mlir::MLIRContext& context, const Source& source, const CompileOptions& options) {
  Model model = readModel(parseSource(source), layers::signatures(), options.sizes);
  applyOptimizerFlags(options.optimizer, model);
  model.checksIndicesOnDevices = options.checkIndicesOnDevices;
  const json::Value file = options.strategy ? parseSource(*options.strategy) : json::Value();
  StrategyFlags flags = options.flags;
  if (!flags.precision && options.precision != "f32") flags.precision = options.precision;
  const Strategy strategy = readStrategy(options.strategy ? &file : nullptr, flags, model);
  Imported result{.warnings = model.warnings};
  result.precisionByDefault = !strategy.precision;
  result.module = buildModule(context, model, strategy, basePrecision(strategy), result);
  result.shiftedInputs = findShiftedInputs(*result.module);
  llvm::append_range(result.warnings, strategy.warnings);
  return result;
}

std::vector<plan::State> listParameters(json::Value document) {
  const Model model = readModel(std::move(document), layers::signatures());
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<ir::PlaitDialect>();
  const EntryBuilder checked(context, model);
  std::vector<plan::State> parameters;
  for (const layers::OwnedState& owned : checked.states()) {
    if (owned.state.role == plan::State::Role::Constant) continue;
    parameters.push_back(owned.state);
    parameters.back().dtype = computeType(owned.state.dtype);
  }
  return parameters;
}

std::vector<LayerSummary> listLayers(json::Value document) {
  std::set<std::string> owners;
  for (const plan::State& state : listParameters(document)) {
    // A `parameter` layer has its state's name, and any other layer that name but for the last part.
    if (state.role == plan::State::Role::Parameter)
      owners.insert({state.name, state.name.substr(0, state.name.rfind('.'))});
  }
  const Model model = readModel(std::move(document), layers::signatures());
  std::vector<LayerSummary> all;
  all.reserve(model.layers.size());
  for (const Layer& layer : model.layers) {
    const bool hasParameters = owners.contains(layer.path) || (layer.share && all[*layer.share].hasParameters);
    all.push_back({layer.path, layers::signatures()[layer.signature].op, layer.spec.location(), hasParameters});
  }
  return all;
}

}  // namespace plait::frontend
