#include "passes/schedule/timeline.h"

#include <set>

#include "passes/op_kinds.h"
#include "passes/schedule/timetables.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;

namespace {

bool isLastChunk(Operation* op) {
  auto collective = llvm::dyn_cast<CollectiveOp>(op);
  return collective && collective.getLastChunk();
}

/// Whether the op's result is complete only when its loop has ended.
bool spansChunks(Operation* op) { return llvm::isa<AccumulateOp, CollectOp>(op) || isLastChunk(op); }

int32_t wavesBetween(Operation* source, Operation* user) { return spansChunks(source) && !isLastChunk(user) ? 1 : 0; }

/// The stages for whose backward pass other devices wait.
std::set<int32_t> awaitedStages(const Declarations& declarations, EntryOp entry) {
  const auto firstDevice = [&](int32_t group) { return GroupOp(declarations.groups[group]).getDevices().front(); };
  std::set<int32_t> stages;
  for (TransferOp transfer : entry.getOps<TransferOp>()) {
    const SiteAttr site = siteOf(transfer.getResult());
    GroupOp source = declarations.groups[transfer.getSourceGroup()];
    if (site.getPhase() == Phase::Backward && !llvm::is_contained(source.getDevices(), firstDevice(site.getGroup())))
      stages.insert(siteOf(transfer.getInput()).getStage());
  }
  return stages;
}

class Planner {
 public:
  Planner(const Declarations& declarations, EntryOp entry)
      : entry_(entry),
        stages_(declarations.stageCount()),
        defersWeights_(scheduleOf(declarations.strategy).defersWeights && stages_ > 1 &&
                       declarations.strategy.getChunks() > 1),
        keepsGradients_(declarations.strategy.getZero() < 2),
        awaited_(awaitedStages(declarations, entry)) {}

  Timeline run() {
    classify();
    if (entry_.getLearningRate()) postponeReports();
    assignWaves();
    for (Operation& op : body()) assignRank(&op);
    std::vector<std::tuple<int32_t, int32_t, size_t, Operation*>> order;
    for (Operation& op : body())
      if (hasMoment(&op)) order.emplace_back(moments_[&op].wave, moments_[&op].rank, order.size(), &op);
    llvm::sort(order);
    for (const auto& [wave, rank, position, op] : order) timeline_.ops.emplace_back(op, moments_[op]);
    return std::move(timeline_);
  }

 private:
  mlir::Block& body() { return *entry_.getBody(); }
  bool hasMoment(Operation* op) const { return !isPreamble(op) && !timeline_.floating.contains(op); }

  /// Whether the op is a gradient sum over replicas that runs after its stage has sent the last gradient back. Inside
  /// the fragment it would delay that transfer, and so every earlier stage.
  bool followsTransfer(Operation* op) const {
    auto collective = llvm::dyn_cast<CollectiveOp>(op);
    return collective && collective.getCargo() == Cargo::Gradient && collective.getPeers() == Peers::Replicas &&
           keepsGradients_ && !defersWeights_ && awaited_.contains(siteOf(op).getStage());
  }

  void classify() {
    const llvm::DenseSet<Operation*> free = freeOps(entry_);
    for (Operation& op : body()) {
      moments_[&op].phase = siteOf(&op).getPhase();
      const bool sent = llvm::any_of(op.getUsers(), llvm::IsaPred<TransferOp>);
      if (!sent && !isPreamble(&op) && (free.contains(&op) || isView(&op) || joinsStates(&op)))
        timeline_.floating.insert(&op);
      auto collective = llvm::dyn_cast<CollectiveOp>(op);
      if (!collective || collective.getCargo() != Cargo::Gradient || followsTransfer(&op)) continue;
      Operation* source = op.getOperand(0).getDefiningOp();
      if (source->hasOneUse() && (llvm::isa<AccumulateOp>(source) || isLastChunk(source))) {
        collective.setLastChunk(true);
        setSite(&op, siteOf(source));
      }
    }
  }

  /// A sum over devices that is only reported, such as the loss, must not hold up the backward pass.
  void postponeReports() {
    llvm::DenseSet<Operation*> awaited;
    for (Operation& op : llvm::reverse(body())) {
      const SiteAttr site = siteOf(&op);
      if (isBackward(site.getPhase()) || site.getRepeated() ||
          llvm::any_of(op.getUsers(), [&](Operation* user) { return awaited.contains(user); })) {
        awaited.insert(&op);
      } else if (llvm::isa<CollectiveOp>(op) && typeOf(op.getResult(0)).elements() == 1) {
        moments_[&op].phase = Phase::Update;
      }
    }
  }

  /// Moves `wave` in `direction` until it is one that the op can run in.
  int32_t fit(Operation* op, int32_t wave, int32_t direction) const {
    return !hasMoment(op) || (wave % 2 == 1) == siteOf(op).getRepeated() ? wave : wave + direction;
  }

  int32_t earliestWave(Operation* op) {
    int32_t wave = 0;
    for (mlir::Value operand : op->getOperands())
      wave = std::max(wave, moments_[operand.getDefiningOp()].wave + wavesBetween(operand.getDefiningOp(), op));
    return fit(op, wave, 1);
  }

  /// Repeated ops run as late as they can, so that forward and backward share a loop; the others as early.
  void assignWaves() {
    int32_t last = 0;
    for (Operation& op : body()) last = std::max(last, moments_[&op].wave = earliestWave(&op));
    last += last % 2;
    for (Operation& op : llvm::reverse(body())) {
      int32_t wave = last;
      for (Operation* user : op.getUsers()) wave = std::min(wave, moments_[user].wave - wavesBetween(&op, user));
      moments_[&op].wave = fit(&op, wave, -1);
    }
    for (Operation& op : body())
      if (!hasMoment(&op) || (!siteOf(&op).getRepeated() && moments_[&op].phase != Phase::Update))
        moments_[&op].wave = earliestWave(&op);
  }

  /// Ranks are twice the position in: forward stages, backward stages, weight gradients' stages, update.
  int32_t ownRank(Operation* op, Phase phase) const {
    const int32_t stage = siteOf(op).getStage();
    if (phase == Phase::Forward) return 2 * stage;
    if (phase == Phase::Update) return 6 * stages_;
    const bool deferred =
        followsTransfer(op) || (defersWeights_ && phase == Phase::Weight && llvm::isa<ContractOp, ScatterRowsOp>(op));
    return 2 * ((deferred ? 3 : 2) * stages_ - 1 - stage);
  }

  void assignRank(Operation* op) {
    constexpr int32_t kAny = -2;
    Moment& moment = moments_.find(op)->second;
    int32_t after = kAny;
    for (mlir::Value operand : op->getOperands()) {
      const Moment& source = moments_.find(operand.getDefiningOp())->second;
      if (source.wave == moment.wave) after = std::max(after, source.rank + (source.rank % 2 == 0 ? 0 : 1));
    }
    if (!hasMoment(op)) {
      moment.rank = after;
    } else if (llvm::isa<TransferOp>(op)) {
      moment.rank = after == kAny ? ownRank(op, moment.phase) - 1 : after + 1;
    } else {
      moment.rank = std::max(after, ownRank(op, moment.phase));
    }
    constexpr Phase kPhases[] = {Phase::Forward, Phase::Backward, Phase::Weight, Phase::Update};
    moment.phase = kPhases[std::clamp(moment.rank / (2 * stages_), 0, 3)];
  }

  EntryOp entry_;
  int32_t stages_;
  bool defersWeights_;
  bool keepsGradients_;  // Each replica has whole gradients until the step ends: ZeRO 0 and 1.
  std::set<int32_t> awaited_;
  Timeline timeline_;
  llvm::DenseMap<Operation*, Moment> moments_;
};

}  // namespace

Timeline planTimeline(const Declarations& declarations, EntryOp entry) { return Planner(declarations, entry).run(); }

}  // namespace plait::passes
