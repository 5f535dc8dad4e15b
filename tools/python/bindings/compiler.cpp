#include "plait/compiler.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "plait/inspect.h"
#include "plait/planner.h"
#include "tools/python/bindings/bindings.h"

namespace plait::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

void bindOptions(nb::module_& module) {
  nb::class_<Source>(module, "Source")
      .def(nb::init<std::string, std::optional<std::string>>(), "name"_a, "text"_a = nb::none());
  nb::class_<StrategyFlags>(module, "StrategyFlags")
      .def_rw("dp", &StrategyFlags::dp)
      .def_rw("cp", &StrategyFlags::cp)
      .def_rw("ep", &StrategyFlags::ep)
      .def_rw("tp", &StrategyFlags::tp)
      .def_rw("pp", &StrategyFlags::pp)
      .def_rw("virtual_stages", &StrategyFlags::virtualStages)
      .def_rw("microbatches", &StrategyFlags::microbatches)
      .def_rw("schedule", &StrategyFlags::schedule)
      .def_rw("zero", &StrategyFlags::zero)
      .def_rw("zero_group", &StrategyFlags::zeroGroup)
      .def_rw("bucket_mb", &StrategyFlags::bucketMb)
      .def_rw("sequence_parallel", &StrategyFlags::sequenceParallel)
      .def_rw("tp_chunks", &StrategyFlags::tpChunks)
      .def_rw("loss_chunks", &StrategyFlags::lossChunks)
      .def_rw("recompute_cheap", &StrategyFlags::recomputeCheap)
      .def_rw("precision", &StrategyFlags::precision)
      .def_rw("recompute", &StrategyFlags::recompute);
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<>())
      .def_rw("strategy", &CompileOptions::strategy)
      .def_rw("flags", &CompileOptions::flags)
      .def_rw("sizes", &CompileOptions::sizes)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("dump_ir", &CompileOptions::dumpIr)
      .def_rw("cluster", &CompileOptions::cluster)
      .def_rw("check_indices_on_devices", &CompileOptions::checkIndicesOnDevices);
}

/// As `--auto --devices`.
Plan compileBest(const Source& model, CompileOptions options, int64_t devices) {
  const Source cluster = options.cluster.value_or(Source{kDefaultCluster});
  const SearchResult found = findStrategy(
      model, {.devices = devices, .cluster = cluster, .sizes = options.sizes, .precision = options.precision});
  options.cluster = cluster;
  options.strategy = Source::fromText(found.trials.front().strategy, "the planner's strategy");
  return Plan::fromBytes(compile(model, options).plan);
}

}  // namespace

void bindCompiler(nb::module_& module) {
  bindOptions(module);
  nb::class_<Plan>(module, "Plan")
      .def_prop_ro("strategy", &Plan::strategy)
      .def_prop_ro("device_count", &Plan::deviceCount)
      .def_prop_ro("warnings", &Plan::warnings)
      .def_prop_ro("optimizer_state_names", &Plan::optimizerStateNames)
      .def("advise_on_precision", &adviseOnPrecision, "entry"_a, WithoutGil())
      .def("save", &Plan::save, "path"_a, WithoutGil())
      .def(
          "report", [](const Plan& plan, std::string_view entry) { return renderReport(plan, entry); }, "entry"_a,
          WithoutGil());
  module.def(
      "compile",
      [](const Source& model, const CompileOptions& options) { return Plan::fromBytes(compile(model, options).plan); },
      WithoutGil());
  module.def("compile_best", &compileBest, WithoutGil());
}

}  // namespace plait::python
