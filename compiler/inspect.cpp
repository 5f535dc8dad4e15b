#include "plait/inspect.h"

#include <fmt/core.h>

#include "compiler/report/report.h"
#include "plait/planner.h"
#include "support/text.h"

namespace plait {
namespace {

sim::Cluster clusterOrDefault(const Plan& plan) {
  return sim::loadCluster(plan.contents().cluster.empty() ? Source{kDefaultCluster}
                                                          : Source{"the plan's cluster", plan.contents().cluster});
}

}  // namespace

Inspection inspect(const Plan& plan, std::string_view entry) {
  const plan::Entry& called = plan.contents(entry);
  if (plan.contents().cluster.empty()) return {.findings = report::findWaste(plan.contents(), called)};
  const sim::Cluster cluster = clusterOrDefault(plan);
  const sim::Simulation simulation = sim::simulate(plan.contents(), called, cluster);
  return {cluster.name, simulation.seconds, report::findWaste({plan.contents(), called, cluster}, simulation)};
}

std::string drawGraph(const Plan& plan, std::string_view entry) {
  return report::toDot(plan.contents(), plan.contents(entry));
}

std::vector<TraceEvent> predictTrace(const Plan& plan, std::string_view entry) {
  const sim::Cluster cluster = clusterOrDefault(plan);
  const report::Subject subject{plan.contents(), plan.contents(entry), cluster};
  return report::predictedTrace(subject,
                                sim::simulate(subject.plan, subject.entry, cluster, sim::Detail::Instructions));
}

std::string adviseOnPrecision(const Plan& plan, std::string_view entry) {
  constexpr double kMinSeconds = 0.01;
  constexpr double kMinGain = 1.5;
  const plan::Entry& called = plan.contents(entry);
  if (!plan.contents().precisionByDefault) return {};
  sim::Cluster cluster = clusterOrDefault(plan);
  const double seconds = sim::simulate(plan.contents(), called, cluster).seconds;
  if (seconds < kMinSeconds) return {};
  // The same plan at bf16's rates needs no second compile. bf16 also moves fewer bytes, so this errs on the low side.
  cluster.f32Tflops = cluster.bf16Tflops;
  cluster.f32AttentionTflops = cluster.attentionTflops;
  const double gain = seconds / sim::simulate(plan.contents(), called, cluster).seconds;
  if (gain < kMinGain) return {};
  return fmt::format(
      "this model runs in the default precision, f32, and would be at least {:.1f} times as fast in bf16 (predicted "
      "for {}); "
      "choose the precision bf16, or f32 to keep it without this note",
      gain, printable(cluster.name));
}

std::string renderReport(const Plan& plan, std::string_view entry, std::span<const TraceEvent> measured) {
  return report::toHtml({plan.contents(), plan.contents(entry), clusterOrDefault(plan)}, measured);
}

}  // namespace plait
