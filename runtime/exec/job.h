// What the copies of a `Job` share.
#pragma once

#include <memory>

#include "plait/job.h"
#include "runtime/exec/module.h"

namespace plait {

struct Job::Impl {
  exec::Launch launch;
  std::unique_ptr<exec::World> world;  ///< Null until the first executor opens.
  bool worldIsMpi = false;
};

}  // namespace plait
