// What one call of a plan's entry will do on a full batch, without running it. Names from the model stay text in all
// of these, and each throws InputError if the plan has no such entry.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/executor.h"

namespace plait {

struct Inspection {
  // Only for a plan with a `CompileOptions::cluster`:
  std::string cluster;  ///< Its name.
  std::optional<double> stepSeconds;
  /// The compiler's warnings and the usual waste, such as idle devices and unbalanced stages, in a sentence each.
  std::vector<std::string> findings;
};

PLAIT_API Inspection inspect(const Plan& plan, std::string_view entry);

/// Graphviz: the layers of each device group, and the transfers between the groups.
PLAIT_API std::string drawGraph(const Plan& plan, std::string_view entry);

// These need times, so a plan without a cluster is taken to run on `kDefaultCluster`.

/// What `CallOptions::trace` would give. Of the devices that do the same work, it has only the first.
PLAIT_API std::vector<TraceEvent> predictTrace(const Plan& plan, std::string_view entry);

/// What bf16 is predicted to gain on a GPU, as a sentence for the user. Empty if a precision was chosen, or if a call
/// is short or would gain little.
PLAIT_API std::string adviseOnPrecision(const Plan& plan, std::string_view entry);

/// One HTML page that needs no other file, with a `measured` trace beside the predicted one.
PLAIT_API std::string renderReport(const Plan& plan, std::string_view entry, std::span<const TraceEvent> measured = {});

}  // namespace plait
