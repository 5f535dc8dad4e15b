#include "tools/plait/opening.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "plait/checkpoint_folder.h"
#include "plait/inspect.h"
#include "support/io/atomic_file.h"
#include "support/io/errors.h"
#include "support/text.h"

namespace plait::cli {
namespace {

bool sameFile(const std::string& a, const std::string& b) {
  struct stat first{}, second{};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && S_ISREG(first.st_mode) &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

DataSource parseSource(const std::string& word) {
  const size_t equals = word.find('=');
  // Partitioned data sets have folders such as "split=train".
  const bool named =
      equals != std::string::npos && equals > 0 && word.find('/') > equals && ::access(word.c_str(), F_OK) != 0;
  if (!named) return {.path = word};
  return {.path = word.substr(equals + 1), .input = word.substr(0, equals)};
}

std::vector<DataSource> dataSources(const DataOptions& options) {
  std::vector<DataSource> sources;
  sources.reserve(options.files.size() + options.tokens.size());
  for (const std::string& word : options.files) sources.push_back(parseSource(word));
  for (const std::string& path : options.tokens) {
    sources.push_back(
        {.path = path, .tokens = true, .tokenType = options.tokenType, .tokenLabels = options.tokenLabels});
  }
  return sources;
}

Source modelOf(const PlanOptions& options) {
  if (Plan::isPlanFile(options.path)) io::refuse(options.path, "found a compiled plan, expected a model file");
  return Source::fromFile(options.path);
}

Source clusterOf(const PlanOptions& options) { return options.compile.cluster.value_or(Source{kDefaultCluster}); }

}  // namespace

SearchResult searchStrategies(const PlanOptions& options, const std::string& entry) {
  return findStrategy(modelOf(options), {.devices = options.devices,
                                         .cluster = clusterOf(options),
                                         .sizes = options.compile.sizes,
                                         .precision = options.compile.precision,
                                         .entry = entry,
                                         .optimizer = options.compile.optimizer});
}

Plan compileModel(const PlanOptions& options, Console& console) {
  CompileOptions chosen = options.compile;
  if (options.devices > 0) {
    const StrategyTrial best = searchStrategies(options, "").trials.front();
    chosen.cluster = clusterOf(options);
    chosen.strategy = Source::fromText(best.strategy, "the planner's strategy");
    console.note(fmt::format("strategy for {}: {}", printable(chosen.cluster->name), best.description));
  }
  const Compiled compiled = compile(modelOf(options), chosen);
  for (const std::string& warning : compiled.warnings) console.note(warning);
  return Plan::fromBytes(compiled.plan, options.path);
}

Plan openPlan(const PlanOptions& options, Console& console) {
  if (!Plan::isPlanFile(options.path)) return compileModel(options, console);
  if (!options.compileFlag.empty()) {
    io::refuse(options.path, options.compileFlag + " is for a model, and this plan is already compiled");
  }
  return Plan::load(options.path);
}

const EntryInfo& chooseEntry(const Plan& plan, const std::string& name, bool trains) {
  if (name.empty()) {
    const auto found = std::ranges::find(plan.entries(), trains, &EntryInfo::trains);
    if (found != plan.entries().end()) return *found;
    throw InputError(trains ? "the model has no entry that trains: give one a 'loss' and an 'optimizer'"
                            : "the model has no entry that evaluates: add one with 'outputs' alone");
  }
  const EntryInfo& entry = plan.entry(name);
  if (entry.trains != trains) {
    throw InputError(fmt::format("entry {} {}", quote(name),
                                 trains ? "has no optimizer, so it cannot train; `plait run` runs it"
                                        : "trains, and here one that evaluates is needed; `plait train` runs it"));
  }
  return entry;
}

const EntryInfo& chooseAnyEntry(const Plan& plan, const std::string& name) {
  if (!name.empty()) return plan.entry(name);
  return chooseEntry(plan, "", std::ranges::any_of(plan.entries(), &EntryInfo::trains));
}

DataSet openData(const Plan& plan, const std::vector<std::string>& entries, const DataOptions& options,
                 Console& console, const DataPosition& training) {
  DataSet data(plan, entries, dataSources(options), training);
  for (const std::string& warning : data.warnings()) console.note(warning);
  return data;
}

Executor openExecutor(const Plan& plan, const std::vector<std::string>& entries, const RunOptions& options,
                      Console& console) {
  ExecutorOptions settings = options.executor;
  settings.seed = options.seed.value_or(0);
  settings.job = console.job();
  settings.entries = entries;
  Executor executor(plan, settings);
  if (!options.weights.empty()) executor.loadWeights(options.weights, options.init);
  console.note("back end: " + executor.description());
  if (executor.backend() == BackendKind::Cuda && console.leads() && !entries.empty()) {
    if (const std::string advice = adviseOnPrecision(plan, entries.front()); !advice.empty()) console.note(advice);
  }
  return executor;
}

void noteRandomWeights(const Plan& plan, const std::string& path, uint64_t seed, Console& console) {
  if (plan.weights().empty()) return;
  const std::string text = fmt::format("no --weights: they are initialised from seed {}", seed);
  const std::string beside = std::filesystem::path(path).replace_filename("weights.safetensors");
  if (::access(beside.c_str(), F_OK) != 0) return console.note(text);
  console.note(
      fmt::format("warning: {}, at random; to use those beside the model, add --weights {}", text, printable(beside)));
}

std::vector<std::string> filesRead(const PlanOptions& plan, const RunOptions& run,
                                   const std::vector<DataOptions>& data) {
  std::vector<std::string> paths = run.weights.empty() ? std::vector<std::string>() : weightFiles(run.weights);
  if (!run.executor.baseWeights.empty())
    std::ranges::copy(weightFiles(run.executor.baseWeights), std::back_inserter(paths));
  paths.push_back(plan.path);
  if (plan.compile.strategy) paths.push_back(plan.compile.strategy->name);
  if (plan.compile.cluster) paths.push_back(plan.compile.cluster->name);
  for (const DataOptions& options : data) {
    for (const DataSource& source : dataSources(options)) {
      for (const std::string& path : dataFiles(source)) {
        paths.push_back(path);
        if (source.tokens) paths.push_back(std::filesystem::path(path).replace_extension(".idx"));  // Megatron's index.
      }
    }
  }
  return paths;
}

void checkOutput(const std::string& path, const std::vector<std::string>& inputs) {
  if (path.empty()) return;
  if (std::ranges::any_of(inputs, [&](const std::string& input) { return sameFile(path, input); })) {
    io::refuse(path, "this command reads that file, and would replace it; choose another name");
  }
  if (isCheckpointFile(path)) io::refuse(path, "that is a file of a checkpoint; choose another name");
  const io::AtomicFile neverCommitted(path);
}

}  // namespace plait::cli
