#include "plait/job.h"

#include <cstdlib>

#include "runtime/exec/job.h"
#include "runtime/exec/launch.h"
#include "runtime/exec/module_loader.h"

namespace plait {

Job Job::fromLauncher() {
  Job job;
  const exec::Launch launch = exec::readLaunch([](const char* name) { return std::getenv(name); });
  if (launch.size > 1) job.impl_ = std::make_shared<Impl>(Impl{launch});
  return job;
}

Job Job::fromMpi(int communicator) {
  const exec::LoadedModule mpi = exec::loadModule("mpi");
  if (mpi.module == nullptr) throw InputError("MPI is not available: " + mpi.probe.reason);
  std::unique_ptr<exec::World> world = mpi.module->openWorld({.mpiCommunicator = communicator});
  Job job;
  if (world->size() == 1) return job;
  const exec::Launch launch = exec::launchOf(*world);
  job.impl_ = std::make_shared<Impl>(Impl{launch, std::move(world), true});
  return job;
}

int32_t Job::rank() const { return impl_ ? impl_->launch.rank : 0; }
int32_t Job::size() const { return impl_ ? impl_->launch.size : 1; }

}  // namespace plait
