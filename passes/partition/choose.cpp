#include "passes/partition/choose.h"

#include <limits>

#include "passes/chunking/chunk_counts.h"
#include "passes/op_kinds.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;

namespace {

/// Moving a parameter costs more than any activation: it would be held twice, and sent in every step.
constexpr double kWeightPenalty = 1e9;

/// On current GPUs, about this much arithmetic takes as long as it does to send a peer one byte of an f32 tensor.
double flopsPerByteSent(Precision precision) { return precision == Precision::F32 ? 150 : 1000; }

/// An op's shardings, fixed one axis at a time from the outermost.
class Assignment {
 public:
  explicit Assignment(Operation* op)
      : op_(op), shardings_{std::vector<Sharding>(op->getNumOperands()), std::vector<Sharding>(op->getNumResults())} {
    for (unsigned index = 0; index < op->getNumOperands(); ++index) ports_.push_back({false, index});
    for (unsigned index = 0; index < op->getNumResults(); ++index) ports_.push_back({true, index});
  }

  /// A dimension that an outer axis has split can only be cut further along the same segments.
  bool allows(const Cut& cut) {
    return llvm::all_of(ports_, [&](Port port) {
      const AxisSharding axisSharding = cut.at(op_, port);
      return !axisSharding.isSplit() ||
             llvm::all_of(llvm::make_second_range(at(port).axes()), [&](const AxisSharding& outer) {
               return !outer.splits(axisSharding.dim) || outer == axisSharding;
             });
    });
  }

  void apply(const MeshAxis& axis, const Cut& cut) {
    for (Port port : ports_) at(port).set(axis, cut.at(op_, port));
    if (cut.factor && !cut.factor->name.empty()) shardings_.cuts[axis.name] = {cut.factor->name.str(), cut.segments};
  }

  Sharding& at(Port port) { return (port.result ? shardings_.results : shardings_.operands)[port.index]; }
  const std::vector<Port>& ports() const { return ports_; }
  OpShardings take() { return std::move(shardings_); }

 private:
  Operation* op_;
  OpShardings shardings_;
  std::vector<Port> ports_;
};

/// Appends the cuts under which the tensor at `port` is split as `axisSharding`, or as nearly as each factor can.
void addCutsGiving(std::vector<Cut>& cuts, Operation* op, const std::vector<Factor>& factors, Port port,
                   const AxisSharding& axisSharding) {
  for (const Factor& factor : factors)
    if (useAt(factor, port) && axisSharding.splits(useAt(factor, port)->dim))
      cuts.push_back(cutGiving(op, factor, port, axisSharding.segments));
}

class Chooser {
 public:
  Chooser(const Situation& situation, const MeshAxis& axis, Assignment& assignment)
      : situation_(situation),
        op_(situation.op),
        axis_(axis),
        assignment_(assignment),
        factors_(usableFactors(op_, axis.size, axis.context)) {
    // Routed rows lie as their routing says.
    std::erase_if(factors_, [](const Factor& factor) { return factor.size.asRouted(); });
    if (axis.role == AxisRole::Tensor || (axis.context && keepOnlyPositions())) return;
    const auto countsSamples = [](const Factor& factor) { return factor.size.dependsOnBatch(); };
    if (axis.expert && llvm::none_of(factors_, countsSamples) && takesDealtExperts()) return;
    // Without samples, replicas may still share out arithmetic. Over micro-batches such an op simply runs once.
    cutsSamples_ =
        axis.role == AxisRole::Microbatch || !llvm::isa<Arithmetic>(op_) || llvm::any_of(factors_, countsSamples);
    if (cutsSamples_) std::erase_if(factors_, std::not_fn(countsSamples));
  }

  void run() {
    if (keepsPartial()) {
      for (Port port : assignment_.ports()) assignment_.at(port).set(axis_, produced(0));
      return;
    }
    std::optional<Cut> cut = cheapest(mirroredCuts());
    if (!cut && axis_.role == AxisRole::Tensor) cut = cheapest(parameterCuts());
    if (!cut) cut = cheapest(candidates());
    // Arithmetic that nothing around it splits may be worth a split of its own.
    if (cut && !cut->factor && llvm::isa<Arithmetic>(op_)) {
      std::vector<Cut> cuts = {*cut};
      addPlainCuts(cuts);
      cut = cheapest(cuts);
    }
    if (cut) assignment_.apply(axis_, *cut);
  }

 private:
  /// Whether an operand is the weights of this member's experts, or their gradient. Those should stay where they are.
  bool takesDealtExperts() const {
    return llvm::any_of(llvm::seq(op_->getNumOperands()), [&](unsigned operand) {
      return produced(operand).isSplit() &&
             (situation_.operands[operand].weight || placementOf(op_).getPhase() == Phase::Weight);
    });
  }

  /// Leaves context shards the factors that count positions. False if there are none, and they should share out the
  /// samples as replicas do. That is not worth starting for an op that costs no arithmetic.
  bool keepOnlyPositions() {
    const auto counts = [&](const Factor& factor) { return situation_.sequences->countsPositions(op_, factor); };
    const auto isSplit = [&](unsigned operand) { return produced(operand).isSplit(); };
    if (llvm::none_of(factors_, counts) &&
        (llvm::isa<Arithmetic>(op_) || llvm::any_of(llvm::seq(op_->getNumOperands()), isSplit)))
      return false;
    std::erase_if(factors_, std::not_fn(counts));
    cutsSamples_ = cutsPositions_ = true;
    return true;
  }

  /// Of the cuts that outer axes allow, the first that costs least.
  std::optional<Cut> cheapest(const std::vector<Cut>& cuts) {
    std::optional<Cut> best;
    double least = std::numeric_limits<double>::infinity();
    for (const Cut& cut : cuts) {
      if (!assignment_.allows(cut)) continue;
      const double cost = operandTraffic(cut) + resultTraffic(cut) + repeatedWork(cut);
      if (cost >= least) continue;
      least = cost;
      best = cut;
    }
    return best;
  }

  void addPlainCuts(std::vector<Cut>& cuts) const {
    for (const Factor& factor : factors_) cuts.push_back(plainCut(op_, factor));
  }

  std::vector<Cut> mirroredCuts() const {
    const auto mirrored = situation_.mirrored.find(axis_.name);
    if (mirrored == situation_.mirrored.end()) return {};
    for (const Factor& factor : factors_)
      if (factor.name == mirrored->second.factor) return {{&factor, mirrored->second.segments}};
    return {};
  }

  /// A parameter's gradient stays a partial sum until it has the parameter's shape, in which ZeRO can scatter it.
  bool keepsPartial() const {
    return llvm::isa<ReshapeOp, TransposeOp>(op_) && placementOf(op_).getPhase() == Phase::Weight &&
           produced(0).isPartial();
  }

  /// In the order of preference.
  std::vector<Cut> candidates() {
    if (cutsPositions_) return positionCuts();
    std::vector<Cut> cuts = followingOperands();
    for (auto [index, hint] : llvm::enumerate(situation_.hints))
      if (hint) addCutsGiving(cuts, op_, factors_, {true, static_cast<unsigned>(index)}, (*hint)[axis_]);
    if (cutsSamples_) {
      for (Port port : assignment_.ports())
        addCutsGiving(cuts, op_, factors_, port, assignment_.at(port)[kMicrobatchAxis]);
      addPlainCuts(cuts);
    } else {
      if (situation_.sequenceParallel && axis_.role == AxisRole::Tensor) addSequenceCuts(cuts);
      cuts.emplace_back();
    }
    return cuts;
  }

  std::vector<Cut> positionCuts() const {
    std::vector<Cut> cuts;
    cuts.reserve(factors_.size());
    for (const Factor& factor : factors_) cuts.push_back(situation_.sequences->cut(op_, factor));
    return cuts;
  }

  std::vector<Cut> followingOperands() {
    std::vector<Cut> cuts;
    for (unsigned index = 0; index < situation_.operands.size(); ++index)
      addCutsGiving(cuts, op_, factors_, {false, index}, produced(index));
    for (const Factor& factor : factors_) {
      if (factor.joined != Factor::Joined::Operands || cuts.empty()) continue;
      // Every piece of a concatenation keeps its own segments.
      Cut joint{&factor};
      const Cut plain = plainCut(op_, factor);
      for (unsigned index = 0; index < situation_.operands.size(); ++index)
        llvm::append_range(joint.segments, produced(index).splits(factor.results[0]->dim)
                                               ? produced(index).segments
                                               : Segments{plain.segments[index]});
      cuts.push_back(cutGiving(op_, factor, {true, 0}, joint.segments));
    }
    return cuts;
  }

  /// Each shard has a part of each segment, so that a gather or a scatter of one segment is one range of positions:
  /// a chunk for `overlap-collectives`.
  Segments sequenceSegments(llvm::ArrayRef<Extent> shape) const {
    const Mesh& mesh = situation_.mesh;
    const int64_t rows =
        product(shape.drop_back()).atBounds() / (mesh.count(AxisRole::Microbatch) * mesh.count(AxisRole::Data));
    const int64_t rowBytes = shape.back().atBounds() * (situation_.precision >= Precision::BF16 ? 2 : 4);
    const int64_t chunks = std::min(collectiveChunks(situation_.strategy, rows, rows * rowBytes), shape[1].atBounds());
    Segments segments;
    for (const Extent& count : evenParts(shape[1], std::max<int64_t>(chunks, 1))) segments.push_back({count, 1});
    return segments;
  }

  /// A sum over shards is scattered along the sequence instead of being given to all.
  void addSequenceCuts(std::vector<Cut>& cuts) {
    for (unsigned index = 0; index < situation_.operands.size(); ++index) {
      const llvm::ArrayRef<Extent> shape = shapeOf(op_->getOperand(index));
      if (!produced(index).isPartial() || shape.size() < 3 || shape.back() == 1) continue;
      AxisSharding sequence = AxisSharding::split(1, sequenceSegments(shape));
      // Tensor shards cut further what their context shard has.
      for (const MeshAxis& outer : situation_.mesh.axes())
        if (const AxisSharding& held = assignment_.at({false, index})[outer]; outer.context && held.splits(1))
          sequence = held;
      addCutsGiving(cuts, op_, factors_, {false, index}, sequence);
    }
  }

  /// The only cuts to consider if the op decides a parameter's sharding.
  std::vector<Cut> parameterCuts() {
    for (auto [index, supply] : llvm::enumerate(situation_.operands)) {
      if (!supply.open) continue;
      if (llvm::isa<ContractOp>(op_)) return matmulCuts(static_cast<unsigned>(index));
      if (llvm::isa<ConvolutionOp, ConvolutionTransposeOp>(op_) && index == 1) return convolutionCuts();
      if (llvm::isa<GroupedMatmulOp>(op_) && index == 1) return expertCuts();
      if (auto gather = llvm::dyn_cast<GatherRowsOp>(op_); gather && index == 0 && isVocabulary(gather))
        for (const Factor& factor : factors_)
          if (!factor.results[0]) return {plainCut(op_, factor)};
    }
    return {};
  }

  /// A table that is worth the sum over shards which each lookup then costs.
  static bool isVocabulary(GatherRowsOp gather) {
    const llvm::ArrayRef<Extent> shape = shapeOf(gather.getTable());
    return llvm::any_of(gather.getTable().getUsers(), llvm::IsaPred<ContractOp>) ||
           (shape[0].atBounds() >= shape[1].atBounds() && typeOf(gather.getIds()).elements().dependsOnBatch());
  }

  /// By rows where the features arrive split, so that a pair of layers needs one sum, unless the layer widens them so
  /// much that gathering them is cheaper. Else by columns.
  std::vector<Cut> matmulCuts(unsigned weight) {
    const unsigned data = 1 - weight;
    for (const Factor& factor : factors_) {
      if (factor.results[0] || situation_.split == LinearSplit::Column) continue;
      if (produced(data).splits(factor.operands[data]->dim) &&
          (situation_.split == LinearSplit::Row ||
           situation_.outlook.rowsOverColumns(llvm::cast<ContractOp>(op_), weight) <= 0))
        return {cutGiving(op_, factor, {false, data}, produced(data).segments)};
      if (situation_.split == LinearSplit::Row) return {plainCut(op_, factor)};
    }
    for (const Factor& factor : factors_)
      if (!factor.operands[data])
        return {
            cutGiving(op_, factor, {true, 0}, demandedSegments(op_->getResult(0), factor.results[0]->dim, axis_.size))};
    return {};
  }

  /// By groups if there are several. Else by the channels that it reads where those arrive split, so that a pair of
  /// layers needs one sum, and otherwise by those that it writes.
  std::vector<Cut> convolutionCuts() {
    for (const Factor& factor : factors_)
      if (factor.operands[0] && factor.operands[1] && produced(0).splits(factor.operands[0]->dim))
        return {cutGiving(op_, factor, {false, 0}, produced(0).segments)};
    for (const Factor& factor : factors_)
      if (factor.operands[1] && factor.results[0]) return {plainCut(op_, factor)};
    return {};
  }

  /// By the features that the experts read where those arrive split, and otherwise by those that they write.
  std::vector<Cut> expertCuts() {
    for (const Factor& factor : factors_)
      if (factor.operands[0] && produced(0).splits(1))
        return {cutGiving(op_, factor, {false, 0}, produced(0).segments)};
    for (const Factor& factor : factors_)
      if (factor.results[0])
        return {cutGiving(op_, factor, {true, 0}, demandedSegments(op_->getResult(0), 1, axis_.size))};
    return {};
  }

  AxisSharding produced(unsigned operand) const {
    const std::vector<Sharding>& shardings = situation_.operands[operand].shardings;
    return shardings.empty() ? AxisSharding() : shardings.front()[axis_];
  }

  double operandTraffic(const Cut& cut) const {
    double bytes = 0;
    for (auto [index, supply] : llvm::enumerate(situation_.operands)) {
      const AxisSharding needed = cut.at(op_, {false, static_cast<unsigned>(index)});
      double times = supply.shardings.empty() ? 0 : 2;
      for (const Sharding& sharding : supply.shardings)
        times = std::min(times, trafficBetween(sharding[axis_], needed, axis_));
      bytes += times * (supply.weight ? kWeightPenalty : 1) * typeOf(op_->getOperand(index)).bytesAtBounds();
    }
    return bytes;
  }

  double resultTraffic(const Cut& cut) const {
    double bytes = 0;
    for (auto [index, hint] : llvm::enumerate(situation_.hints)) {
      const mlir::Value result = op_->getResult(index);
      const AxisSharding made = cut.at(op_, {true, static_cast<unsigned>(index)});
      const AxisSharding goal = hint ? (*hint)[axis_] : AxisSharding();
      if (hint || !made.isSplit() || (axis_.role != AxisRole::Tensor && !cutsSamples_)) {
        bytes += trafficBetween(made, goal, axis_) * typeOf(result).bytesAtBounds();
      } else if (axis_.role == AxisRole::Tensor) {
        bytes += situation_.outlook.gatherCost(result, made.dim);
      }
    }
    return bytes;
  }

  /// The arithmetic that each member does beyond its share, in the bytes that could be sent meanwhile.
  double repeatedWork(const Cut& cut) const {
    auto arithmetic = llvm::dyn_cast<Arithmetic>(op_);
    if (!arithmetic || cutsSamples_) return 0;
    int64_t parts = cut.factor ? cut.factor->size.atBounds() : 1;
    if (cut.factor && cut.factor->size.dependsOnBatch())
      parts /= situation_.mesh.count(AxisRole::Microbatch) * situation_.mesh.count(AxisRole::Data);
    const int64_t busy = std::clamp<int64_t>(parts, 1, axis_.size);
    return arithmetic.flops() * (1.0 / static_cast<double>(busy) - 1.0 / static_cast<double>(axis_.size)) /
           flopsPerByteSent(situation_.precision);
  }

  const Situation& situation_;
  Operation* op_;
  const MeshAxis& axis_;
  Assignment& assignment_;
  std::vector<Factor> factors_;
  bool cutsSamples_ = false;  ///< Or their positions.
  bool cutsPositions_ = false;
};

}  // namespace

OpShardings chooseShardings(const Situation& situation, bool (*cuts)(const MeshAxis&)) {
  Assignment assignment(situation.op);
  for (const MeshAxis& axis : situation.mesh.axes())
    if (axis.size > 1 && (!cuts || cuts(axis))) Chooser(situation, axis, assignment).run();
  return assignment.take();
}

OpShardings shardingsGiving(Operation* op, const Mesh& mesh, unsigned index, const Sharding& wanted) {
  Assignment assignment(op);
  const Port port{true, index};
  for (const MeshAxis& axis : mesh.axes()) {
    if (!wanted[axis].isSplit()) continue;
    const std::vector<Factor> factors = usableFactors(op, axis.size);
    std::vector<Cut> cuts;
    addCutsGiving(cuts, op, factors, port, wanted[axis]);
    const auto exact =
        llvm::find_if(cuts, [&](const Cut& cut) { return cut.at(op, port) == wanted[axis] && assignment.allows(cut); });
    if (exact != cuts.end()) assignment.apply(axis, *exact);
  }
  return assignment.take();
}

Sharding sampleSharding(llvm::ArrayRef<Extent> shape, const Mesh& mesh) {
  Sharding sharding;
  const auto* rows = llvm::find_if(shape, [](const Extent& extent) { return extent.dependsOnBatch(); });
  for (const MeshAxis& axis : mesh.axes())
    if (rows != shape.end() && axis.role != AxisRole::Tensor && axis.size > 1)
      sharding.set(axis, AxisSharding::split(static_cast<int32_t>(rows - shape.begin()), {{*rows, 1}}));
  return sharding;
}

}  // namespace plait::passes
