// Under expert parallelism, routed rows have room for the worst routing. Their kernels stop where the rows in use end.
#include "ir/routed_rows.h"
#include "llvm/ADT/StringMap.h"
#include "passes/fusion/graph.h"

namespace plait::passes::fusion {

void stopAtIdleRows(mlir::Block& block) {
  // Of each routing, the latest matmul. The kernels that matter come after one, and so after its offsets are known.
  llvm::StringMap<ir::GroupedMatmulOp> matmuls;
  // Or they are recomputed, from a routing of an earlier fragment.
  for (ir::GroupedMatmulOp matmul : block.getOps<ir::GroupedMatmulOp>())
    if (matmul.getIdleRowsAttr() && matmul.getOffsets().getParentBlock() != &block)
      matmuls.try_emplace(ir::routingOf(matmul.getOperation())->name, matmul);
  for (mlir::Operation& op : block) {
    if (auto matmul = llvm::dyn_cast<ir::GroupedMatmulOp>(op); matmul && matmul.getIdleRowsAttr())
      matmuls[ir::routingOf(&op)->name] = matmul;
    auto kernel = llvm::dyn_cast<ir::FusedOp>(op);
    const ir::Atom* routing = kernel ? ir::routingOf(kernel.getDomain().getShape()) : nullptr;
    if (!routing || kernel.getDomain().rank() < 2 || !matmuls.contains(routing->name)) continue;
    ir::GroupedMatmulOp matmul = matmuls[routing->name];
    // A device without experts has no rows either, so it reads nothing.
    const ir::Extent last = max(ir::shapeOf(matmul.getOffsets())[0] - 1, 0);
    const mlir::Value end = ir::Builder(kernel).slice(matmul.getOffsets(), 0, last, 1);
    kernel.getInputsMutable().append(end);
    kernel.getBody()->addArgument(end.getType(), kernel.getLoc());
    kernel->setDiscardableAttr(ir::kIdleRows, matmul.getIdleRowsAttr());
  }
}

}  // namespace plait::passes::fusion
