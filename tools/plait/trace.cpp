#include "tools/plait/trace.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "support/io/atomic_file.h"
#include "support/json_field.h"

namespace plait::cli {

std::string formatTrace(std::span<const TraceEvent> events) {
  std::string text = R"({"displayTimeUnit": "ms", "traceEvents": [)";
  const auto add = [&](const std::string& event) { text += (text.back() == '[' ? "\n" : ",\n") + event; };
  std::set<int32_t> devices;
  std::map<std::pair<int32_t, std::string>, size_t> tracks;
  for (const TraceEvent& event : events) {
    if (devices.insert(event.device).second) {
      add(fmt::format(R"({{"ph": "M", "name": "process_name", "pid": {}, "args": {{"name": "device {}"}}}})",
                      event.device, event.device));
    }
    const auto [track, added] = tracks.try_emplace({event.device, event.stream}, tracks.size() + 1);
    if (added) {
      add(fmt::format(R"({{"ph": "M", "name": "thread_name", "pid": {}, "tid": {}, "args": {{"name": {}}}}})",
                      event.device, track->second, json::stringLiteral(event.stream)));
    }
    add(fmt::format(R"({{"ph": "X", "name": {}, "cat": {}, "pid": {}, "tid": {}, "ts": {:.3f}, "dur": {:.3f}, )"
                    R"("args": {{"stream": {}, "fragment": {}, "microbatch": {}, "flops": {:.0f}, "bytes": {}}}}})",
                    json::stringLiteral(event.label), json::stringLiteral(event.category), event.device, track->second,
                    event.start * 1e6, (event.end - event.start) * 1e6, json::stringLiteral(event.stream),
                    json::stringLiteral(event.fragment), event.microbatch, event.flops, event.bytes));
  }
  return text + "\n]}\n";
}

void writeTrace(const std::string& path, const Job& job, std::span<const TraceEvent> events) {
  io::writeFile(job.rank() == 0 ? path : fmt::format("{}.{}", path, job.rank()), formatTrace(events));
}

std::vector<TraceEvent> readTrace(const std::string& path) {
  const json::Value file = json::parseFile(path);
  std::vector<TraceEvent> events;
  for (const json::Field& event : json::Field(file, "the trace").required("traceEvents").list()) {
    if (event.required("ph").string() != "X") continue;
    const json::Field details = event.required("args");
    const double start = event.required("ts").numberAtLeast(0) / 1e6;
    events.push_back({.device = static_cast<int32_t>(event.required("pid").integer(0, INT32_MAX)),
                      .stream = details.required("stream").string(),
                      .category = event.required("cat").string(),
                      .label = event.required("name").string(),
                      .fragment = details.required("fragment").string(),
                      .microbatch = static_cast<int32_t>(details.required("microbatch").integer(0, INT32_MAX)),
                      .start = start,
                      .end = start + event.required("dur").number() / 1e6,
                      .flops = details.required("flops").number(),
                      .bytes = details.required("bytes").integer()});
  }
  return events;
}

}  // namespace plait::cli
