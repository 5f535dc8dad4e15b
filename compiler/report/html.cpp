// Gathers the report's data as JSON. page.js draws it, and only ever treats a name as text.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "compiler/report/memory.h"
#include "compiler/report/page.h"
#include "compiler/report/report.h"
#include "compiler/report/traffic.h"
#include "runtime/plan/context_axis.h"
#include "runtime/plan/evaluator.h"
#include "runtime/plan/expert_axes.h"
#include "runtime/plan/shards.h"
#include "support/json.h"
#include "support/outline.h"
#include "support/text.h"

namespace plait::report {
namespace {

/// Beyond this, the timeline shows fragments and transfers alone.
constexpr size_t kMaxEvents = 120'000;
constexpr size_t kMemoryPoints = 480;
constexpr size_t kOutlineLines = 7;

template <typename Items, typename Print>
std::string list(const Items& items, Print print) {
  std::string text = "[";
  for (const auto& item : items) text += (text.size() > 1 ? "," : "") + print(item);
  return text + "]";
}

template <typename Items>
std::string numbers(const Items& items) {
  return list(items, [](auto number) { return std::to_string(number); });
}

std::string text(std::string_view value) { return json::stringLiteral(printable(value)); }

/// Events are [lane, kind, name, micro-batch, start, end, bytes, flops], whose first three count into `words`.
class Events {
 public:
  std::string print(const TraceEvent& event) {
    const size_t lane = word(event.stream);
    const size_t kind = word(event.category);
    return fmt::format("[{},{},{},{},{:.7g},{:.7g},{},{:.4g}]", lane, kind, word(event.label), event.microbatch,
                       event.start, event.end, event.bytes, event.flops);
  }

  std::string words() const { return list(words_, text); }

 private:
  size_t word(const std::string& word) {
    const auto [known, fresh] = numbers_.try_emplace(word, words_.size());
    if (fresh) words_.push_back(word);
    return known->second;
  }

  std::map<std::string, size_t> numbers_;
  std::vector<std::string> words_;
};

const char* phaseOf(const plan::Fragment& fragment) {
  using enum plan::Fragment::Phase;
  if (fragment.has(Forward)) return fragment.has(Backward) ? "forward and backward" : "forward";
  return fragment.has(Backward) ? "backward" : fragment.has(WeightGradient) ? "weight gradients" : "update";
}

/// By device: the fragments, and what `predictedTrace` has if there is room for it.
std::map<int32_t, std::vector<TraceEvent>> predictedEvents(const Subject& subject, const sim::Simulation& simulation) {
  std::vector<TraceEvent> trace = predictedTrace(subject, simulation);
  if (trace.size() > kMaxEvents)
    std::erase_if(trace, [](const TraceEvent& event) { return event.category != "transfer"; });
  std::map<int32_t, std::vector<TraceEvent>> byDevice;
  for (TraceEvent& event : trace) byDevice[event.device].push_back(std::move(event));
  for (const sim::Track& track : simulation.tracks) {
    for (const sim::Event& step : track.steps) {
      const plan::Action& action = subject.entry.actions[step.action];
      if (action.kind != plan::Action::Kind::Fragment) continue;
      const plan::Fragment& fragment = subject.entry.fragments[action.index];
      byDevice[track.device].push_back({track.device, "fragments", phaseOf(fragment), fragment.name, "",
                                        action.microbatch, step.start, step.end, step.flops});
    }
  }
  return byDevice;
}

std::string printCause(const Cause& cause) {
  return fmt::format(R"({{"kind":{},"label":{},"from":{},"to":{},"times":{},"bytes":{:.0f}}})", text(cause.kind),
                     text(cause.label), cause.sourceGroup, cause.destinationGroup, cause.times, cause.bytes);
}

std::string printGroups(const plan::Plan& plan) {
  return list(plan.groups, [&](const plan::Group& group) {
    return fmt::format(R"({{"devices":{},"replicas":{},"contextShards":{},"shards":{},"expertShards":{},"layers":{}}})",
                       text(formatRuns(group.devices)), group.replicas(), plan::contextShards(group), group.shards(),
                       plan::expertShards(group), list(outline(group.layers, kOutlineLines), text));
  });
}

/// In a full batch; 0 unless the entry has ids of shape [batch, length] that a layer looks up.
int64_t tokensOf(const Subject& subject) {
  plan::Evaluator evaluate(subject.plan.extents, plan::sizeBounds(subject.plan));
  for (const plan::Input& input : subject.entry.inputs) {
    if (input.limits.empty() || input.fill || input.shape.size() != 2) continue;
    return evaluate(input.shape[0]) * evaluate(input.shape[1]);
  }
  return 0;
}

/// Of all devices together.
double peakFlopsOf(const Subject& subject) {
  const plan::Precision precision = subject.plan.precision;
  const double tflops = precision == plan::Precision::F32    ? subject.cluster.f32PeakTflops
                        : precision == plan::Precision::TF32 ? subject.cluster.tf32PeakTflops
                                                             : subject.cluster.bf16PeakTflops;
  return tflops * 1e12 * subject.plan.deviceCount;
}

std::string printData(const Subject& subject, std::span<const TraceEvent> measured) {
  const plan::Plan& plan = subject.plan;
  const sim::Simulation simulation = sim::simulate(plan, subject.entry, subject.cluster, sim::Detail::Instructions);
  const Traffic traffic = measureTraffic(plan, subject.entry);
  Events events;
  const auto printEvents = [&](const std::vector<TraceEvent>& all) {
    return list(all, [&](const TraceEvent& event) { return events.print(event); });
  };

  auto predicted = predictedEvents(subject, simulation);
  const std::string classes = list(simulation.tracks, [&](const sim::Track& track) {
    const auto index = static_cast<size_t>(&track - simulation.tracks.data());
    const MemoryCurve memory = traceMemory(subject, simulation, index, kMemoryPoints);
    const DeviceSummary& device = traffic.devices[track.device];
    return fmt::format(
        R"({{"devices":{},"count":{},"compute":{:g},"communication":{:g},"idle":{:g},"peak":{},"parameters":{},)"
        R"("optimizer":{},"inputs":{},"gradients":{},"activations":{},"events":{}}})",
        text(formatRuns(plan.classes[index].devices)), plan.classes[index].devices.size(), track.computeSeconds,
        track.communicationSeconds, track.idleSeconds, device.peakBytes, device.parameterBytes, device.optimizerBytes,
        memory.inputs, numbers(memory.gradients), numbers(memory.activations), printEvents(predicted[track.device]));
  });
  std::map<int32_t, std::vector<TraceEvent>> measuredByDevice;
  for (const TraceEvent& event : measured) measuredByDevice[event.device].push_back(event);
  const std::string runs = list(measuredByDevice, [&](const auto& device) {
    return fmt::format(R"({{"devices":"{}","count":1,"events":{}}})", device.first, printEvents(device.second));
  });
  const std::string between = list(traffic.between, [](const auto& pair) {
    return fmt::format("[{},{},{:.0f}]", pair.first.first, pair.first.second, pair.second);
  });
  double flops = 0;
  for (const DeviceSummary& device : traffic.devices) flops += static_cast<double>(device.flops);
  double modelFlops = 0;
  for (const plan::FlopsTerm& term : subject.entry.modelFlops) modelFlops += term.flops;
  return fmt::format(
      R"({{"model":{},"entry":{},"strategy":{},"cluster":{},"devices":{},"microbatches":{},"seconds":{:g},"flops":{:g},)"
      R"("tokens":{},"modelFlops":{:g},"peakFlops":{:g},)"
      R"("capacity":{},"findings":{},"groups":{},"classes":{},"measured":{},"words":{},"between":{},"transfers":{},)"
      R"("collectives":{}}})",
      text(plan.name), text(subject.entry.name), text(plan.strategy), text(subject.cluster.name), plan.deviceCount,
      plan.microbatches, simulation.seconds, flops, tokensOf(subject), modelFlops, peakFlopsOf(subject),
      subject.cluster.usableBytes(), list(findWaste(subject, simulation), text), printGroups(plan), classes, runs,
      events.words(), between, list(traffic.transfers, printCause), list(traffic.collectives, printCause));
}

}  // namespace

std::string toHtml(const Subject& subject, std::span<const TraceEvent> measured) {
  // No name can end the element that holds the data if the data has no '<'.
  std::string data;
  for (const char letter : printData(subject, measured)) {
    if (letter == '<') {
      data += "\\u003c";
    } else {
      data += letter;
    }
  }
  return fmt::format(
      "{}<style>\n{}</style>\n<script id=\"data\" type=\"application/json\">{}</script>\n<script>\n{}</script>\n",
      kPageMarkup, kPageStyle, data, kPageScript);
}

}  // namespace plait::report
