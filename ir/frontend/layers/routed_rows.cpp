// Refuses the ops that cannot stand between a `dispatch` and its `combine`.
#include "ir/routed_rows.h"

#include <fmt/core.h>

#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

/// Whether the value follows from numbers and inputs alone. The gradient of any other would be a sum over all rows.
bool needsNoGradient(Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (llvm::isa<ir::ConstantOp, ir::ExtentOp, ir::IndexOp, ir::InputOp, ir::DetachOp>(op)) return true;
  return (llvm::isa<ir::MapOp, ir::BroadcastOp>(op) || ir::isView(op)) &&
         llvm::all_of(op->getOperands(), needsNoGradient);
}

bool hasRoutedAxis(llvm::ArrayRef<Extent> shape) {
  return llvm::any_of(shape, [](const Extent& extent) {
    return extent.mentions([](const ir::Atom& atom) { return atom.kind == ir::Atom::Kind::Routed; });
  });
}

/// Whether each of the op's results has a row for each of the operands' routed rows, which depends on that row alone.
bool treatsRowsAlone(mlir::Operation* op, const ir::Atom& routing) {
  const auto hasRows = [&](Value value) {
    const ir::Atom* own = ir::routingOf(value);
    return own && own->name == routing.name && !hasRoutedAxis(shapeOf(value).drop_front());
  };
  if (llvm::isa<ir::SortByExpertOp, ir::DispatchOp>(op)) return !hasRoutedAxis(shapeOf(op->getOperand(0)));
  if (llvm::isa<ir::CombineOp>(op)) return true;
  if (llvm::isa<ir::GroupedMatmulOp>(op)) return !hasRoutedAxis(shapeOf(op->getOperand(1)));
  if (!llvm::all_of(op->getResults(), hasRows)) return false;
  if (llvm::isa<ir::MapOp, ir::BroadcastOp>(op)) {
    const auto isShared = [&](Value value) {
      const bool spansRows = typeOf(value).rank() == typeOf(op->getResult(0)).rank() && shapeOf(value)[0] != 1;
      return !spansRows && !hasRoutedAxis(shapeOf(value)) && needsNoGradient(value);
    };
    return llvm::all_of(op->getOperands(), [&](Value value) { return hasRows(value) || isShared(value); });
  }
  const auto dim = op->getAttrOfType<mlir::IntegerAttr>("dim");
  return (!dim || dim.getInt() > 0) && llvm::all_of(op->getOperands(), hasRows) &&
         (ir::isView(op) || llvm::isa<ir::ConcatOp, ir::ReduceOp, ir::SoftmaxOp, ir::LogSumExpOp, ir::DetachOp>(op));
}

}  // namespace

void checkRoutedRows(const Context& c, llvm::iterator_range<mlir::Block::iterator> ops) {
  for (mlir::Operation& op : ops) {
    const ir::Atom* routing = ir::routingOf(&op);
    if (!routing || treatsRowsAlone(&op, *routing)) continue;
    c.fail(
        fmt::format("the rows of the dispatch {} are in no fixed order, and may be on other devices. Up to "
                    "'combine', only 'grouped_linear' can take them, and ops without parameters or random numbers "
                    "that treat each row alone",
                    quote(routing->name)));
  }
}

}  // namespace plait::layers
