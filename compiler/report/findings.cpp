#include <fmt/core.h>

#include <algorithm>

#include "compiler/report/report.h"
#include "runtime/plan/communicators.h"
#include "runtime/plan/context_axis.h"
#include "runtime/plan/summary.h"
#include "support/text.h"

namespace plait::report {
namespace {

/// A loss of less than this share of a step is not worth a sentence.
constexpr double kNoticeable = 0.2;

void findIdleDevices(const plan::Plan& plan, const plan::Entry& entry, std::vector<std::string>& findings) {
  std::vector<bool> busy(plan.deviceCount);
  int64_t replicas = 1;
  for (const plan::Fragment& fragment : entry.fragments) {
    for (const int32_t device : plan.groups[fragment.group].devices) busy[device] = true;
    const plan::Group& group = plan.groups[fragment.group];
    replicas = std::max<int64_t>(replicas, group.replicas() / plan::contextShards(group));
  }
  std::vector<int32_t> idle;
  for (int32_t device = 0; device < plan.deviceCount; ++device)
    if (!busy[device]) idle.push_back(device);
  if (!idle.empty())
    findings.push_back(fmt::format("idle devices: {} runs nothing on {}", quote(entry.name), formatRuns(idle)));
  for (const plan::Size& size : plan.sizes)
    if (size.batch && size.bound < replicas * plan.microbatches)
      findings.push_back(
          fmt::format("idle devices: {} has {} rows for {} micro-batches on {} replicas, so some get none",
                      quote(size.name), size.bound, plan.microbatches, replicas));
}

void findUnevenArithmetic(const plan::Plan& plan, const plan::Entry& entry, std::vector<std::string>& findings) {
  const std::vector<DeviceSummary> devices = plan::summarize(plan, entry);
  std::vector<std::pair<int64_t, size_t>> loads;
  for (size_t index = 0; index < plan.classes.size(); ++index)
    if (!entry.schedules[index].steps.empty())
      loads.emplace_back(devices[plan.classes[index].devices.front()].flops, index);
  if (loads.empty()) return;
  const auto [least, most] = std::ranges::minmax(loads);
  if (least.first >= (1 - kNoticeable) * most.first) return;
  findings.push_back(fmt::format("unbalanced stages: devices {} have {:.0f}% of the arithmetic of devices {}",
                                 formatRuns(plan.classes[least.second].devices), 100.0 * least.first / most.first,
                                 formatRuns(plan.classes[most.second].devices)));
}

void findLostTime(const plan::Plan& plan, const sim::Simulation& simulation, std::vector<std::string>& findings) {
  std::vector<size_t> working;
  for (size_t index = 0; index < simulation.tracks.size(); ++index)
    if (simulation.tracks[index].computeSeconds > 0) working.push_back(index);
  if (working.empty()) return;
  const auto [least, most] =
      std::ranges::minmax(working, {}, [&](size_t index) { return simulation.tracks[index].computeSeconds; });
  const sim::Track& busiest = simulation.tracks[most];
  if (simulation.tracks[least].computeSeconds < (1 - kNoticeable) * busiest.computeSeconds)
    findings.push_back(fmt::format("unbalanced stages: devices {} compute for {}, and devices {} for {}",
                                   formatRuns(plan.classes[most].devices), formatSeconds(busiest.computeSeconds),
                                   formatRuns(plan.classes[least].devices),
                                   formatSeconds(simulation.tracks[least].computeSeconds)));
  if (working.size() > 1 && busiest.idleSeconds > kNoticeable * simulation.seconds)
    findings.push_back(
        fmt::format("pipeline bubble: even the busiest devices wait for {:.0f}% of a step; more micro-batches "
                    "or another schedule would shorten that",
                    100 * busiest.idleSeconds / simulation.seconds));
  if (busiest.communicationSeconds > kNoticeable * simulation.seconds)
    findings.push_back(fmt::format("exposed communication: it takes {:.0f}% of a step on devices {}",
                                   100 * busiest.communicationSeconds / simulation.seconds,
                                   formatRuns(plan.classes[most].devices)));
}

void findOverflow(const Subject& subject, std::vector<std::string>& findings) {
  const auto& schedules = subject.entry.schedules;
  const auto fullest = std::ranges::max_element(schedules, {}, &plan::DeviceSchedule::arenaBytes);
  const int64_t usable =
      subject.cluster.usableBytes(plan::communicatorCounts(subject.plan)[fullest - schedules.begin()]);
  if (fullest->arenaBytes <= usable) return;
  findings.push_back(fmt::format("out of memory: devices {} need {}, and one of {} has {} to give",
                                 formatRuns(subject.plan.classes[fullest - schedules.begin()].devices),
                                 formatBytes(fullest->arenaBytes), quote(subject.cluster.name), formatBytes(usable)));
}

}  // namespace

std::vector<std::string> findWaste(const plan::Plan& plan, const plan::Entry& entry) {
  std::vector<std::string> findings = plan.warnings;
  findIdleDevices(plan, entry, findings);
  findUnevenArithmetic(plan, entry, findings);
  return findings;
}

std::vector<std::string> findWaste(const Subject& subject, const sim::Simulation& simulation) {
  std::vector<std::string> findings = subject.plan.warnings;
  findOverflow(subject, findings);
  findIdleDevices(subject.plan, subject.entry, findings);
  findLostTime(subject.plan, simulation, findings);
  return findings;
}

}  // namespace plait::report
