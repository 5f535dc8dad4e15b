// Views of a plan for people. Names from a model stay text in all of them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/simulator/simulate.h"
#include "plait/executor.h"

namespace plait::report {

/// One entry of a verified plan, on the cluster that its times are predicted for.
struct Subject {
  const plan::Plan& plan;
  const plan::Entry& entry;
  const sim::Cluster& cluster;
};

/// The usual waste, in a sentence each. On any machine: idle devices, stages with uneven arithmetic, and the
/// compiler's own warnings. With a cluster: stages of uneven time, bubbles, exposed communication and a lack of memory.
std::vector<std::string> findWaste(const plan::Plan& plan, const plan::Entry& entry);
std::vector<std::string> findWaste(const Subject& subject, const sim::Simulation& simulation);

/// Graphviz: the layers of each device group, and the transfers between the groups.
std::string toDot(const plan::Plan& plan, const plan::Entry& entry);

/// The instructions and transfers of a simulation with `Detail::Instructions`, as a timed call would report them.
std::vector<TraceEvent> predictedTrace(const Subject& subject, const sim::Simulation& simulation);

/// One page that needs no other file. `measured` may be empty.
std::string toHtml(const Subject& subject, std::span<const TraceEvent> measured);

}  // namespace plait::report
