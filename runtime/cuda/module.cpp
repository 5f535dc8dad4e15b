// The entry point of libplait_cuda.so.
#include "runtime/exec/module.h"

#include <cublasLt.h>
#include <cuda.h>

#include "runtime/cuda/backend.h"
#include "runtime/cuda/cudnn/library.h"
#include "runtime/cuda/kernels/cuda_gpu.h"
#include "runtime/cuda/nccl/api.h"
#include "runtime/cuda/nccl/world.h"
#include "runtime/cuda/primary_context.h"
#include "support/text.h"

namespace plait::cuda {
namespace {

std::string cudaVersion(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

ComponentStatus examine() {
  int driver = 0;
  check(cuDriverGetVersion(&driver), "reading the driver's version");
  if (driver / 1000 < CUDA_VERSION / 1000) {
    return {.reason = "the NVIDIA driver is for CUDA " + cudaVersion(driver) + "; install one for CUDA " +
                      std::to_string(CUDA_VERSION / 1000)};
  }
  ComponentStatus probe;
  for (int gpu = 0, count = countGpus(); gpu < count; ++gpu) {
    const GpuProperties about = propertiesOf(gpu);
    probe.available = probe.available || about.architecture >= kOldestArchitecture;
    probe.processors.push_back({about.name, about.multiprocessors, about.memoryBytes});
    probe.details.push_back("GPU " + std::to_string(gpu) + ": " + about.name + ", " + formatBytes(about.memoryBytes) +
                            ", " + std::to_string(about.multiprocessors) + " multiprocessors, sm_" +
                            std::to_string(about.architecture));
  }
  if (!probe.available) {
    probe.reason = probe.details.empty() ? "no GPU is visible; see nvidia-smi and CUDA_VISIBLE_DEVICES"
                                         : "Plait needs a GPU of compute capability 8.0 (Ampere) or later";
    return probe;
  }
  probe.details.push_back("driver for CUDA " + cudaVersion(driver) + ", cuBLASLt " +
                          libraryVersion(static_cast<int64_t>(cublasLtGetVersion())));
  return probe;
}

class CudaModule final : public exec::Module {
 public:
  ComponentStatus probe() const override {
    try {
      return examine();
    } catch (const RunError& error) {
      return {.reason = error.what()};
    }
  }

  std::vector<std::string> libraries() const override { return {describeCudnn(), describeNccl()}; }

  std::unique_ptr<exec::World> openWorld(const exec::WorldOptions& options) const override {
    return openNcclWorld(options);
  }

  std::unique_ptr<exec::Backend> openBackend(const plan::Plan& plan,
                                             const exec::BackendOptions& options) const override {
    return cuda::openBackend(plan, options);
  }
};

}  // namespace
}  // namespace plait::cuda

const plait::exec::Module* plaitModule(int interface) {
  static const plait::cuda::CudaModule module;
  return interface == plait::exec::kModuleInterface ? &module : nullptr;
}
