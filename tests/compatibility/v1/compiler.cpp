// An application of version 1's compiler API: compiler FOLDER. It plans FOLDER/model.json, and prints the entry.
#include <plait/hub.h>
#include <plait/inspect.h>
#include <plait/planner.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const std::string folder = argv[1];
  const plait::Source model = plait::Source::fromFile(folder + "/model.json");
  const plait::SearchResult found = plait::findStrategy(model, {.devices = 2, .precision = "bf16"});
  const plait::Compiled compiled = plait::compile(model, {.strategy = plait::Source::fromText(found.trials[0].strategy),
                                                          .precision = "bf16",
                                                          .cluster = plait::Source{plait::kDefaultCluster}});
  const plait::Plan plan = plait::Plan::fromBytes(compiled.plan);
  if (plait::inspect(plan, found.entry).stepSeconds != found.trials[0].stepSeconds) return 3;
  const std::vector<plait::TraceEvent> trace = plait::predictTrace(plan, found.entry);
  if (trace.empty() || plait::renderReport(plan, found.entry, trace).empty()) return 3;
  if (!plait::drawGraph(plan, found.entry).starts_with("digraph")) return 3;
  try {
    plait::hub::importFolder(folder, "never-written", {.head = "lm"});
    return 3;
  } catch (const plait::InputError&) {
    std::cout << found.entry << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
