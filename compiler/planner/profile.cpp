#include "compiler/planner/profile.h"

#include "codegen/to_plan.h"
#include "compiler/driver/pipeline.h"
#include "ir/declarations.h"
#include "ir/frontend/json/import.h"
#include "ir/primitive.h"
#include "ir/routed_rows.h"
#include "mlir/IR/Diagnostics.h"
#include "passes/op_kinds.h"
#include "passes/partition/experts.h"
#include "support/text.h"

namespace plait::planner {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

int64_t unitsOf(const AxisSharding& axisSharding) {
  int64_t units = 0;
  for (const Segment& segment : axisSharding.segments) units = std::max(units, segment.count.atBounds());
  return units;
}

Amount operator*(const Amount& a, const Amount& b) {
  return {a.whole * b.whole,    std::max(a.rows, b.rows), std::max(a.units, b.units), std::max(a.experts, b.experts),
          a.logits || b.logits, a.routed || b.routed};
}

/// Whether dimension 0 counts experts: in their matrices, the gradients of those, and the offsets of their rows.
bool countsExperts(Value value) {
  if (routingOf(value)) return false;
  return value.getDefiningOp<GroupedWeightGradOp>() || llvm::any_of(value.getUsers(), [](Operation* user) {
           return llvm::isa<GroupedMatmulOp>(user) ||
                  (llvm::isa<TransposeOp>(user) && countsExperts(user->getResult(0)));
         });
}

Amount extentOf(Value value, int32_t dim) {
  const auto units = [&](llvm::StringRef axis) {
    return shardingOf(value)[axis].splits(dim) ? unitsOf(shardingOf(value)[axis]) : 0;
  };
  const int64_t whole = shapeOf(value)[dim].atBounds();
  return {.whole = static_cast<double>(whole),
          .rows = units(frontend::kDataAxis),
          .units = units(frontend::kTensorAxis),
          .experts = dim == 0 && countsExperts(value) ? whole : 0,
          .routed = dim == 0 && routingOf(value)};
}

Amount elementsOf(Value value) {
  Amount amount;
  for (int32_t dim = 0; dim < typeOf(value).rank(); ++dim) amount = amount * extentOf(value, dim);
  return amount;
}

double widthOf(Value value) { return static_cast<double>(plan::byteWidth(codegen::dtypeOf(value))); }

Amount bytesOf(Value value) { return elementsOf(value) * Amount{widthOf(value)}; }

/// Whether the op is an instruction of its own, whose operands and results are in memory.
bool standsAlone(Operation* op) { return llvm::isa<Primitive, ReshardOp, StateOp>(op); }

Value throughViews(Value value) {
  while (isView(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value;
}

size_t passOf(Operation* op) { return std::min<size_t>(static_cast<size_t>(placementOf(op).getPhase()), 2); }

Work::Call callOf(Primitive op) {
  Work::Call call{.op = schemaOf(op).name, .attributes = numericAttributesOf(op)};
  for (const CallOperand& operand : operandsOf(op)) {
    call.operands.push_back({operand.schema->name, codegen::dtypeOf(operand.value)});
    for (const Dims& dims : operand.axes) {
      Amount& extent = call.operands.back().shape.emplace_back();
      for (const int32_t dim : dims) extent = extent * extentOf(operand.value, dim);
    }
  }
  return call;
}

void addCollective(ReshardOp op, Work& work) {
  using Kind = plan::Collective::Kind;
  const Value input = op->getOperand(0);
  const AxisSharding& from = shardingOf(input)[frontend::kTensorAxis];
  const AxisSharding& to = shardingOf(op->getResult(0))[frontend::kTensorAxis];
  // Parameters' gradients are summed once a step, in buckets.
  if (from == to || from.isReplicated() || (passOf(op) == 2 && passOf(input.getDefiningOp()) != 0)) return;
  Amount bytes = bytesOf(input);
  bytes.units = 0;
  work.collectives.push_back({!from.isPartial() ? Kind::AllGather
                              : to.isSplit()    ? Kind::ReduceScatter
                                                : Kind::AllReduce,
                              bytes});
}

void readSpans(const Declarations& declarations, Profile& profile) {
  std::vector<size_t> open;
  const auto extend = [](std::vector<Span>& spans, llvm::StringRef path, int32_t layer) {
    if (spans.empty() || spans.back().path != path) spans.push_back({path.str(), layer});
    spans.back().end = layer + 1;
  };
  for (int32_t index = 0; LayerOp layer : declarations.layers) {
    llvm::SmallVector<llvm::StringRef> paths;
    if (layer.getScopes()) llvm::append_range(paths, layer.getScopes()->getAsValueRange<mlir::StringAttr>());
    if (!paths.empty()) extend(profile.modules, paths.front(), index);
    if (layer.getInstance()) extend(profile.blocks, *layer.getInstance(), index);
    paths.push_back(layer.getPath());
    for (auto [depth, path] : llvm::enumerate(paths)) {
      if (depth >= open.size() || profile.spans[open[depth]].path != path) {
        open.resize(depth);
        open.push_back(profile.spans.size());
        profile.spans.push_back({path.str(), index});
      }
      profile.spans[open[depth]].end = index + 1;
    }
    ++index;
  }
  if (profile.blocks.empty()) profile.blocks = profile.modules;
}

class EntryReader {
 public:
  EntryReader(const Declarations& declarations, Profile& profile)
      : profile_(profile), layers_(declarations.layers.size()) {
    for (LayerOp layer : declarations.layers) {
      positions_.try_emplace(layer.getPathAttr(), positions_.size());
      if (layer.getKind() == "cross_entropy") losses_.insert(layer.getPathAttr());
    }
  }

  void read(EntryOp entry) && {
    for (OutputOp output : entry.getOps<OutputOp>()) {
      if (output.getRole() == OutputRole::Gradient) trained_.insert(output.getNameAttr());
    }
    for (ReduceOp reduce : entry.getOps<ReduceOp>()) {
      if (reduce.getReduction() == Reduction::Max && losses_.contains(placementOf(reduce.getOperation()).getLayer()))
        logitShapes_.push_back(shapeOf(reduce->getOperand(0)));
    }
    for (Operation& op : *entry.getBody()) {
      if (passes::isFree(&op, free_)) free_.insert(&op);
      if (free_.contains(&op) || op.getNumResults() == 0 || passes::isUpdate(&op)) continue;
      if (passOf(&op) == 0) addEdges(&op);
      if (!isView(&op)) addOp(&op);
    }
    std::map<LayerCosts, int32_t> known;
    for (const LayerCosts& layer : layers_) {
      const auto [kind, fresh] = known.try_emplace(layer, static_cast<int32_t>(known.size()));
      if (fresh) profile_.kinds.push_back(layer);
      profile_.kindOf.push_back(kind->second);
    }
  }

 private:
  int32_t positionOf(Operation* op) const { return positions_.lookup(placementOf(op).getLayer()); }

  void addEdges(Operation* op) {
    for (const Value result : op->getResults()) {
      std::set<int32_t> readers;
      for (Operation* user : result.getUsers()) {
        if (passOf(user) == 0 && user->getNumResults() > 0) readers.insert(positionOf(user));
      }
      readers.erase(positionOf(op));
      if (readers.empty()) continue;
      profile_.edges.push_back(
          {positionOf(op), {readers.begin(), readers.end()}, bytesOf(result), llvm::isa<StateOp>(op)});
    }
  }

  void addOp(Operation* op) {
    LayerCosts& layer = layers_[positionOf(op)];
    Work& work = layer.passes[passOf(op)];
    if (auto state = llvm::dyn_cast<StateOp>(op)) {
      (trained_.contains(state.getNameAttr()) ? layer.trained : layer.frozen).push_back(elementsOf(state));
    } else if (auto primitive = llvm::dyn_cast<Primitive>(op)) {
      work.calls.push_back(callOf(primitive));
    } else if (auto reshard = llvm::dyn_cast<ReshardOp>(op)) {
      addCollective(reshard, work);
    }
    addExchanges(op, work);
    for (const Value operand : op->getOperands()) addRead(op, throughViews(operand), layer);
  }

  /// What context and expert shards would exchange for the op.
  void addExchanges(Operation* op, Work& work) {
    llvm::TypeSwitch<Operation*>(op)
        .Case<AttentionOp, AttentionGradOp>([&](auto attention) {
          profile_.sequence = std::max(profile_.sequence, shapeOf(attention.getQ())[1].atBounds());
          for (int times = llvm::isa<AttentionGradOp>(op) ? 2 : 1; times > 0; --times)
            work.keysAndValues.insert(work.keysAndValues.end(), {bytesOf(attention.getK()), bytesOf(attention.getV())});
        })
        .Case<DispatchOp, CombineOp>([&](auto move) { work.routedTokens.push_back(bytesOf(move.getTokens())); })
        .Case([&](SortByExpertOp sort) {
          const int64_t experts = shapeOf(sort.getOffsets())[0].atBounds();
          if (experts <= profile_.experts) return;
          profile_.experts = experts;
          profile_.picks = shapeOf(sort.getPicks()).back().atBounds();
        });
  }

  /// Ops between two that stand alone count as one kernel, so only what enters or leaves it is in memory.
  void addRead(Operation* reader, Value value, LayerCosts& layer) {
    Operation* maker = value.getDefiningOp();
    if (free_.contains(maker) || llvm::isa<StateOp>(maker)) return;
    const bool saved = passOf(maker) == 0 && passOf(reader) != 0;
    if (!saved && !standsAlone(maker) && !standsAlone(reader)) return;
    Amount bytes = bytesOf(value);
    bytes.logits = llvm::is_contained(logitShapes_, shapeOf(value));
    if (saved && saved_.insert(value).second) layer.saved.push_back(bytes);
    if (stored_.insert(value).second) {
      LayerCosts& owner = layers_[positionOf(maker)];
      if (bytes.rows > 0) owner.stored.push_back(bytes);
      if (!standsAlone(maker)) owner.passes[passOf(maker)].traffic.push_back(bytes);
    }
    if (!standsAlone(reader) && read_.insert({value, positionOf(reader) * 2 + (passOf(reader) != 0)}).second) {
      layer.passes[passOf(reader)].traffic.push_back(bytes);
    }
  }

  Profile& profile_;
  std::vector<LayerCosts> layers_;
  llvm::DenseMap<mlir::StringAttr, int32_t> positions_;
  llvm::DenseSet<mlir::StringAttr> losses_;
  std::vector<llvm::ArrayRef<Extent>> logitShapes_;
  llvm::DenseSet<mlir::StringAttr> trained_;
  llvm::DenseSet<Operation*> free_;
  llvm::DenseSet<Value> saved_;
  llvm::DenseSet<Value> stored_;
  llvm::DenseSet<std::pair<Value, int32_t>> read_;
};

/// As `Profile::optimizerStates`, in a module with no other entry.
double optimizerStatesOf(const Declarations& declarations, EntryOp entry) {
  const auto elements = [](TensorType type) { return static_cast<double>(type.elements().atBounds()); };
  double states = 0;
  double trained = 0;
  for (DeclareStateOp state : declarations.states) {
    if (state.getRole() == StateRole::Optimizer && state.getType().isFloat()) states += elements(state.getType());
  }
  for (OutputOp output : entry.getOps<OutputOp>()) {
    if (output.getRole() == OutputRole::Gradient) trained += elements(typeOf(output.getValue()));
  }
  return states / std::max(trained, 1.0);
}

/// Erases the others.
EntryOp keepEntry(mlir::ModuleOp module, const std::string& name) {
  std::vector<EntryOp> entries = Declarations(module).entries;
  auto kept = llvm::find_if(entries, [&](EntryOp entry) {
    return name.empty() ? entry.getLearningRate().has_value() : entry.getName() == name;
  });
  if (kept == entries.end() && !name.empty()) {
    std::vector<std::string> names;
    names.reserve(entries.size());
    for (EntryOp entry : entries) names.push_back(entry.getName().str());
    throw InputError("the model has no entry " + quote(name) + suggestion(name, names));
  }
  const EntryOp chosen = kept == entries.end() ? entries.front() : *kept;
  for (EntryOp entry : entries) {
    if (entry != chosen) entry.erase();
  }
  return chosen;
}

}  // namespace

Profile profileModel(const Source& model, CompileOptions options, const std::string& entry, Variant variant) {
  // Under ZeRO no projections are merged, so each weight counts for its own layer.
  options.flags = {.dp = 2, .tp = 2, .zero = 1, .sequenceParallel = variant.sequenceParallel};
  options.flags.recomputeCheap = variant.recomputeCheap;
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  // Warnings about this strategy would mislead: it is nobody's.
  const mlir::ScopedDiagnosticHandler quiet(&context, [](mlir::Diagnostic&) {});
  const frontend::Imported imported = frontend::importModel(context, model, options);
  mlir::ModuleOp module = *imported.module;
  EntryOp chosen = keepEntry(module, entry);
  driver::runPipeline(module, {.through = "lower-precision", .verification = driver::Verification::Never});
  const Declarations declarations(module);
  Profile profile{.entry = chosen.getName().str(),
                  .trains = chosen.getLearningRate().has_value(),
                  .precision = codegen::toPlan(declarations.strategy.getPrecision())};
  profile.optimizerStates = optimizerStatesOf(declarations, chosen);
  profile.frozenInBf16 = profile.precision == plan::Precision::BF16 && !imported.baseWeights.empty();
  for (DeclareSizeOp size : module.getOps<DeclareSizeOp>()) {
    if (size.getBatch()) profile.batch = std::max(profile.batch, static_cast<int64_t>(size.getBound()));
  }
  profile.amongExperts = passes::layersAmongExperts(declarations);
  readSpans(declarations, profile);
  EntryReader(declarations, profile).read(chosen);
  return profile;
}

}  // namespace plait::planner
