#include <numeric>

#include "ir/builder.h"
#include "passes/module_pass.h"

namespace plait::passes {

#define GEN_PASS_DEF_KEEPCHANNELSLASTPASS
#include "passes/passes.h.inc"

namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;
using Order = llvm::SmallVector<int32_t>;

/// Moves dimension 1 to the end.
Order toLast(int32_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// The inverse, which also says where `toLast` takes each dimension.
Order fromLast(int32_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Shape permuted(llvm::ArrayRef<Extent> shape, llvm::ArrayRef<int32_t> order) {
  Shape result;
  for (const int32_t dim : order) result.push_back(shape[dim]);
  return result;
}

/// A reshape where only extents of 1 move, since kernels fuse across that.
Value rearranged(Builder& b, Value x, llvm::ArrayRef<int32_t> order) {
  Order moved(order);
  llvm::erase_if(moved, [&](int32_t dim) { return shapeOf(x)[dim] == 1; });
  return llvm::is_sorted(moved) ? b.reshape(x, permuted(shapeOf(x), order)) : b.transpose(x, order);
}

bool worksInAnyLayout(Operation* op) {
  // The dimensions of a window must stay neighbours.
  if (auto pool = llvm::dyn_cast<MaxPoolOp>(op)) return pool.getDim() > 1;
  return llvm::isa<MapOp, BatchNormOp, DetachOp, BroadcastOp, ReduceOp, ConcatOp, SliceOp, GatherOp, ScatterOp>(op);
}

class ChannelsLast {
 public:
  void visit(Operation* op) {
    if (auto transpose = llvm::dyn_cast<TransposeOp>(op)) return visitTranspose(transpose);
    if (!worksInAnyLayout(op)) return;
    const TensorType type = typeOf(op->getResult(0));
    const auto leads = [&](Value x) { return twins_.contains(x) && typeOf(x).rank() == type.rank(); };
    if (llvm::none_of(op->getOperands(), leads)) return;

    Builder b(op);
    const Order places = fromLast(type.rank());
    const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) {
      // Scalars, and the vectors of indices that all lines share, have no layout.
      if (typeOf(x).rank() == 0 || (typeOf(x).rank() == 1 && llvm::isa<GatherOp, ScatterOp>(op))) return x;
      if (leads(x)) return twins_.lookup(x);
      Shape shape = shapeOf(x);
      shape.insert(shape.begin(), type.rank() - shape.size(), 1);
      return rearranged(b, b.reshape(x, shape), toLast(type.rank()));
    });
    Operation* twin = b.clone(*op);
    twin->setOperands(operands);
    for (Value result : twin->getResults())
      result.setType(typeOf(result).withShape(permuted(type.getShape(), toLast(type.rank()))));
    if (const auto dim = twin->getAttrOfType<mlir::IntegerAttr>("dim"))
      twin->setAttr("dim", b.getI32IntegerAttr(places[dim.getInt()]));
    if (auto reduce = llvm::dyn_cast<ReduceOp>(twin)) {
      Order dims = llvm::map_to_vector(reduce.getDims(), [&](int32_t dim) { return places[dim]; });
      llvm::sort(dims);
      reduce.setDims(dims);
    }
    for (auto [old, moved] : llvm::zip(op->getResults(), twin->getResults())) {
      const Value result = rearranged(b, moved, places);
      old.replaceAllUsesWith(result);
      twins_[result] = moved;
    }
    op->erase();
  }

 private:
  void visitTranspose(TransposeOp op) {
    const int32_t rank = op.getType().rank();
    if (const Value twin = twins_.lookup(op.getInput())) {
      const Order places = fromLast(rank);
      Builder b(op);
      op.replaceAllUsesWith(
          rearranged(b, twin, llvm::map_to_vector(op.getPermutation(), [&](int32_t dim) { return places[dim]; })));
      op.erase();
    } else if (rank >= 3 && op.getPermutation() == llvm::ArrayRef(fromLast(rank)) &&
               llvm::isa<ConvolutionOp, ConvolutionTransposeOp>(op.getInput().getDefiningOp())) {
      twins_[op] = op.getInput();
    }
  }

  /// For a value with its channels in dimension 1, the same elements with the channels last.
  llvm::DenseMap<Value, Value> twins_;
};

class KeepChannelsLastPass : public ModulePass<impl::KeepChannelsLastPassBase<KeepChannelsLastPass>, Form::Whole> {
  void rewrite(Declarations& declarations) override {
    for (EntryOp entry : declarations.entries) {
      ChannelsLast rewriter;
      for (Operation& op : llvm::make_early_inc_range(*entry.getBody())) rewriter.visit(&op);
    }
  }
};

}  // namespace

}  // namespace plait::passes
