#include "passes/partition/sequences.h"

#include "passes/op_kinds.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

using Dimension = std::pair<Value, int32_t>;
using Dimensions = llvm::SmallVector<Dimension>;

/// The dimensions that count just what the factor counts. A parameter's would tie all of its users together.
Dimensions dimensionsOf(Operation* op, const Factor& factor) {
  Dimensions dimensions;
  if (factor.size.dependsOnBatch()) return dimensions;
  const auto add = [&](mlir::ValueRange values, llvm::ArrayRef<std::optional<Factor::Use>> uses) {
    for (auto [value, use] : llvm::zip(values, uses))
      if (use && use->scale == 1 && !isWeight(value)) dimensions.emplace_back(value, use->dim);
  };
  add(op->getOperands(), factor.operands);
  add(op->getResults(), factor.results);
  return dimensions;
}

/// Lists of dimensions that count the same thing.
std::vector<Dimensions> tiesOf(EntryOp entry) {
  std::vector<Dimensions> ties;
  for (Operation& op : *entry.getBody()) {
    if (isUpdate(&op)) continue;
    if (auto shardable = llvm::dyn_cast<Shardable>(op)) {
      for (const Factor& factor : shardable.factors()) ties.push_back(dimensionsOf(&op, factor));
    } else if (auto cotangent = llvm::dyn_cast<CotangentOp>(op); cotangent && !isWeight(cotangent.getPrimal())) {
      for (int32_t dim = 0; dim < typeOf(op.getResult(0)).rank(); ++dim) {
        ties.push_back({{op.getResult(0), dim}});
        for (Value operand : op.getOperands()) ties.back().emplace_back(operand, dim);
      }
    }
  }
  return ties;
}

bool isLinearOverPositions(ContractOp op) {
  const llvm::ArrayRef<Extent> shape = shapeOf(op);
  return isForward(op) && isWeight(op.getRhs()) && shape.size() == 3 && shape[0].dependsOnBatch() &&
         !op.getRhsLabels().contains(op.getResultLabels()[1]);
}

}  // namespace

Sequences::Sequences(EntryOp entry) {
  Dimensions pending;
  for (AttentionOp op : entry.getOps<AttentionOp>()) {
    causal_ = causal_ || op.getCausal();
    pending.append({{op.getQ(), 1}, {op.getK(), 1}, {op.getV(), 1}});
  }
  for (ContractOp op : entry.getOps<ContractOp>())
    if (isLinearOverPositions(op)) pending.emplace_back(op.getResult(), 1);

  const std::vector<Dimensions> ties = tiesOf(entry);
  llvm::DenseMap<Dimension, Dimensions> tiedTo;
  for (const Dimensions& tie : ties) {
    for (const Dimension& dimension : tie) {
      tiedTo[dimension].push_back(tie.front());
      tiedTo[tie.front()].push_back(dimension);
    }
  }
  while (!pending.empty())
    if (const Dimension next = pending.pop_back_val(); positions_.insert(next).second) pending.append(tiedTo[next]);
}

bool Sequences::countsPositions(Operation* op, const Factor& factor) const {
  return !isUpdate(op) &&
         llvm::any_of(dimensionsOf(op, factor), [&](const Dimension& own) { return positions_.contains(own); });
}

Cut Sequences::cut(Operation* op, const Factor& factor) const {
  if (!causal_ || factor.contiguous || factor.joined != Factor::Joined::None) return plainCut(op, factor);
  const Extent early = floorDiv(factor.size + 1, 2);
  return {&factor, {{.count = early}, {.count = factor.size - early, .mirrored = true}}};
}

}  // namespace plait::passes
