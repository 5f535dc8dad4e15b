// Groups each fragment's elementwise work, reductions and lookups into kernels.
#include "passes/fusion/graph.h"
#include "passes/module_pass.h"

namespace plait::passes {

#define GEN_PASS_DEF_FUSEPASS
#include "passes/passes.h.inc"

namespace {

class FusePass : public ModulePass<impl::FusePassBase<FusePass>, ir::Form::Scheduled, ir::Form::Fused> {
  void rewrite(ir::Declarations& declarations) override {
    for (ir::EntryOp entry : declarations.entries) {
      fusion::prepare(entry);
      for (ir::FragmentOp fragment : entry.getOps<ir::FragmentOp>()) {
        mlir::Block& block = *fragment.getBody();
        fusion::Graph graph(block);
        fusion::assignWindows(graph);
        const std::vector<fusion::Fusion> fusions = fusion::formFusions(graph);
        fusion::rematerialize(graph, fusions);
        fusion::rebuild(block, graph, fusions);
        fusion::stopAtIdleRows(block);
      }
    }
  }
};

}  // namespace

}  // namespace plait::passes
