#include "runtime/cuda/device.h"

#include "support/rounding.h"

namespace plait::cuda {
namespace {

/// Other devices wait for the links, and the device's own next work waits for the compute stream.
int priorityOf(plan::Stream kind) {
  if (kind == plan::Stream::Side) return 0;
  return kind == plan::Stream::Compute ? -1 : -2;
}

}  // namespace

Work asWork(Launches launches) {
  return [launches = std::move(launches)](cudaStream_t stream, bool overlap) { launches.enqueue(stream, overlap); };
}

Queue::Queue(const Partition& partition, plan::Stream kind, const KernelLibrary& library)
    : stream_(partition.createStream(priorityOf(kind))),
      multiprocessors_(partition.multiprocessors()),
      kernels_(library, multiprocessors_) {}

std::shared_ptr<std::byte> Queue::workspace(int64_t bytes) {
  if (bytes > workspaceBytes_) {
    // The size of the pages that the GPU hands out anyway.
    constexpr int64_t kPage = int64_t{2} << 20;
    const int64_t rounded = roundUp(bytes, kPage);
    workspace_ = allocate(rounded);
    workspaceBytes_ = rounded;
  }
  return workspace_;
}

Device::Device(int32_t id, const plan::Needs& needs, Partition partition, const KernelLibrary& library)
    : id(id), needs(needs), partition(std::move(partition)), arena(allocate(needs.arenaBytes)) {
  for (int lane = 0; lane < exec::kLanes; ++lane) {
    lanes.push_back({HostMemory(needs.inputBytes), allocate(needs.inputBytes), HostMemory(needs.outputBytes)});
  }
  for (int kind = 0; kind < plan::kStreamCount; ++kind) {
    queues.emplace_back(this->partition, static_cast<plan::Stream>(kind), library);
  }
}

Queue& Device::queue(plan::Stream stream) {
  // On a partition, each wait between the two would end a graph.
  if (stream == plan::Stream::Side && !partition.whole()) stream = plan::Stream::Compute;
  return queues[static_cast<size_t>(stream)];
}

}  // namespace plait::cuda
