#include "runtime/cpu/backend.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/cpu/scheduler.h"
#include "support/text.h"

namespace plait::cpu {
namespace {

class CpuExecutable : public exec::Executable {
 public:
  CpuExecutable(const exec::Binding& binding, Scheduler& scheduler) : graph_(binding), scheduler_(scheduler) {}
  ~CpuExecutable() override { scheduler_.drain(&graph_); }

  const TaskGraph& graph() const { return graph_; }

 private:
  TaskGraph graph_;
  Scheduler& scheduler_;
};

class CpuBackend : public exec::Backend {
 public:
  CpuBackend(const plan::Plan& plan, const exec::BackendOptions& options, std::unique_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)),
        arenas_(plan, options),
        scheduler_(plan, options, arenas_, communicator_.get()) {
    description_ = fmt::format("cpu ({} on {}{})", formatCount(std::ssize(options.devices), "device"),
                               formatCount(scheduler_.pool().threads(), "thread"),
                               communicator_ ? " in each process, linked by MPI" : "");
  }

  std::string description() const override { return description_; }

  void write(int32_t device, int64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, settled(device, offset, std::ssize(bytes)));
  }

  void read(int32_t device, int64_t offset, std::span<std::byte> bytes) override {
    std::copy_n(settled(device, offset, std::ssize(bytes)), bytes.size(), bytes.begin());
  }

  std::span<std::byte> inputs(int32_t device, int lane) override { return arenas_[device].inputs.at(lane).bytes(); }

  std::span<const std::byte> outputs(int32_t device, int lane) override {
    return arenas_[device].outputs.at(lane).bytes();
  }

  std::unique_ptr<exec::Executable> prepare(const exec::Binding& binding) override {
    return std::make_unique<CpuExecutable>(binding, scheduler_);
  }

  void submit(exec::Executable& executable, int lane, bool timed) override {
    scheduler_.submit(static_cast<CpuExecutable&>(executable).graph(), lane, timed);
  }

  std::vector<exec::Timing> wait(int lane) override { return scheduler_.wait(lane); }

  int64_t measuredPeakBytes() override {
    scheduler_.drain();
    int64_t most = 0;
    for (const DeviceMemory& memory : arenas_.all()) most = std::max(most, memory.arena.residentBytes());
    return most + scheduler_.pool().scratchBytes();
  }

 private:
  /// A place in an arena, once all calls have ended.
  std::byte* settled(int32_t device, int64_t offset, int64_t bytes) {
    scheduler_.drain();
    std::span<std::byte> arena = arenas_[device].arena.bytes();
    if (offset < 0 || bytes > std::ssize(arena) - offset)
      throw InternalError("a copy reaches outside a device's arena");
    return arena.data() + offset;
  }

  std::unique_ptr<Communicator> communicator_;
  Arenas arenas_;
  Scheduler scheduler_;
  std::string description_;
};

}  // namespace

std::unique_ptr<exec::Backend> openBackend(const plan::Plan& plan, const exec::BackendOptions& options,
                                           std::unique_ptr<Communicator> communicator) {
  if (communicator == nullptr && std::ssize(options.devices) != plan.deviceCount) {
    throw InputError("CPU devices in several processes talk through MPI: start the job with mpirun");
  }
  return std::make_unique<CpuBackend>(plan, options, std::move(communicator));
}

ComponentStatus probe() {
  try {
    return {.available = true,
            .details = {fmt::format("{} cores", usableCores()), Blas().version()},
            .processors = {
                {"CPU", static_cast<int32_t>(usableCores()), ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)}}};
  } catch (const RunError& error) {
    return {.reason = error.what()};
  }
}

}  // namespace plait::cpu
