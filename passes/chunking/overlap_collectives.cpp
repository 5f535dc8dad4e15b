// Puts matmuls beside the collectives between tensor shards, for which the devices would otherwise wait.
#include "passes/chunking/chunk_counts.h"
#include "passes/chunking/collective_matmul.h"
#include "passes/chunking/row_chunks.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"
#include "passes/schedule/timetables.h"

namespace plait::passes {

#define GEN_PASS_DEF_OVERLAPCOLLECTIVESPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// On current GPUs, about this much arithmetic takes as long as it does to send a peer one byte.
constexpr double kFlopsPerByte = 1000;
/// A matmul with less takes no longer than the start of one more collective.
constexpr double kMinChunkFlops = 16e9;
/// A weight's gradient is put off past no more matmuls than this, since its operands stay alive meanwhile.
constexpr int kLongestDelay = 10;

double flopsOf(Operation* op) { return llvm::cast<Arithmetic>(op).flops(); }
bool isWeightPhase(Operation* op) { return placementOf(op).getPhase() == Phase::Weight; }

class Overlapper {
 public:
  explicit Overlapper(const Declarations& declarations)
      : declarations_(declarations),
        forced_(declarations.strategy.getTpChunks() > 0),
        defersWeights_(defersWeightGradients(declarations)) {}

  void run(EntryOp entry) && {
    llvm::DenseSet<Operation*> seen;
    std::vector<Exposed> exposed;
    for (CollectiveOp op : llvm::to_vector(entry.getOps<CollectiveOp>())) {
      if (seen.contains(op) || !isBetweenShards(op)) continue;
      const ChunkedCollective collective(op);
      seen.insert_range(collective.chunks());
      if (std::optional<Exposed> found = ifExposed(collective)) {
        exposed.push_back(std::move(*found));
      } else {
        collective.merge();
      }
    }
    // From the last, so that a weight's gradient is still whole when the next gather wants it.
    for (const Exposed& one : llvm::reverse(exposed)) hide(one);
  }

 private:
  struct Exposed {
    ChunkedCollective collective;
    double wantedFlops;  ///< What it takes to hide it.
    int64_t chunks;      ///< 1 if chunks would not pay.
  };

  bool isBetweenShards(CollectiveOp op) const {
    const MeshAxis* axis = declarations_.meshOf(op).find(llvm::cast<mlir::StringAttr>(op.getAxes()[0]));
    return op.getCargo() == Cargo::Activation && op.getNumResults() == 1 && axis->role == AxisRole::Tensor;
  }

  /// Nothing if the collective is small, has no matmuls or is hidden already.
  std::optional<Exposed> ifExposed(const ChunkedCollective& collective) const {
    const TensorType type = typeOf(collective.whole());
    const int64_t rows = type.rank() < 2 ? 1 : product(type.getShape().drop_back()).atBounds();
    const int64_t chunks = collectiveChunks(declarations_.strategy, rows, type.bytesAtBounds());
    const llvm::SmallVector<Operation*> matmuls = collective.matmuls();
    if (chunks == 1 || matmuls.empty()) return std::nullopt;

    double flops = 0;
    for (Operation* matmul : matmuls) flops += flopsOf(matmul);
    // Chunks would hide no more than their own arithmetic, and they slow it down.
    const double wanted = std::min(kFlopsPerByte * static_cast<double>(type.bytesAtBounds()), flops / 4);
    if (isHidden(collective, matmuls, wanted)) return std::nullopt;
    const int64_t most = forced_ ? rows : static_cast<int64_t>(flops / kMinChunkFlops);
    const int64_t count = collective.chunkCount(std::min(chunks, most));
    return Exposed{collective, wanted, count > most ? 1 : count};
  }

  void hide(const Exposed& exposed) const {
    const ChunkedCollective& collective = exposed.collective;
    const bool hidden = collective.gathers() && delayWeightGradient(collective, exposed.wantedFlops);
    if (hidden || exposed.chunks <= 1 || !collective.chunkMatmuls(exposed.chunks)) collective.merge();
  }

  /// Whether the op is arithmetic that will stand in the collective's fragment.
  bool canRunBeside(Operation* op, Operation* collective) const {
    const PlacementAttr own = placementOf(op);
    const PlacementAttr other = placementOf(collective);
    return llvm::isa<Arithmetic>(op) && own.getStage() == other.getStage() && own.getGroup() == other.getGroup() &&
           own.getRepeated() == other.getRepeated() && isForward(op) == isForward(collective) &&
           (!defersWeights_ || isWeightPhase(op) == isWeightPhase(collective));
  }

  /// Whether that much arithmetic stands between the collective's start and the first use of its result. A sum can
  /// start right after the last of its `matmuls`.
  bool isHidden(const ChunkedCollective& collective, llvm::ArrayRef<Operation*> matmuls, double wanted) const {
    Operation* start = collective.chunks().front();
    while (!collective.gathers() && !llvm::is_contained(matmuls, start)) start = start->getPrevNode();
    llvm::DenseSet<Operation*> arriving(llvm::from_range, collective.chunks());
    llvm::SmallVector<Operation*> beside;
    double flops = 0;
    for (Operation* op = start->getNextNode(); op && flops < wanted; op = op->getNextNode()) {
      if (readsAny(op, arriving)) {
        if (!isView(op) && !llvm::isa<ConcatOp>(op)) break;
        arriving.insert(op);
      } else if (canRunBeside(op, collective.chunks().front())) {
        beside.push_back(op);
        flops += flopsOf(op);
      }
    }
    if (flops < wanted) return false;
    llvm::for_each(beside, keepInOrder);
    return true;
  }

  /// Moves a weight's gradient that hides nothing so far behind a gather of the backward pass.
  bool delayWeightGradient(const ChunkedCollective& collective, double wanted) const {
    Operation* gather = collective.chunks().front();
    int passed = 0;
    for (Operation* op = gather->getPrevNode(); op && !isForward(gather) && passed < kLongestDelay;
         op = op->getPrevNode()) {
      if (!llvm::isa<Arithmetic>(op)) continue;
      ++passed;
      if (!isWeightPhase(op) || op->hasAttr(kInOrder) || !canRunBeside(op, gather) || flopsOf(op) < wanted) continue;
      return moveWithReaders(op, collective.chunks());
    }
    return false;
  }

  static bool moveWithReaders(Operation* matmul, llvm::ArrayRef<Operation*> gathers) {
    llvm::SmallVector<Operation*> moving = {matmul};
    llvm::DenseSet<Operation*> known = {matmul};
    for (Operation* op = matmul; op != gathers.back();) {
      op = op->getNextNode();
      if (!readsAny(op, known)) continue;
      if (llvm::is_contained(gathers, op)) return false;
      moving.push_back(op);
      known.insert(op);
    }
    for (Operation* op : llvm::reverse(moving)) op->moveAfter(gathers.back());
    keepInOrder(matmul);
    return true;
  }

  static bool readsAny(Operation* op, const llvm::DenseSet<Operation*>& sources) {
    return llvm::any_of(op->getOperands(), [&](Value operand) { return sources.contains(operand.getDefiningOp()); });
  }

  const Declarations& declarations_;
  bool forced_;  ///< The strategy gives the number of chunks, whatever the sizes.
  bool defersWeights_;
};

class OverlapCollectivesPass
    : public ModulePass<impl::OverlapCollectivesPassBase<OverlapCollectivesPass>, Form::Local> {
  void rewrite(Declarations& declarations) override {
    for (EntryOp entry : declarations.entries) Overlapper(declarations).run(entry);
  }
};

}  // namespace

}  // namespace plait::passes
