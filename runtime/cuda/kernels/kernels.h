// Plait's own kernels, generated and hand-written, as the CUDA back end sees them. Every call needs its GPU to be the
// current device, and throws RunError on failure.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/cuda/kernels/compiler.h"
#include "runtime/cuda/kernels/operations.h"

namespace plait::cuda {

/// Launches whose arguments are all fixed. They keep their code and their memory alive.
class Launches {
 public:
  Launches() = default;
  explicit Launches(std::vector<Launch> launches);

  /// Does nothing but launch kernels, so it can be captured. With `overlap`, a kernel's start-up runs beside the end
  /// of the stream's previous kernel; its accesses still come after it.
  void enqueue(cudaStream_t stream, bool overlap = true) const;
  /// The first launch, and the others.
  std::pair<Launches, Launches> splitFirst() const;

 private:
  std::shared_ptr<const std::vector<Launch>> launches_;
};

/// The code that one plan needs on one GPU. The plan must outlive it.
class KernelLibrary {
 public:
  KernelLibrary(const plan::Plan& plan, int gpu, Compilers& compilers);

 private:
  friend class KernelQueue;
  const plan::Plan* plan_;
  std::shared_ptr<Gpu> gpu_;
};

/// Prepares launches for one stream. They share scratch memory, so no two of them may run at once. Preparing may
/// compile, allocate and copy: do it outside a capture.
class KernelQueue {
 public:
  /// `multiprocessors` is how many the stream can use. A queue that prepares nothing costs nothing.
  KernelQueue(const KernelLibrary& library, int multiprocessors);

  /// A generated kernel, or a call.
  Launches prepare(const plan::Operation& operation, const exec::Frame& frame, std::byte* arena);
  /// One launch for a whole bucket, among devices whose memory this GPU can reach.
  Launches prepare(std::span<const CombineItem> items, plan::Collective::Reduction reduction);
  Launches prepare(const GemmShape& shape, const GemmPointers& pointers, int variant);
  /// Zeroes a few aligned words. It allocates nothing, so it may be prepared inside a capture.
  Launches prepareClear(void* words, int64_t bytes);

  /// The launches that `add` puts on a `LaunchList`.
  template <class Add, class... Arguments>
  Launches collect(Add add, Arguments&&... arguments) {
    list_.take();  // Drops what an operation that failed has left.
    add(list_, std::forward<Arguments>(arguments)...);
    return Launches(list_.take());
  }

  const Gpu& gpu() const { return list_.gpu(); }

 private:
  const plan::Plan* plan_;
  LaunchList list_;
};

}  // namespace plait::cuda
