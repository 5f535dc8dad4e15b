// From options to the plan, entries, data and executor that commands work with.
#pragma once

#include <string>
#include <vector>

#include "plait/data.h"
#include "tools/plait/console.h"
#include "tools/plait/options.h"

namespace plait::cli {

/// The planner, for `plait plan` and for `--auto`.
SearchResult searchStrategies(const PlanOptions& options, const std::string& entry);

/// Prints the compiler's warnings.
Plan compileModel(const PlanOptions& options, Console& console);
/// Loads a plan file, or compiles a model.
Plan openPlan(const PlanOptions& options, Console& console);

/// The entry `name`, or by default the first that trains or evaluates, as `trains` says. Refuses one of the other kind.
const EntryInfo& chooseEntry(const Plan& plan, const std::string& name, bool trains);
/// The entry `name`, or by default the first that trains, or else the first.
const EntryInfo& chooseAnyEntry(const Plan& plan, const std::string& name);

/// Prints the data's warnings. `training` is the position in the data that the weights were trained on, if known.
DataSet openData(const Plan& plan, const std::vector<std::string>& entries, const DataOptions& options,
                 Console& console, const DataPosition& training = {});

/// Opens the devices for `entries`, loads `--weights`, and says which devices they are. If a large model runs on GPUs
/// in the default precision, it also says what bf16 would gain.
Executor openExecutor(const Plan& plan, const std::vector<std::string>& entries, const RunOptions& options,
                      Console& console);

/// For a run without `--weights`: says so, and warns if an import or a capture has left some beside `path`.
void noteRandomWeights(const Plan& plan, const std::string& path, uint64_t seed, Console& console);

/// The files that a command reads.
std::vector<std::string> filesRead(const PlanOptions& plan, const RunOptions& run = {},
                                   const std::vector<DataOptions>& data = {});

/// Refuses an output that cannot be written, or would replace one of `inputs` or a file of a checkpoint, before any
/// work is done for it. An empty `path` is no output.
void checkOutput(const std::string& path, const std::vector<std::string>& inputs);

}  // namespace plait::cli
