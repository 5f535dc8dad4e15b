// Devices that are arenas in this process's memory, served by one pool of threads.
#pragma once

#include <memory>

#include "runtime/cpu/communicator.h"
#include "runtime/exec/module.h"

namespace plait::cpu {

/// Without a communicator, `options.devices` must be all of the plan's. The plan outlives the back end.
std::unique_ptr<exec::Backend> openBackend(const plan::Plan& plan, const exec::BackendOptions& options,
                                           std::unique_ptr<Communicator> communicator = nullptr);

ComponentStatus probe();

}  // namespace plait::cpu
