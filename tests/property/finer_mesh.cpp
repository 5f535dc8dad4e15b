// Meshes with more axes than strategy files have keys for.
#include "compiler/driver/build.h"
#include "ir/dialect.h"
#include "tests/property/trial.h"

namespace plait::testing {
namespace {

ir::MeshAttr finer(ir::MeshAttr mesh) {
  std::vector<ir::MeshAxis> axes;
  for (const ir::MeshAxis& axis : mesh.getAxes()) {
    const int64_t outer = axis.size % 2 == 0 ? 2 : 1;
    axes.push_back({axis.name + "_outer", axis.role, outer, axis.context, axis.expert});
    axes.push_back({axis.name, axis.role, axis.size / outer, axis.context, axis.expert});
  }
  return ir::MeshAttr::get(mesh.getContext(), axes);
}

}  // namespace

Plan compileOnFinerMesh(const std::string& model, const CompileOptions& options) {
  const auto refine = [](mlir::ModuleOp module) {
    for (ir::StrategyOp strategy : module.getOps<ir::StrategyOp>()) strategy.setMeshAttr(finer(strategy.getMesh()));
    for (ir::RuleOp rule : module.getOps<ir::RuleOp>()) rule.setMeshAttr(finer(rule.getMesh()));
  };
  return Plan(driver::buildPlan(Source::fromText(model, "model"), options, {.edit = refine, .verifyEachPass = true}));
}

}  // namespace plait::testing
