#include <fmt/core.h>

#include "compiler/report/report.h"
#include "compiler/report/traffic.h"
#include "runtime/plan/context_axis.h"
#include "runtime/plan/expert_axes.h"
#include "support/outline.h"
#include "support/text.h"

namespace plait::report {
namespace {

/// Graphviz gives meaning to backslashes and to entities, even within quotes.
std::string escape(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return escaped;
}

std::string cluster(const plan::Plan& plan, size_t index) {
  constexpr size_t kMaxLines = 24;
  const plan::Group& group = plan.groups[index];
  std::string layers;
  for (const std::string& line : outline(plan.groups[index].layers, kMaxLines)) layers += escape(line) + "\\l";
  const int32_t sharing = plan::contextShards(group);
  const std::string context = sharing > 1 ? fmt::format(" x {} context shards", sharing) : "";
  const int32_t dealt = plan::expertShards(group);
  const std::string experts = dealt > 1 ? fmt::format(", experts over {}", dealt) : "";
  return fmt::format(
      "  subgraph cluster_{0} {{\n    label = \"devices {1}\\n{2} replicas{5} x {3} shards{6}\";\n"
      "    group{0} [label = \"{4}\"];\n  }}\n",
      index, formatRuns(group.devices), group.replicas() / sharing, group.shards(), layers.empty() ? "idle" : layers,
      context, experts);
}

}  // namespace

std::string toDot(const plan::Plan& plan, const plan::Entry& entry) {
  std::string text = fmt::format(
      "digraph plan {{\n  label = \"{}: {}\";\n  labelloc = t;\n  graph [fontname = Helvetica, style = rounded];\n"
      "  node [fontname = Helvetica, shape = box, style = filled, fillcolor = \"#e8effc\"];\n"
      "  edge [fontname = Helvetica, fontsize = 10];\n",
      escape(plan.name), escape(entry.name));
  for (size_t index = 0; index < plan.groups.size(); ++index) text += cluster(plan, index);
  for (const Cause& transfer : measureTraffic(plan, entry).transfers)
    text +=
        fmt::format("  group{} -> group{} [label = \"{}\\n{}\"{}];\n", transfer.sourceGroup, transfer.destinationGroup,
                    escape(transfer.label), formatBytes(static_cast<int64_t>(transfer.bytes)),
                    transfer.sourceGroup < transfer.destinationGroup ? "" : ", style = dashed");
  return text + "}\n";
}

}  // namespace plait::report
