#include "passes/schedule/timeline.h"

#include <set>

#include "passes/op_kinds.h"
#include "passes/schedule/timetables.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;

namespace {

bool isLastMicrobatch(Operation* op) {
  auto collective = llvm::dyn_cast<CollectiveOp>(op);
  return collective && collective.getLastMicrobatch();
}

/// Whether the op's result is complete only when its loop has ended.
bool spansMicrobatches(Operation* op) { return llvm::isa<AccumulateOp, CollectOp>(op) || isLastMicrobatch(op); }

/// Whether `user` must wait for the end of the loop in which `source` runs.
bool waitsForLoop(Operation* source, Operation* user) { return spansMicrobatches(source) && !isLastMicrobatch(user); }

/// Whether an op of the weight phase costs arithmetic, or gathers an activation for one that does.
bool makesWeightGradient(Operation* op) {
  if (auto collective = llvm::dyn_cast<CollectiveOp>(op))
    return collective.getKind() == CollectiveKind::AllGather && collective.getCargo() == Cargo::Activation;
  return llvm::isa<ContractOp, ScaledMatmulOp, ScatterRowsOp, ConvolutionWeightGradOp, GroupedWeightGradOp>(op);
}

/// The stages for whose backward pass other devices wait.
std::set<int32_t> awaitedStages(const Declarations& declarations, EntryOp entry) {
  const auto firstDevice = [&](int32_t group) { return GroupOp(declarations.groups[group]).getDevices().front(); };
  std::set<int32_t> stages;
  for (TransferOp transfer : entry.getOps<TransferOp>()) {
    const PlacementAttr placement = placementOf(transfer.getResult());
    GroupOp source = declarations.groups[transfer.getSourceGroup()];
    if (placement.getPhase() == Phase::Backward &&
        !llvm::is_contained(source.getDevices(), firstDevice(placement.getGroup())))
      stages.insert(placementOf(transfer.getInput()).getStage());
  }
  return stages;
}

class Planner {
 public:
  Planner(const Declarations& declarations, EntryOp entry)
      : declarations_(declarations),
        entry_(entry),
        stages_(declarations.stageCount()),
        defersWeights_(defersWeightGradients(declarations)),
        keepsGradients_(declarations.strategy.getZero() < 2),
        awaited_(awaitedStages(declarations, entry)) {}

  Timeline run() {
    classify();
    if (entry_.getLearningRate()) postponeReports();
    assignSections();
    for (Operation& op : body()) assignTurn(&op);
    std::multimap<Moment, Operation*> order;  // Ops of one moment keep their order.
    for (Operation& op : body())
      if (hasMoment(&op)) order.emplace(Moment{sections_[&op], turns_.at(&op)}, &op);
    for (const auto& [moment, op] : order) timeline_.ops.emplace_back(op, moment);
    return std::move(timeline_);
  }

 private:
  mlir::Block& body() { return *entry_.getBody(); }
  bool hasMoment(Operation* op) const { return !isPreamble(op) && !timeline_.floating.contains(op); }

  /// Whether the op is a gradient sum over replicas that runs after its stage has sent the last gradient back. Inside
  /// the fragment it would delay that transfer, and so every earlier stage.
  bool followsTransfer(Operation* op) const {
    auto collective = llvm::dyn_cast<CollectiveOp>(op);
    if (!collective || collective.getCargo() != Cargo::Gradient) return false;
    const MeshAxis* axis = declarations_.meshOf(op).find(llvm::cast<mlir::StringAttr>(collective.getAxes()[0]));
    return axis->role == AxisRole::Data && keepsGradients_ && !defersWeights_ &&
           awaited_.contains(placementOf(op).getStage());
  }

  void classify() {
    const llvm::DenseSet<Operation*> free = freeOps(entry_);
    for (Operation& op : body()) {
      phases_[&op] = placementOf(&op).getPhase();
      const bool sent = llvm::any_of(op.getUsers(), llvm::IsaPred<TransferOp>);
      if (!sent && !isPreamble(&op) && (free.contains(&op) || isView(&op) || joinsStates(&op)))
        timeline_.floating.insert(&op);
      auto collective = llvm::dyn_cast<CollectiveOp>(op);
      if (!collective || collective.getCargo() != Cargo::Gradient || followsTransfer(&op)) continue;
      Operation* source = op.getOperand(0).getDefiningOp();
      if (source->hasOneUse() && (llvm::isa<AccumulateOp>(source) || isLastMicrobatch(source))) {
        collective.setLastMicrobatch(true);
        setPlacement(&op, placementOf(source));
      }
    }
  }

  /// A sum over devices that is only reported, such as the loss or the experts' load, must not hold up the step.
  void postponeReports() {
    constexpr int64_t kMaxElements = 8192;
    llvm::DenseSet<Operation*> awaited;
    for (Operation& op : llvm::reverse(body())) {
      const PlacementAttr placement = placementOf(&op);
      if (isBackward(placement.getPhase()) || placement.getRepeated() ||
          llvm::any_of(op.getUsers(), [&](Operation* user) { return awaited.contains(user); })) {
        awaited.insert(&op);
      } else if (auto collective = llvm::dyn_cast<CollectiveOp>(op)) {
        const Extent elements = typeOf(op.getResult(0)).elements();
        const bool sums = collective.getKind() == CollectiveKind::AllReduce;
        if (elements == 1 || (sums && elements.upperBound() <= kMaxElements)) phases_[&op] = Phase::Update;
      }
    }
  }

  /// Repeated ops run in loops, and the others between them.
  bool fits(Operation* op, Section section) const {
    return !hasMoment(op) || section.isLoop == placementOf(op).getRepeated();
  }

  Section earliestSection(Operation* op) {
    Section earliest;
    for (mlir::Value operand : op->getOperands()) {
      Operation* source = operand.getDefiningOp();
      earliest = std::max(earliest, waitsForLoop(source, op) ? sections_[source].next() : sections_[source]);
    }
    return fits(op, earliest) ? earliest : earliest.next();
  }

  /// Repeated ops run as late as they can, so that forward and backward share a loop; the others as early.
  void assignSections() {
    Section last;
    for (Operation& op : body()) {
      const Section earliest = earliestSection(&op);
      last = std::max(last, sections_[&op] = earliest);
    }
    if (last.isLoop) last = last.next();
    for (Operation& op : llvm::reverse(body())) {
      Section latest = last;
      for (Operation* user : op.getUsers())
        latest = std::min(latest, waitsForLoop(&op, user) ? sections_[user].previous() : sections_[user]);
      sections_[&op] = fits(&op, latest) ? latest : latest.previous();
    }
    for (Operation& op : body())
      if (!hasMoment(&op) || (!placementOf(&op).getRepeated() && phases_[&op] != Phase::Update))
        sections_[&op] = earliestSection(&op);
  }

  /// The turn of the op's own stage and phase.
  Turn ownTurn(Operation* op) const {
    const Phase phase = phases_.at(op);
    const int32_t stage = placementOf(op).getStage();
    if (phase == Phase::Forward) return {phase, stage};
    if (phase == Phase::Update) return {phase};
    const bool deferred = followsTransfer(op) || (defersWeights_ && phase == Phase::Weight && makesWeightGradient(op));
    return {deferred ? Phase::Weight : Phase::Backward, stages_ - 1 - stage};
  }

  /// The first turn of work that can read what is made in `turn`.
  Turn readableAt(Turn turn) const {
    if (!turn.isTransfer) return turn;
    if (turn.phase == Phase::Update || turn.stagesBefore + 1 < stages_) return {turn.phase, turn.stagesBefore + 1};
    return {static_cast<Phase>(llvm::to_underlying(turn.phase) + 1)};
  }

  /// The transfers just before the work of `turn`.
  Turn transferBefore(Turn turn) const {
    if (turn.phase == Phase::Forward || turn.stagesBefore > 0) return {turn.phase, turn.stagesBefore - 1, true};
    return {static_cast<Phase>(llvm::to_underlying(turn.phase) - 1), stages_ - 1, true};
  }

  void assignTurn(Operation* op) {
    std::optional<Turn> ready;  // None if no operand is made in this section.
    for (mlir::Value operand : op->getOperands()) {
      const auto source = turns_.find(operand.getDefiningOp());
      if (source != turns_.end() && sections_[source->first] == sections_[op])
        ready = std::max(ready, std::optional(readableAt(source->second)));
    }
    if (!hasMoment(op)) {
      if (ready) turns_[op] = *ready;
    } else if (llvm::isa<TransferOp>(op)) {
      turns_[op] = ready ? Turn{ready->phase, ready->stagesBefore, true} : transferBefore(ownTurn(op));
    } else {
      turns_[op] = *std::max(ready, std::optional(ownTurn(op)));
    }
  }

  const Declarations& declarations_;
  EntryOp entry_;
  int32_t stages_;
  bool defersWeights_;
  bool keepsGradients_;  // Each replica has whole gradients until the step ends: ZeRO 0 and 1.
  std::set<int32_t> awaited_;
  Timeline timeline_;
  llvm::DenseMap<Operation*, Phase> phases_;
  llvm::DenseMap<Operation*, Section> sections_;
  llvm::DenseMap<Operation*, Turn> turns_;
};

}  // namespace

Timeline planTimeline(const Declarations& declarations, EntryOp entry) { return Planner(declarations, entry).run(); }

}  // namespace plait::passes
