#include "runtime/cuda/backend.h"

#include <algorithm>
#include <map>

#include "runtime/cuda/call.h"
#include "runtime/cuda/caller_stream.h"
#include "runtime/cuda/copies.h"
#include "runtime/cuda/data_sheets.h"
#include "runtime/cuda/gpu_assignment.h"
#include "runtime/cuda/nccl/network.h"
#include "runtime/cuda/pinned_memory.h"
#include "runtime/cuda/status.h"
#include "runtime/exec/module.h"

namespace plait::cuda {
namespace {

/// A binding's call on each GPU context. A lane holds them too while they run.
using Calls = std::shared_ptr<std::vector<std::unique_ptr<Call>>>;

struct CudaExecutable final : exec::Executable {
  Calls calls = std::make_shared<Calls::element_type>();
};

struct Lane {
  Calls calls;  ///< Null while the lane is free.
  bool timed = false;
};

/// All that is on the GPUs, in the order in which it is made.
struct Resources {
  std::vector<std::unique_ptr<GpuContext>> gpuContexts;
  std::optional<PinnedMemory> pinned;
  std::unique_ptr<Network> network;  ///< Null where the whole job is on one GPU context.
  std::array<Lane, exec::kLanes> lanes;
};

/// Frees what the aborts let go of. A worker or a kernel may wait for a peer for ever, and the rest is then left to the
/// end of the process.
void releaseAfterFailure(std::unique_ptr<Resources> owned) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToAbort;
  owned->network->watchdog().trip();
  runDetached([resources = owned.release(), deadline] {
    resources->network->endLastPhase();
    resources->lanes = {};  // The aborts wait for these calls' graphs.
    if (resources->network->watchdog().awaitAborts(deadline)) delete resources;
  }).wait_until(deadline);
}

class CudaBackend final : public exec::Backend {
 public:
  CudaBackend(const plan::Plan& plan, exec::BackendOptions options) : plan_(plan), options_(std::move(options)) {
    const GpuAssignment gpuAssignment = placeDevices(options_, countGpus());
    std::map<int, std::vector<GpuContext::Seat>> seats;
    for (size_t i = 0; i < gpuAssignment.places.size(); ++i) {
      const int32_t device = options_.devices[i];
      seats[gpuAssignment.places[i].gpu].push_back(
          {device, gpuAssignment.places[i].partition, plan::needsOf(plan, device, options_.entries)});
    }
    const bool linked = seats.size() > 1 || (options_.world != nullptr && options_.world->size() > 1);
    for (const auto& [gpu, here] : seats) {
      const PrimaryContext context(gpu);
      const auto scope = context.enter();
      gpuContexts_.push_back(std::make_unique<GpuContext>(plan, context, here, options_, linked, compilers_));
    }
    if (linked) network_ = std::make_unique<Network>(gpuContexts_, options_);
  }

  ~CudaBackend() override {
    try {
      drain();
      lanes_ = {};
      if (network_) network_->close();
    } catch (const Error&) {
      if (options_.world != nullptr) options_.world->abandon();
      if (network_) releaseAfterFailure(std::move(resources_));
    }
  }

  /// Apart from the constructor, so that the destructor deals with its failure.
  void connect() {
    if (network_) network_->survey();
    // NVRTC reads the environment, so its threads start once nothing more is set there.
    for (const auto& [architecture, compiler] : compilers_) compiler->anticipate(sourcesOf(plan_, options_.entries));
    if (network_) network_->connect();
  }

  std::string description() const override {
    std::string text = "cuda (" + gpuContexts_.front()->properties.name;
    const size_t devices = options_.devices.size();
    if (devices > 1) {
      text += ", " + std::to_string(devices) + " devices on " + std::to_string(gpuContexts_.size()) +
              (gpuContexts_.size() == 1 ? " GPU" : " GPUs");
    }
    if (gpuContexts_.front()->partitioned) {
      text += ", " + std::to_string(gpuContexts_.front()->devices.front().partition.multiprocessors()) +
              " multiprocessors a device";
    }
    return text + (network_ ? ", NCCL)" : ")");
  }

  double peakFlops() const override {
    double total = 0;
    for (const auto& gpu : gpuContexts_) {
      const double whole = peakFlopsOf(gpu->properties.name, gpu->plan.precision);
      if (whole == 0) return 0;
      std::map<int, int> multiprocessors;  // By partition, which devices may share. An unpartitioned GPU is one.
      for (const Device& device : gpu->devices)
        multiprocessors[device.partition.index()] = device.partition.multiprocessors();
      for (const auto& [partition, count] : multiprocessors) total += whole * count / gpu->properties.multiprocessors;
    }
    return total;
  }

  void write(int32_t device, int64_t offset, std::span<const std::byte> bytes) override {
    copy(device, deviceOf(device).arena.get() + offset, bytes.data(), std::ssize(bytes));
  }

  void clear(int32_t device, int64_t offset, int64_t bytes) override {
    drain();
    const GpuContext& gpuContext = gpuContextOf(device);
    const auto scope = gpuContext.context.enter();
    // All later work follows it on this stream.
    check(cudaMemsetAsync(deviceOf(device).arena.get() + offset, 0, bytes, gpuContext.calls.get()), "clearing memory");
  }

  void read(int32_t device, int64_t offset, std::span<std::byte> bytes) override {
    copy(device, bytes.data(), deviceOf(device).arena.get() + offset, std::ssize(bytes));
  }

  void readAll(std::span<const Read> reads) override {
    drain();
    for (const auto& [device, offset, bytes] : reads) {
      const GpuContext& gpuContext = gpuContextOf(device);
      const auto scope = gpuContext.context.enter();
      copyAsync(bytes.data(), deviceOf(device).arena.get() + offset, std::ssize(bytes), gpuContext.calls.get());
    }
    for (const std::unique_ptr<GpuContext>& gpuContext : gpuContexts_) {
      const auto scope = gpuContext->context.enter();
      synchronize(gpuContext->calls.get());
    }
  }

  void pin(const std::shared_ptr<std::byte>& memory, int64_t bytes) override {
    drain();
    resources_->pinned.reset();
    if (memory) resources_->pinned.emplace(gpuContexts_.front()->context, memory, bytes);
  }

  std::span<std::byte> inputs(int32_t device, int lane) override { return deviceOf(device).lanes[lane].inputs.bytes(); }

  std::span<const std::byte> outputs(int32_t device, int lane) override {
    return deviceOf(device).lanes[lane].outputs.bytes();
  }

  std::unique_ptr<exec::Executable> prepare(const exec::Binding& binding) override {
    drain();
    if (network_) network_->chooseSums(binding);
    auto executable = std::make_unique<CudaExecutable>();
    for (const std::unique_ptr<GpuContext>& gpuContext : gpuContexts_) {
      const auto scope = gpuContext->context.enter();
      executable->calls->push_back(std::make_unique<Call>(*gpuContext, binding, shouldTune(binding)));
    }
    return executable;
  }

  void submit(exec::Executable& executable, int lane, bool timed) override {
    start(executable, lane, timed, {}, nullptr);
  }

  void submitJoined(exec::Executable& executable, int lane, bool timed, const exec::CallerMemory& memory) override {
    const void* pointer = nullptr;
    for (const auto* copies : {&memory.outputs, &memory.inputs}) {
      for (const exec::CallerMemory::Copy& copy : *copies) {
        if (copy.bytes > 0) gpuOf(pointer = copy.pointer);
      }
    }
    const CallerStream stream(memory.stream, pointer, gpuContexts_.front()->context);
    const Event ready = createEvent();
    record(ready, stream.get());
    start(executable, lane, timed, memory, ready.get());
    for (const std::unique_ptr<Call>& call : *lanes_[lane].calls) waitFor(call->ended(lane), stream.get());
  }

  void fetch(const void* pointer, std::span<std::byte> bytes, std::optional<void*> stream) override {
    if (bytes.empty()) return;
    const CallerStream caller(stream, pointer, gpuContexts_.front()->context);
    copyAsync(bytes.data(), pointer, std::ssize(bytes), caller.get());
    synchronize(caller.get());
  }

  std::vector<exec::Timing> wait(int lane) override {
    finish(lane);
    const Lane ended = std::exchange(lanes_[lane], {});
    std::vector<exec::Timing> timings;
    if (ended.timed) forEachCall(ended.calls, [&](const Call& call) { call.appendTimings(lane, timings); });
    std::ranges::sort(timings, {}, &exec::Timing::command);
    return timings;
  }

  int64_t measuredPeakBytes() override {
    int64_t peak = 0;
    for (const std::unique_ptr<GpuContext>& gpuContext : gpuContexts_) {
      const auto scope = gpuContext->context.enter();
      peak = std::max(peak, gpuContext->measurePeakBytes());
    }
    return peak;
  }

 private:
  GpuContext& gpuContextOf(int32_t device) {
    for (const std::unique_ptr<GpuContext>& gpuContext : gpuContexts_) {
      if (gpuContext->find(device) != nullptr) return *gpuContext;
    }
    throw InternalError("device " + std::to_string(device) + " is not in this process");
  }

  Device& deviceOf(int32_t device) { return *gpuContextOf(device).find(device); }

  /// Only full batches come often enough to repay it. Kernels chosen by each GPU context's own clock would not give
  /// copies of a value the same bits.
  bool shouldTune(const exec::Binding& binding) const {
    return !(network_ && mayComputeCopies(plan_, *binding.entry)) &&
           std::ranges::equal(binding.sizes, plan_.sizes, {}, {}, &plan::Size::bound);
  }

  void copy(int32_t device, void* to, const void* from, int64_t bytes) {
    drain();
    const GpuContext& gpuContext = gpuContextOf(device);
    const auto scope = gpuContext.context.enter();
    copyAsync(to, from, bytes, gpuContext.calls.get());
    synchronize(gpuContext.calls.get());
  }

  void start(exec::Executable& executable, int lane, bool timed, const exec::CallerMemory& memory, cudaEvent_t ready) {
    const Calls& calls = static_cast<CudaExecutable&>(executable).calls;
    if (!calls->front()->isCaptured(lane, timed)) capture(calls, lane, timed);
    // A copy that waits for a collective can hold up the copies of other streams, so all uploads come first.
    forEachCall(calls, [&](Call& call) { call.upload(lane, memory, ready); });
    lanes_[lane] = {calls, timed};
    newestLane_ = lane;
    if (network_) {
      network_->onEveryContext("starting a call with the job's other GPUs",
                               [=](size_t index) { (*calls)[index]->launch(lane, timed); });
    } else {
      forEachCall(calls, [&](Call& call) { call.launch(lane, timed); });
    }
    forEachCall(calls, [&](Call& call) { call.download(lane, memory); });
  }

  void capture(const Calls& calls, int lane, bool timed) {
    if (network_) {
      drain();
      network_->allocateOnEveryContext("preparing a call with the job's other GPUs",
                                       [=](size_t index) { (*calls)[index]->capture(lane, timed); });
    } else if (calls->front()->hasRun()) {  // Sizes that come only once do not repay a graph.
      forEachCall(calls, [&](Call& call) { call.capture(lane, timed); });
    }
  }

  void forEachCall(const Calls& calls, const std::function<void(Call&)>& visit) {
    for (size_t i = 0; i < gpuContexts_.size(); ++i) {
      const auto scope = gpuContexts_[i]->context.enter();
      visit(*(*calls)[i]);
    }
  }

  /// Returns when the lane's call, if it has one, has ended.
  void finish(int index) {
    const Lane& lane = lanes_[index];
    if (!lane.calls) return;
    if (!network_) {
      const auto scope = gpuContexts_.front()->context.enter();
      check(cudaEventSynchronize(lane.calls->front()->ended(index).get()), "a call");
      return;
    }
    const auto done = [&] {
      for (size_t i = 0; i < gpuContexts_.size(); ++i) {
        const auto scope = gpuContexts_[i]->context.enter();
        const cudaError_t status = cudaEventQuery((*lane.calls)[i]->ended(index).get());
        if (status == cudaErrorNotReady) return false;
        check(status, "a call");
      }
      return true;
    };
    const auto awaited = [&] {
      std::string text;
      for (const std::unique_ptr<Call>& call : *lane.calls) {
        const std::string one = call->awaited(index);
        text += (text.empty() || one.empty() ? "" : "; ") + one;
      }
      return text;
    };
    network_->watchdog().await(done, awaited);
  }

  void drain() {
    for (int age = 1; age <= exec::kLanes; ++age) finish((newestLane_ + age) % exec::kLanes);
  }

  const plan::Plan& plan_;
  exec::BackendOptions options_;
  Compilers compilers_;
  std::unique_ptr<Resources> resources_ = std::make_unique<Resources>();
  std::vector<std::unique_ptr<GpuContext>>& gpuContexts_ = resources_->gpuContexts;
  std::unique_ptr<Network>& network_ = resources_->network;
  std::array<Lane, exec::kLanes>& lanes_ = resources_->lanes;
  int newestLane_ = 0;
};

}  // namespace

std::unique_ptr<exec::Backend> openBackend(const plan::Plan& plan, const exec::BackendOptions& options) {
  auto backend = std::make_unique<CudaBackend>(plan, options);
  backend->connect();
  return backend;
}

}  // namespace plait::cuda
