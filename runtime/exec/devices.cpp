#include "runtime/exec/devices.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <numeric>

#include "runtime/cpu/backend.h"
#include "runtime/exec/job.h"
#include "runtime/exec/module_loader.h"
#include "runtime/plan/file.h"
#include "support/text.h"

namespace plait::exec {
namespace {

void check(const ExecutorOptions& options) {
  if (options.threads < 0) throw InputError(fmt::format("cannot run on {} threads", options.threads));
  if (options.partitionsPerGpu < 0) {
    throw InputError(fmt::format("cannot cut a GPU into {} partitions", options.partitionsPerGpu));
  }
  if (!(options.timeoutSeconds > 0)) {
    throw InputError(fmt::format("the timeout is {} seconds, expected more than 0", options.timeoutSeconds));
  }
}

const char* nameOf(Bf16Sums sums) {
  if (sums == Bf16Sums::Auto) return "auto";
  return sums == Bf16Sums::Exchange ? "exchange" : "nccl";
}

const char* nameOf(MatmulKernels kernels) {
  if (kernels == MatmulKernels::Fastest) return "fastest";
  return kernels == MatmulKernels::Own ? "own" : "cublas";
}

/// The CUDA module, or null for CPU devices.
const Module* checkAndChooseCuda(const ExecutorOptions& options) {
  check(options);
  if (options.backend == BackendKind::Cpu) return nullptr;
  const bool demanded = options.backend == BackendKind::Cuda || !options.gpus.empty() || options.partitionsPerGpu > 0;
  if (!demanded && !mayHaveGpu()) return nullptr;
  const LoadedModule cuda = loadModule("cuda");
  if ((demanded || cuda.broken) && cuda.module == nullptr) {
    throw InputError("the cuda back end is not available: " + cuda.probe.reason);
  }
  return cuda.module;
}

/// Why MPI cannot connect the job's processes; empty if it can.
std::string objectionToMpi(const Launch& launch) {
  if (!launch.mpi) return "it offers them no MPI";
  const LoadedModule mpi = loadModule("mpi");
  return mpi.module != nullptr ? mpi.module->objectionTo(launch) : "MPI is not available: " + mpi.probe.reason;
}

[[noreturn]] void refuseCpuDevices(const Launch& launch, const std::string& objection) {
  throw InputError(
      fmt::format("{} started {} processes, but {}. CPU devices in several processes talk through MPI: start Plait "
                  "itself with srun --mpi=pmix or the mpirun of the MPI that `plait doctor` names, or run all devices "
                  "in one process",
                  launch.launcher, launch.size, objection));
}

/// MPI where it started the job; otherwise NCCL, which serves GPUs only.
World* connect(const plan::Plan& plan, const ExecutorOptions& options, const Module* cuda) {
  Job::Impl* job = options.job.impl();
  if (job == nullptr || job->launch.size == 1) return nullptr;
  const Launch& launch = job->launch;
  if (cuda == nullptr && job->world && !job->worldIsMpi) refuseCpuDevices(launch, "NCCL has connected them");
  if (!job->world) {
    if (const std::string objection = cuda == nullptr ? objectionToMpi(launch) : ""; !objection.empty()) {
      refuseCpuDevices(launch, objection);
    }
    // torchrun's ranks may match those of a launcher around it in some processes only, and all must choose alike.
    const bool mpi = cuda == nullptr || (!launch.torchrun && objectionToMpi(launch).empty());
    const Module* module = mpi ? loadModule("mpi").module : cuda;
    job->world = module->openWorld({.launch = launch,
                                    .gpus = options.gpus,
                                    .shareGpus = options.shareGpus,
                                    .partitionsPerGpu = options.partitionsPerGpu,
                                    .devicesPerProcess = std::max(1, plan.deviceCount / launch.size),
                                    .timeoutSeconds = options.timeoutSeconds});
    job->worldIsMpi = mpi;
  }
  job->world->setTimeout(options.timeoutSeconds);
  return job->world.get();
}

}  // namespace

Devices::Devices(const plan::Plan& plan, const ExecutorOptions& options)
    : plan_(plan),
      topology_(plan),
      threads_(options.threads),
      cuda_(checkAndChooseCuda(options)),
      world_(connect(plan, options, cuda_)),
      peers_(world_),
      exceptionsAtStart_(std::uncaught_exceptions()) {
  try {
    open(options);
  } catch (...) {
    abandon();
    throw;
  }
}

Devices::~Devices() {
  if (std::uncaught_exceptions() > exceptionsAtStart_) abandon();
}

void Devices::open(const ExecutorOptions& options) {
  if (!peers_.alone()) {
    peers_.requireSame(
        "the plan", fmt::format("{} ({}; checksum {:08x})", quote(plan_.name), plan_.strategy, plan::checksum(plan_)));
    peers_.requireSame("the seed", std::to_string(options.seed));
    peers_.requireSame("the back end", cuda_ != nullptr ? "cuda" : "cpu");
    peers_.requireSame("--bf16-sums", nameOf(options.bf16Sums));
    peers_.requireSame("the use of cuDNN", options.cudnn ? "cuDNN" : "--no-cudnn");
    peers_.requireSame("--matmuls", nameOf(options.matmuls));
  }
  peers_.together("the number of devices", [&] {
    if (plan_.deviceCount % peers_.size() == 0) return;
    throw InputError(
        fmt::format("the plan's {} cannot be shared equally by {} processes; start a number of "
                    "processes that divides {}, or compile for more devices",
                    formatCount(plan_.deviceCount, "device"), peers_.size(), plan_.deviceCount));
  });
  range_.count = plan_.deviceCount / peers_.size();
  range_.first = range_.count * peers_.rank();

  const Launch launch = world_ != nullptr ? options.job.impl()->launch : Launch();
  const BackendOptions backend{.devices = numbers(),
                               .gpus = options.gpus,
                               .shareGpus = options.shareGpus,
                               .partitionsPerGpu = options.partitionsPerGpu,
                               .threads = options.threads,
                               .stressSeed = options.stressSeed,
                               .timeoutSeconds = options.timeoutSeconds,
                               .world = world_,
                               .localRank = launch.localRank,
                               .localSize = launch.localSize,
                               .entries = options.entries,
                               .bf16Sums = options.bf16Sums,
                               .cudnn = options.cudnn,
                               .matmuls = options.matmuls};
  if (cuda_ != nullptr) {
    backend_ = cuda_->openBackend(plan_, backend);
  } else if (world_ != nullptr) {
    backend_ = loadModule("mpi").module->openBackend(plan_, backend);
  } else {
    backend_ = cpu::openBackend(plan_, backend);
  }
}

std::vector<int32_t> Devices::numbers() const {
  std::vector<int32_t> devices(range_.count);
  std::iota(devices.begin(), devices.end(), range_.first);
  return devices;
}

void Devices::abandon() noexcept {
  if (world_ != nullptr && !peers_.failedTogether()) world_->abandon();
}

}  // namespace plait::exec
