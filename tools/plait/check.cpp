#include <fmt/core.h>

#include <algorithm>

#include "support/text.h"
#include "tools/plait/checker.h"
#include "tools/plait/commands.h"
#include "tools/plait/opening.h"
#include "tools/plait/random_batch.h"
#include "tools/plait/table.h"

namespace plait::cli {
namespace {

void compareEntry(Checker& checker, const Plan& plan, const EntryInfo& entry, const CheckCommand& command,
                  Console& console) {
  const auto seed = static_cast<uint64_t>(command.run.seed.value_or(0));
  std::optional<Loader> loader;
  if (!command.data.empty()) loader.emplace(openData(plan, {entry.name}, command.data, console));
  bool shown = false;
  for (int64_t step = 0; step < command.steps; ++step) {
    shown |= loader ? checker.compareCall(entry, loader->next())
                    : checker.compareCall(entry, RandomBatch(entry, seed + step, /*shortened=*/step % 2 == 1).batch());
  }
  if (!shown) {
    throw InputError(
        fmt::format("one device skips every step of {} on this data, so there is no update to compare; "
                    "give --data on which the loss is finite",
                    quote(entry.name)));
  }
}

int report(const std::vector<Finding>& findings, bool all, Console& console) {
  constexpr size_t kShown = 10;
  const int64_t failures = std::ranges::count_if(findings, &Finding::fails);
  std::vector<std::vector<std::string>> rows{{"entry", "tensor", "largest difference", "relative", "allowed"}};
  for (const Finding& finding : findings) {
    if (!all && rows.size() > kShown) break;
    rows.push_back({printable(finding.entry), printable(finding.tensor), fmt::format("{:.1e}", finding.largest),
                    fmt::format("{:.1e}", finding.relative), fmt::format("{:.1e}", finding.allowed),
                    finding.fails() ? "DIFFERS" : ""});
  }
  std::string text = formatTable(rows, "<<>>><");
  if (rows.size() <= findings.size())
    text += fmt::format("  and {} more, which --all lists\n", findings.size() + 1 - rows.size());
  text += failures == 0 ? fmt::format("ok: {} with one device\n",
                                      formatCount(std::ssize(findings), "tensor agrees", "tensors agree"))
                        : fmt::format("failed: {} of {} tensors differ from one device\n", failures, findings.size());
  console.print(text);
  return failures == 0 ? 0 : 1;
}

}  // namespace

int execute(const CheckCommand& command, Console& console) {
  const Plan plan = compileModel(command.plan, console);
  std::vector<const EntryInfo*> entries;
  entries.reserve(plan.entries().size());
  for (const std::string& name : command.entries) entries.push_back(&plan.entry(name));
  if (entries.empty()) {
    for (const EntryInfo& entry : plan.entries()) entries.push_back(&entry);
  }
  console.note("checking " + printable(plan.strategy()) + " against one device");
  Executor parallel = openExecutor(plan, command.entries, command.run, console);

  // Every process of a job runs the single device for itself.
  const CompileOptions& given = command.plan.compile;
  const std::string bytes =
      compile(Source::fromFile(command.plan.path),
              {.sizes = given.sizes, .precision = std::string(plan.precision()), .optimizer = given.optimizer})
          .plan;
  ExecutorOptions options{.backend = parallel.backend(),
                          .threads = command.run.executor.threads,
                          .seed = parallel.seed(),
                          .entries = command.entries,
                          .baseWeights = command.run.executor.baseWeights};
  if (!command.run.executor.gpus.empty()) options.gpus = {command.run.executor.gpus[0]};
  Executor single(Plan::fromBytes(bytes), options);
  if (!command.run.weights.empty()) single.loadWeights(command.run.weights, command.run.init);
  // Long enough that no schedule has reached a rate of 0.
  for (Executor* executor : {&parallel, &single}) executor->setTotalSteps(std::max<int64_t>(command.steps, 1'000'000));

  Checker checker(
      parallel, single,
      command.tolerance ? Tolerance{*command.tolerance, *command.tolerance} : toleranceOf(plan.precision()));
  checker.compareStart();
  for (const EntryInfo* entry : entries) compareEntry(checker, plan, *entry, command, console);
  return report(checker.findings(), command.all, console);
}

}  // namespace plait::cli
