#include "passes/partition/outlook.h"

#include "passes/op_kinds.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

double bytesOf(Value value) { return static_cast<double>(typeOf(value).bytesAtBounds()); }

}  // namespace

Outlook::Outlook(EntryOp entry) {
  for (Operation& op : llvm::reverse(*entry.getBody())) {
    // The host reads an output in whatever parts it has.
    if (!isForward(&op) || llvm::isa<OutputOp>(op)) continue;
    auto shardable = llvm::dyn_cast<Shardable>(op);
    const std::vector<Factor> factors = shardable ? shardable.factors() : std::vector<Factor>();
    for (mlir::OpOperand& use : op.getOpOperands()) {
      llvm::SmallVector<double, 4> costs = costs_.lookup(use.get());
      costs.resize(typeOf(use.get()).rank());
      for (auto [dim, cost] : llvm::enumerate(costs))
        cost = std::min(cost + costFor(use, factors, static_cast<int32_t>(dim)), bytesOf(use.get()));
      costs_[use.get()] = std::move(costs);
    }
  }
}

double Outlook::gatherCost(Value value, int32_t dim) const {
  const auto found = costs_.find(value);
  return found == costs_.end() ? 0 : found->second[dim];
}

double Outlook::rowsOverColumns(ContractOp op, unsigned parameter) const {
  const unsigned data = 1 - parameter;
  for (const Factor& factor : op.factors())
    if (!factor.operands[data])
      return 2 * bytesOf(op) - (2 * bytesOf(op.getOperand(data)) + gatherCost(op, factor.results[0]->dim));
  return 0;
}

double Outlook::costFor(mlir::OpOperand& use, llvm::ArrayRef<Factor> factors, int32_t dim) const {
  Operation* op = use.getOwner();
  mlir::OpOperand* parameter = llvm::find_if(op->getOpOperands(), [&](mlir::OpOperand& operand) {
    return llvm::isa<ContractOp>(op) && isWeight(operand.get());
  });
  double least = bytesOf(use.get());
  for (const Factor& factor : factors) {
    const std::optional<Factor::Use>& own = factor.operands[use.getOperandNumber()];
    if (!own || own->dim != dim || factor.contextOnly) continue;
    // A matmul is cut where its parameter is. It takes an input that is split to match, and gathers any other.
    if (parameter != op->getOpOperands().end()) {
      const unsigned index = parameter->getOperandNumber();
      if (factor.operands[index] && (factor.results[0] || rowsOverColumns(llvm::cast<ContractOp>(op), index) <= 0))
        return 0;
      continue;
    }
    double cost = 0;
    for (auto [result, place] : llvm::zip(op->getResults(), factor.results))
      cost += place ? gatherCost(result, place->dim) : 2 * bytesOf(result);
    least = std::min(least, cost);
  }
  return least;
}

}  // namespace plait::passes
