#include "plait/inspect.h"

#include "compiler/report/report.h"
#include "plait/planner.h"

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

std::string renderReport(const Plan& plan, std::string_view entry, std::span<const TraceEvent> measured) {
  return report::toHtml({plan.contents(), plan.contents(entry), clusterOrDefault(plan)}, measured);
}

}  // namespace plait
