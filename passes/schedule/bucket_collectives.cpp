#include <map>

#include "ir/builder.h"
#include "passes/module_pass.h"
#include "passes/schedule/context_overlap.h"
#include "plait/error.h"

namespace plait::passes {

#define GEN_PASS_DEF_BUCKETCOLLECTIVESPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

struct Bucket {
  std::vector<CollectiveOp> members;
  int64_t bytes = 0;

  void add(CollectiveOp op) {
    const auto meaning = [](CollectiveOp one) {
      return std::tuple(one.getKind(), one.getAxes(), one.getReduction(), one.getLastMicrobatch(), one.getShift());
    };
    if (!members.empty() && meaning(op) != meaning(members.front()))
      throw InternalError("a bucket would join collectives that differ");
    members.push_back(op);
    bytes += std::max(typeOf(op.getOperand(0)).bytesAtBounds(), typeOf(op.getResult(0)).bytesAtBounds());
  }

  /// Replaces the members by one op before `position`.
  CollectiveOp merge(Operation* position) {
    llvm::SmallVector<Value> inputs;
    llvm::SmallVector<mlir::Type> types;
    llvm::DenseMap<Value, size_t> items;
    for (CollectiveOp member : members) {
      if (!items.try_emplace(member.getOperand(0), inputs.size()).second) continue;
      inputs.push_back(member.getOperand(0));
      types.push_back(member.getType(0));
    }
    CollectiveOp last = members.back();
    Builder b(last);
    b.setInsertionPoint(position);
    auto merged = b.make<CollectiveOp>(types, last.getKind(), last.getAxes(), inputs, last.getReduction(),
                                       last.getCargo(), last.getLastMicrobatch(), last.getShift());
    for (CollectiveOp member : members) {
      member.getResult(0).replaceAllUsesWith(merged.getResult(items[member.getOperand(0)]));
      member.erase();
    }
    return merged;
  }
};

/// Replaces a collective by its start and, just behind that, its end.
CollectiveDoneOp splitInTwo(CollectiveOp op) {
  Builder b(op);
  auto start = b.make<CollectiveStartOp>(b.getType<TokenType>(), op.getKind(), op.getAxes(), op.getInputs(),
                                         op.getReduction(), op.getCargo(), op.getLastMicrobatch(), op.getShift());
  auto done = b.make<CollectiveDoneOp>(op.getResultTypes(), start);
  op.replaceAllUsesWith(done.getOutputs());
  op.erase();
  return done;
}

/// Lets each collective that is still whole run until its results are first used.
void endAtFirstUse(mlir::Block& body) {
  llvm::DenseSet<Operation*> running;
  for (Operation& op : llvm::make_early_inc_range(body)) {
    for (Value operand : op.getOperands())
      if (running.erase(operand.getDefiningOp())) operand.getDefiningOp()->moveBefore(&op);
    if (auto collective = llvm::dyn_cast<CollectiveOp>(op)) running.insert(splitInTwo(collective));
  }
}

bool gathersState(CollectiveOp op) {
  return op.getCargo() == Cargo::Parameter &&
         llvm::all_of(op.getInputs(), [](Value x) { return x.getDefiningOp<StateOp>(); });
}

/// Each bucket of parameters sets out when the one before it is first used.
void prefetchParameters(mlir::Block& body, int64_t limit) {
  std::vector<Bucket> buckets;
  llvm::DenseMap<mlir::Attribute, size_t> open;  // By axes: experts are gathered over other devices than the rest.
  for (CollectiveOp op : body.getOps<CollectiveOp>()) {
    if (!gathersState(op)) continue;
    const auto [own, isNew] = open.try_emplace(op.getAxes());
    if (isNew || buckets[own->second].bytes >= limit) {
      own->second = buckets.size();
      buckets.emplace_back();
    }
    buckets[own->second].add(op);
  }
  for (size_t index = buckets.size(); index-- > 0;) {
    Operation* previous = buckets[index == 0 ? 0 : index - 1].members.front();
    buckets[index].merge(index == 0 ? previous : previous->getNextNode());
  }
}

/// Lays a block's ops out anew, holding back collectives until their bucket is full. A bucket is done once the next has
/// started, and its users wait until then.
class Batcher {
 public:
  Batcher(mlir::Block& body, int64_t limit) : end_(body.getTerminator()), limit_(limit) {}

  void run() && {
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(end_->getBlock()->without_terminator()))) offer(op);
    while (!open_.empty() || flying_) {
      if (open_.empty()) {
        land(nullptr);
      } else {
        send(open_.begin()->first);
      }
    }
  }

 private:
  /// What the members of a bucket have in common.
  struct Key {
    std::vector<std::string> axes;
    CollectiveKind kind;
    Reduction reduction;
    Cargo cargo;
    bool lastMicrobatch;
    uint64_t shift;

    auto operator<=>(const Key&) const = default;
  };

  void offer(Operation* op) {
    if (llvm::any_of(op->getOperands(), [&](Value operand) { return late_.contains(operand.getDefiningOp()); })) {
      late_.insert(op);
      waiting_.push_back(op);
      return;
    }
    late_.erase(op);
    auto collective = llvm::dyn_cast<CollectiveOp>(op);
    if (!collective || collective.getCargo() == Cargo::Activation || gathersState(collective))
      return op->moveBefore(end_);
    const auto axes = collective.getAxes().getAsValueRange<mlir::StringAttr>();
    const Key key{{axes.begin(), axes.end()}, collective.getKind(),           collective.getReduction(),
                  collective.getCargo(),      collective.getLastMicrobatch(), collective.getShift()};
    late_.insert(op);
    open_[key].add(collective);
    if (open_[key].bytes >= limit_ && !landing_) send(key);
  }

  void send(const Key& key) {
    Bucket bucket = std::move(open_.extract(key).mapped());
    for (CollectiveOp member : bucket.members) late_.erase(member);
    CollectiveDoneOp done = splitInTwo(bucket.merge(end_));
    late_.insert(done);
    land(done);
  }

  /// Lets the users of the bucket in flight go on, now that `next` is.
  void land(Operation* next) {
    if (flying_) flying_->moveBefore(end_);
    late_.erase(std::exchange(flying_, next));
    landing_ = true;
    for (Operation* op : std::exchange(waiting_, {})) offer(op);
    landing_ = false;
  }

  Operation* end_;
  int64_t limit_;
  std::map<Key, Bucket> open_;
  Operation* flying_ = nullptr;  ///< The `collective_done` of the bucket in flight.
  bool landing_ = false;
  llvm::DenseSet<Operation*> late_;  ///< Ops whose results must not be used yet.
  std::vector<Operation*> waiting_;
};

class BucketCollectivesPass
    : public ModulePass<impl::BucketCollectivesPassBase<BucketCollectivesPass>, Form::Fragmented> {
  void rewrite(Declarations& declarations) override {
    const auto limit = static_cast<int64_t>(declarations.strategy.getBucketBytes());
    for (EntryOp entry : declarations.entries) {
      for (FragmentOp fragment : entry.getOps<FragmentOp>()) {
        overlapContextCollectives(*fragment.getBody(), declarations.meshOf(fragment));
        prefetchParameters(*fragment.getBody(), limit);
        Batcher(*fragment.getBody(), limit).run();
        endAtFirstUse(*fragment.getBody());
      }
    }
  }
};

}  // namespace

}  // namespace plait::passes
