// One of the plan's devices on a GPU: its arena, its queues, and the memory through which calls enter and leave.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/cuda/handles.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/partition.h"
#include "runtime/exec/backend.h"
#include "runtime/plan/topology.h"

namespace plait::cuda {

/// Puts prepared work on a stream, and can be captured. With `overlap`, the stream's previous work is a kernel, and
/// nothing else is waited for.
using Work = std::function<void(cudaStream_t stream, bool overlap)>;

Work asWork(Launches launches);

/// One stream of a device, with the scratch memory that its work shares.
class Queue {
 public:
  Queue(const Partition& partition, plan::Stream kind, const KernelLibrary& library);

  cudaStream_t stream() const { return stream_.get(); }
  int multiprocessors() const { return multiprocessors_; }
  KernelQueue& kernels() { return kernels_; }
  /// At least `bytes`, for work of this stream to use while it runs. The work keeps the pointer alive.
  std::shared_ptr<std::byte> workspace(int64_t bytes);

 private:
  Stream stream_;
  int multiprocessors_;
  KernelQueue kernels_;
  std::shared_ptr<std::byte> workspace_;
  int64_t workspaceBytes_ = 0;
};

struct Device {
  /// The next call's inputs wait in `staged` while the last call still reads those in the arena.
  struct Lane {
    HostMemory inputs;
    DeviceMemory staged;
    HostMemory outputs;
  };

  Device(int32_t id, const plan::Needs& needs, Partition partition, const KernelLibrary& library);

  Queue& queue(plan::Stream stream);

  int32_t id;
  plan::Needs needs;
  Partition partition;
  DeviceMemory arena;
  std::vector<Lane> lanes;
  std::vector<Queue> queues;
};

}  // namespace plait::cuda
