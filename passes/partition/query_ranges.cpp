#include "passes/partition/query_ranges.h"

#include "ir/builder.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;
using mlir::Value;

namespace {

template <typename Op>
void splitAttention(Op op, llvm::ArrayRef<Range> ranges) {
  const std::vector<Factor> factors = op.factors();
  const Factor& queries = *llvm::find_if(factors, [](const Factor& factor) { return factor.contextOnly; });
  const auto counts = llvm::map_to_vector(ranges, [](const Range& range) { return range.count; });
  Builder b(op);
  std::vector<llvm::SmallVector<Value>> operands;
  for (auto [operand, use] : llvm::zip(op->getOperands(), queries.operands))
    operands.push_back(use ? b.split(operand, use->dim, counts) : llvm::SmallVector<Value>(ranges.size(), operand));

  std::vector<llvm::SmallVector<Value>> results(op->getNumResults());
  for (auto [index, range] : llvm::enumerate(ranges)) {
    auto part = llvm::cast<Op>(b.clone(*op));
    part.setFirstQueryAttr(b.getAttr<ExtentAttr>(range.start));
    for (auto [operand, pieces] : llvm::zip(part->getOpOperands(), operands)) operand.set(pieces[index]);
    for (auto [result, use, pieces] : llvm::zip(part->getResults(), queries.results, results)) {
      Shape shape = shapeOf(result);
      if (use) shape[use->dim] = range.count;
      result.setType(typeOf(result).withShape(shape));
      pieces.push_back(result);
    }
  }
  for (auto [result, use, pieces] : llvm::zip(op->getResults(), queries.results, results)) {
    Value whole = use ? b.concat(pieces, use->dim) : pieces.front();
    // Each range adds to the gradients of all keys and values.
    for (size_t index = 1; !use && index < pieces.size(); ++index)
      whole = b.make<MapOp>(whole.getType(), Fn::Add, mlir::ValueRange{whole, pieces[index]});
    result.replaceAllUsesWith(whole);
  }
  op.erase();
}

}  // namespace

bool needsQueryPositions(Operation* op) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<AttentionOp, AttentionGradOp>([](auto own) { return own.getCausal() || own.getWindow(); })
      .Default([](Operation*) { return false; });
}

void splitByQueryRanges(Operation* op, llvm::ArrayRef<Range> ranges) {
  llvm::TypeSwitch<Operation*>(op).Case<AttentionOp, AttentionGradOp>([&](auto own) { splitAttention(own, ranges); });
}

}  // namespace plait::passes
