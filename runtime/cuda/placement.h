// Which GPU each of this process's devices gets.
#pragma once

#include <vector>

#include "runtime/exec/backend.h"

namespace plait::cuda {

struct Place {
  int gpu = 0;
  int partition = 0;

  bool operator==(const Place&) const = default;
};

struct Placement {
  std::vector<Place> places;  ///< As `BackendOptions::devices`.
  /// Two of the host's processes may have the same GPU. They do, unless the launcher has shown each process others.
  bool crowded = false;
};

/// A host's processes take its GPUs, or their partitions, in order. Throws InputError if the options name a GPU that
/// does not exist, or if this process alone has too few and may not share them.
Placement placeDevices(const exec::BackendOptions& options, int visibleGpus);

}  // namespace plait::cuda
