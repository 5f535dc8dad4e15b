// The logits are the largest tensor of a language model, and each row of them is needed only for its own loss and
// gradient. The loss's own gradient, one over the count of labels, does not depend on them. So the output projection,
// the loss and both gradients can all run over one chunk of the rows after another, with no matmul done twice.
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "passes/chunking/row_chunks.h"
#include "passes/module_pass.h"
#include "passes/op_kinds.h"
#include "support/rounding.h"

namespace plait::passes {

#define GEN_PASS_DEF_CHUNKLOSSPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// Smaller logits stay whole: each chunk reads and writes the gradient of the projection's weight once more.
constexpr int64_t kMaxWholeBytes = int64_t{2} << 30;
constexpr int64_t kChunkBytes = int64_t{1} << 30;
constexpr int64_t kMaxChunks = 64;

Extent rowsOf(ContractOp matmul) { return product(matmul.getType().getShape().drop_back()); }

int64_t chunkCount(StrategyOp strategy, ContractOp matmul) {
  if (matmul.getType().rank() < 2) return 1;
  const int64_t bytes = matmul.getType().bytesAtBounds();
  const int64_t bySize = bytes > kMaxWholeBytes ? std::min(ceilDiv(bytes, kChunkBytes), kMaxChunks) : 1;
  const int64_t wanted = strategy.getLossChunks() > 0 ? strategy.getLossChunks() : bySize;
  return wanted == 1 ? 1 : std::min(wanted, rowsOf(matmul).atBounds());
}

/// Whether the op is part of gathering an activation or a parameter.
bool rearranges(Operation* op) {
  auto collective = llvm::dyn_cast<CollectiveOp>(op);
  if (!collective) return isView(op) || llvm::isa<ConcatOp>(op);
  return collective.getKind() == CollectiveKind::AllGather &&
         (collective.getCargo() == Cargo::Activation || op->getOperand(0).getDefiningOp<StateOp>());
}

/// Sequence parallelism and ZeRO-3 gather a matmul's operand once for each pass. In one phase, `cse` leaves one gather.
void gatherInBackward(Operation* op) {
  const auto readsLate = [](Operation* user) {
    return isBackward(placementOf(user).getPhase()) && !llvm::isa<TransferOp>(user);
  };
  if (!rearranges(op) || !llvm::all_of(op->getUsers(), readsLate)) return;
  setPlacement(op, placementOf(op).withPhase(Phase::Backward));
  for (Value operand : op->getOperands()) gatherInBackward(operand.getDefiningOp());
}

/// The ops from a matmul up to the last that reads its result or anything as large that follows from it.
class LossRegion {
 public:
  explicit LossRegion(ContractOp head) : rows_(rowsOf(head)), chunks_(rows_), matmuls_{head} {}

  /// False unless the matmul leads into a softmax, and the large tensors are only ever read row by row.
  bool find() {
    if (!chunks_.add(head())) return false;
    noteLarge(head()->getResult(0));
    for (Operation* op = head()->getNextNode(); unreadUses_ > 0; op = op->getNextNode())
      if (!visit(op)) return false;
    return hasSoftmax_;
  }

  /// The projection, and then its gradients.
  llvm::ArrayRef<Operation*> matmuls() const { return matmuls_; }

  void replace(int64_t count) && {
    for (Operation* op : llvm::reverse(later_)) op->moveAfter(chunks_.lastOp());
    llvm::SmallVector<Operation*> sources;
    for (Operation* matmul : matmuls_)
      for (Value operand : matmul->getOperands())
        if (rearranges(operand.getDefiningOp()) && !chunks_.isChunked(operand))
          sources.push_back(operand.getDefiningOp());
    // The backward pass takes over the forward ops, so that nothing of the logits waits for it in a pipeline.
    std::move(chunks_).replace(count, hasGradient_ ? std::optional(Phase::Backward) : std::nullopt);
    if (hasGradient_) llvm::for_each(sources, gatherInBackward);
  }

 private:
  Operation* head() const { return matmuls_.front(); }

  void noteLarge(Value value) {
    large_.insert(value);
    unreadUses_ += value.getNumUses();
  }

  bool runsWithHead(Operation* op) const {
    const PlacementAttr own = placementOf(op);
    const PlacementAttr other = placementOf(head());
    return own.getStage() == other.getStage() && own.getGroup() == other.getGroup() &&
           own.getRepeated() == other.getRepeated();
  }

  bool visit(Operation* op) {
    const auto reads = [&](auto predicate) { return llvm::any_of(op->getOperands(), predicate); };
    const int64_t largeUses =
        llvm::count_if(op->getOperands(), [&](Value operand) { return large_.contains(operand); });
    const bool waits = reads([&](Value operand) { return complete_.contains(operand); });
    if (!waits && !reads([&](Value operand) { return chunks_.isChunked(operand); })) return true;
    const bool isMatmul = llvm::isa<ContractOp>(op);
    if (waits || (isMatmul && isForward(op)) || !runsWithHead(op) || !chunks_.add(op)) {
      later_.push_back(op);
      complete_.insert_range(op->getResults());
      return largeUses == 0;
    }
    unreadUses_ -= largeUses;
    hasGradient_ |= !isForward(op);
    auto reduce = llvm::dyn_cast<ReduceOp>(op);
    hasSoftmax_ |= reduce && reduce.getReduction() == Reduction::Max && largeUses > 0;
    const Value result = op->getResult(0);
    if (isMatmul || !chunks_.isChunked(result)) {
      complete_.insert(result);
      if (isMatmul) matmuls_.push_back(op);
    } else if (typeOf(result).elements() != rows_) {
      noteLarge(result);
    }
    return true;
  }

  Extent rows_;
  RowChunks chunks_;
  llvm::SmallVector<Operation*> matmuls_;
  llvm::DenseSet<Value> large_;     ///< The logits, and what follows from them with more than one number a row.
  llvm::DenseSet<Value> complete_;  ///< What is there only after the last chunk.
  std::vector<Operation*> later_;   ///< The ops between those of the chunks that have to follow them.
  int64_t unreadUses_ = 0;          ///< Of `large_`.
  bool hasSoftmax_ = false;
  bool hasGradient_ = false;
};

class ChunkLossPass : public ModulePass<impl::ChunkLossPassBase<ChunkLossPass>, Form::Local> {
  void rewrite(Declarations& declarations) override {
    for (EntryOp entry : declarations.entries) {
      // A matmul that another's chunks take along is gone by the time that its turn comes.
      llvm::DenseSet<Operation*> replaced;
      for (ContractOp matmul : llvm::to_vector(entry.getOps<ContractOp>())) {
        const int64_t count = replaced.contains(matmul) ? 1 : chunkCount(declarations.strategy, matmul);
        if (count <= 1) continue;
        LossRegion region(matmul);
        if (!region.find()) continue;
        replaced.insert_range(region.matmuls());
        std::move(region).replace(count);
      }
      if (replaced.empty() && entry.getLearningRate() && declarations.strategy.getLossChunks() > 1) {
        mlir::emitWarning(entry.getLoc()) << "loss_chunks has no effect: this entry has no rows of logits that only "
                                             "their loss reads, on the devices of their linear layer";
      }
      if (replaced.empty()) continue;
      mlir::IRRewriter rewriter(&getContext());
      mlir::DominanceInfo dominance(entry);
      mlir::eliminateCommonSubExpressions(rewriter, dominance, entry);
    }
  }
};

}  // namespace

}  // namespace plait::passes
