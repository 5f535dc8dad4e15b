#include "runtime/cuda/kernels/kernels.h"

#include "plait/error.h"
#include "runtime/cuda/kernels/cuda_gpu.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {

Launches::Launches(std::vector<Launch> launches) {
  if (!launches.empty()) launches_ = std::make_shared<const std::vector<Launch>>(std::move(launches));
}

void Launches::enqueue(cudaStream_t stream, bool overlap) const {
  if (!launches_) return;
  for (const Launch& launch : *launches_) {
    cudaLaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (overlap && launch.mayOverlap) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (launch.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
    }
    const cudaLaunchConfig_t config{.gridDim = dim3(launch.blocks),
                                    .blockDim = dim3(launch.threads),
                                    .dynamicSmemBytes = static_cast<size_t>(launch.sharedBytes),
                                    .stream = stream,
                                    .attrs = attributes,
                                    .numAttrs = count};
    void* arguments[] = {const_cast<std::byte*>(launch.argument.data())};
    check(cudaLaunchKernelExC(&config, launch.function, arguments), "launching a kernel");
  }
}

std::pair<Launches, Launches> Launches::splitFirst() const {
  return {Launches({launches_->front()}), Launches({launches_->begin() + 1, launches_->end()})};
}

KernelLibrary::KernelLibrary(const plan::Plan& plan, int gpu, Compilers& compilers)
    : plan_(&plan), gpu_(openGpu(gpu, compilers)) {}

KernelQueue::KernelQueue(const KernelLibrary& library, int multiprocessors)
    : plan_(library.plan_), list_(library.gpu_, multiprocessors) {}

Launches KernelQueue::prepare(const plan::Operation& operation, const exec::Frame& frame, std::byte* arena) {
  return collect(addOperation, *plan_, operation, frame, arena);
}

Launches KernelQueue::prepare(std::span<const CombineItem> items, plan::Collective::Reduction reduction) {
  return collect(addCombine, items, reduction);
}

Launches KernelQueue::prepare(const GemmShape& shape, const GemmPointers& pointers, int variant) {
  return collect(addGemm, shape, pointers, variant);
}

Launches KernelQueue::prepareClear(void* words, int64_t bytes) { return collect(addClear, words, bytes); }

}  // namespace plait::cuda
