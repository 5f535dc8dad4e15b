#include "runtime/cuda/gpu_context.h"

#include <algorithm>
#include <string>
#include <utility>

#include "runtime/cuda/status.h"
#include "runtime/plan/communicators.h"
#include "support/text.h"

namespace plait::cuda {
namespace {

int64_t gpuBytes(const plan::Needs& needs) { return needs.arenaBytes + exec::kLanes * needs.inputBytes; }

std::string adviceFor(const plan::Plan& plan, const std::vector<GpuContext::Seat>& seats) {
  if (seats.size() > 1) return "give the devices more GPUs, or use a smaller batch (--set batch=N) or --recompute";
  if (2 * plan.classes[plan::classOf(plan, seats.front().device)].stateBytes > seats.front().needs.arenaBytes) {
    return "most of it is weights and optimizer state, which --zero 3, --tp or --pp would spread over more GPUs";
  }
  return "most of it is activations and gradients: try --recompute, more --microbatches, --precision bf16 or a smaller "
         "batch (--set batch=N)";
}

/// The GPU's free memory, once it is known to be enough.
int64_t requireRoom(const plan::Plan& plan, const PrimaryContext& context, const std::vector<GpuContext::Seat>& seats,
                    bool linked) {
  // Several devices on the GPU may need no communicator but the one of all GPUs.
  const int communicators =
      seats.size() == 1 ? plan::communicatorCounts(plan)[plan::classOf(plan, seats.front().device)] : 1;
  const int64_t forNccl = linked ? communicators * plan::kLeastCommunicatorBytes : 0;
  int64_t needed = forNccl;
  for (const GpuContext::Seat& seat : seats) needed += gpuBytes(seat.needs);
  const int64_t free = freeDeviceBytes();
  if (needed <= free) return free;
  const int32_t first = seats.front().device;
  const std::string who = seats.size() == 1 ? "device " + std::to_string(first) + " needs "
                                            : std::to_string(seats.size()) + " devices need ";
  throw InputError("the plan does not fit: " + who + formatBytes(needed) + " (" + std::to_string(needed) + " bytes" +
                   (linked ? ", with at least " + formatBytes(forNccl) + " for NCCL's buffers" : "") + ") on GPU " +
                   std::to_string(context.gpu()) + ", which has " + formatBytes(free) + " free; " +
                   adviceFor(plan, seats));
}

}  // namespace

GpuContext::GpuContext(const plan::Plan& plan, const PrimaryContext& context, const std::vector<Seat>& seats,
                       const exec::BackendOptions& options, bool linked, Compilers& compilers)
    : plan(plan),
      context(context),
      properties(propertiesOf(context.gpu())),
      partitioned(options.partitionsPerGpu > 1),
      mayUseCudnn(options.cudnn),
      matmuls(options.matmuls),
      adviceToFit_(adviceFor(plan, seats)),
      freeAtStart_(requireRoom(plan, context, seats, linked)),
      kernels_(plan, context.gpu(), compilers),
      calls(createStream()),
      uploads(createStream()),
      reports(createStream()) {
  for (const auto& [name, create] : libraryOps()) libraries[name] = create(*this);
  for (const Seat& seat : seats) {
    const Device& device = devices.emplace_back(
        seat.device, seat.needs, Partition(context.gpu(), seat.partition, options.partitionsPerGpu), kernels_);
    check(cudaMemsetAsync(device.arena.get(), 0, device.needs.arenaBytes, calls.get()), "clearing an arena");
  }
  synchronize(calls.get());
}

GpuContext::~GpuContext() { closing_.emplace(context); }

Device* GpuContext::find(int32_t device) {
  const auto found = std::ranges::find(devices, device, &Device::id);
  return found == devices.end() ? nullptr : &*found;
}

std::string GpuContext::shortageOfMemory() const {
  size_t free = 0;
  size_t total = 0;
  if (cudaMemGetInfo(&free, &total) != cudaSuccess || std::cmp_greater(free, plan::kUsualCommunicatorBytes)) return {};
  return "the plan leaves only " + formatBytes(static_cast<int64_t>(free)) + " of GPU " +
         std::to_string(context.gpu()) + " free, and NCCL needs room for its buffers; " + adviceToFit_;
}

int64_t GpuContext::measurePeakBytes() {
  peakTaken_ = std::max(peakTaken_, freeAtStart_ - freeDeviceBytes());
  int64_t all = 0;
  int64_t fullest = 0;
  for (const Device& device : devices) {
    all += gpuBytes(device.needs);
    fullest = std::max(fullest, gpuBytes(device.needs));
  }
  return fullest + std::max<int64_t>(peakTaken_ - all, 0) / std::ssize(devices);
}

}  // namespace plait::cuda
