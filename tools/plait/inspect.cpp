#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "plait/inspect.h"
#include "support/io/atomic_file.h"
#include "support/json.h"
#include "support/outline.h"
#include "support/text.h"
#include "tools/plait/commands.h"
#include "tools/plait/opening.h"
#include "tools/plait/table.h"
#include "tools/plait/trace.h"

namespace plait::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string formatQuantity(int64_t count) {
  constexpr std::array kPrefixes = {"k", "M", "G", "T", "P", "E"};
  if (count < 1000) return std::to_string(count);
  double value = static_cast<double>(count) / 1000;
  size_t prefix = 0;
  for (; value >= 1000; ++prefix) value /= 1000;
  return fmt::format("{:.1f} {}", value, kPrefixes[prefix]);
}

std::string formatLayers(const std::vector<std::string>& layers) {
  constexpr size_t kMaxListed = 6;
  std::string text;
  for (const std::string& line : outline(layers, kMaxListed)) text += (text.empty() ? "" : ", ") + line;
  return text;
}

int64_t parameterCount(const Plan& plan) {
  int64_t count = 0;
  for (const WeightInfo& weight : plan.weights()) count += weight.buffer ? 0 : elementCount(weight.shape);
  return count;
}

/// Neighbours that read alike share a row.
Rows deviceRows(const std::vector<DeviceSummary>& devices) {
  Rows rows{{"device", "parameters", "optimizer", "peak memory", "sent", "flops"}};
  std::vector<int32_t> alike;
  for (const DeviceSummary& device : devices) {
    std::vector<std::string> row{rows.back()[0],
                                 formatBytes(device.parameterBytes),
                                 formatBytes(device.optimizerBytes),
                                 formatBytes(device.peakBytes),
                                 formatBytes(device.sentBytes),
                                 formatQuantity(device.flops)};
    if (row != rows.back()) {
      rows.push_back(std::move(row));
      alike.clear();
    }
    alike.push_back(device.id);
    rows.back()[0] = formatRuns(alike);
  }
  return rows;
}

std::string formatReplicas(const GroupInfo& group) {
  if (group.contextShards == 1) return std::to_string(group.replicas);
  return fmt::format("{} x {} context shards", group.replicas / group.contextShards, group.contextShards);
}

std::string summarize(const Plan& plan, const EntryInfo& entry) {
  Rows groups{{"devices", "replicas", "shards", "layers"}};
  for (const GroupInfo& group : plan.groups()) {
    if (group.layers.empty()) continue;
    groups.push_back(
        {formatRuns(group.devices), formatReplicas(group), std::to_string(group.shards), formatLayers(group.layers)});
  }
  std::string entries;
  for (const EntryInfo& other : plan.entries()) entries += (entries.empty() ? "" : ", ") + printable(other.name);
  std::string text = fmt::format("model     {} ({} parameters, {})\nstrategy  {}\nentries   {}\n\n{}\n",
                                 printable(plan.name()), formatQuantity(parameterCount(plan)), plan.precision(),
                                 printable(plan.strategy()), entries, formatTable(groups, "<>><"));
  text += fmt::format("One step of {} on a full batch:\n", quote(entry.name));
  return text + formatTable(deviceRows(plan.summary(entry.name)), "<>>>>>");
}

template <typename Items, typename Print>
std::string jsonList(const Items& items, std::string_view separator, Print print) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : std::string(separator)) + print(item);
  return text;
}

std::string asJson(const Plan& plan, const EntryInfo& entry, std::optional<double> seconds) {
  const std::string groups = jsonList(plan.groups(), ",\n    ", [](const GroupInfo& group) {
    return fmt::format(R"({{"replicas": {}, "context_shards": {}, "shards": {}, "expert_shards": {}, )"
                       R"("devices": [{}], "layers": [{}]}})",
                       group.replicas, group.contextShards, group.shards, group.expertShards,
                       jsonList(group.devices, ", ", [](int32_t id) { return std::to_string(id); }),
                       jsonList(group.layers, ", ", json::stringLiteral));
  });
  const std::string devices = jsonList(plan.summary(entry.name), ",\n    ", [](const DeviceSummary& device) {
    return fmt::format(
        R"({{"id": {}, "parameter_bytes": {}, "optimizer_bytes": {}, "peak_bytes": {}, "sent_bytes": {}, "flops": {}}})",
        device.id, device.parameterBytes, device.optimizerBytes, device.peakBytes, device.sentBytes, device.flops);
  });
  return fmt::format(R"({{
  "name": {},
  "entry": {},
  "strategy": {},
  "precision": "{}",
  "parameters": {},
  "microbatches": {},
  "predicted_step_seconds": {},
  "warnings": [{}],
  "groups": [
    {}
  ],
  "devices": [
    {}
  ]
}}
)",
                     json::stringLiteral(plan.name()), json::stringLiteral(entry.name),
                     json::stringLiteral(plan.strategy()), plan.precision(), parameterCount(plan), plan.microbatches(),
                     seconds ? fmt::format("{}", *seconds) : "null",
                     jsonList(plan.warnings(), ", ", json::stringLiteral), groups, devices);
}

std::string describe(const InspectCommand& command, const Plan& plan, const EntryInfo& entry) {
  if (command.format == "listing") return plan.listing(entry.name);
  if (command.format == "dot") return drawGraph(plan, entry.name);
  if (command.format == "trace") return formatTrace(predictTrace(plan, entry.name));
  if (command.format == "html") {
    return renderReport(plan, entry.name,
                        command.measured.empty() ? std::vector<TraceEvent>() : readTrace(command.measured));
  }
  const Inspection inspection = inspect(plan, entry.name);
  if (command.format == "json") return asJson(plan, entry, inspection.stepSeconds);
  std::string text = summarize(plan, entry);
  if (inspection.stepSeconds) {
    text += fmt::format("\nPredicted step on {}: {}\n", printable(inspection.cluster),
                        formatSeconds(*inspection.stepSeconds));
  }
  // The compiler's own warnings already say what they are, after their place.
  for (const std::string& finding : inspection.findings)
    text += (std::ranges::count(plan.warnings(), finding) > 0 ? "" : "warning: ") + finding + "\n";
  return text;
}

}  // namespace

int execute(const InspectCommand& command, Console& console) {
  if (!console.leads()) return 0;
  if (!command.measured.empty() && command.format != "html") throw InputError("--measured goes with --format html");
  std::vector<std::string> inputs = filesRead(command.plan);
  inputs.push_back(command.measured);
  checkOutput(command.output, inputs);
  const Plan plan = openPlan(command.plan, console);
  const EntryInfo& entry = chooseAnyEntry(plan, command.entry);
  const std::string text = describe(command, plan, entry);
  if (command.output.empty()) {
    console.print(text);
  } else {
    io::writeFile(command.output, text);
  }
  return 0;
}

}  // namespace plait::cli
