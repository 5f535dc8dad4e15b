// What the executor asks of a kind of device. One thread at a time calls a back end; failures throw RunError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/error.h"
#include "plait/executor.h"
#include "runtime/exec/binding.h"

namespace plait::exec {

class World;

/// When a command ran, in seconds from the start of its call.
struct Timing {
  int32_t command = 0;
  double start = 0;
  double end = 0;
};

/// A binding made ready to run. It is destroyed before its back end and its binding.
class Executable {
 public:
  virtual ~Executable() = default;
};

/// The part of a call that is in the caller's GPU memory.
struct CallerMemory {
  struct Copy {
    int32_t device = 0;
    int64_t offset = 0;  ///< From the start of `DeviceSchedule::inputs` or `outputs`.
    void* pointer = nullptr;
    int64_t bytes = 0;
  };
  std::optional<void*> stream;  ///< A cudaStream_t; by default the legacy stream of the pointers' GPU.
  std::vector<Copy> inputs;     ///< They take the place of what the lane's host memory holds there.
  std::vector<Copy> outputs;
};

/// Calls run in the order of `submit`. Each has a lane, whose host memory it owns until `wait` has returned, so that
/// the host can fill one lane while the second is copied to the devices and they work on the third.
constexpr int kLanes = 3;

/// This process's devices, opened on one plan, each with an arena of the largest size that a called entry needs.
class Backend {
 public:
  virtual ~Backend() = default;

  /// For people: "cuda (NVIDIA H100 80GB HBM3, 4 devices on 1 GPU)".
  virtual std::string description() const = 0;

  /// Copy between the host and an arena, after all submitted calls. They return when the copy is done.
  virtual void write(int32_t device, int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(int32_t device, int64_t offset, std::span<std::byte> bytes) = 0;

  struct Read {
    int32_t device = 0;
    int64_t offset = 0;
    std::span<std::byte> bytes;
  };
  /// As `read` for each, on all devices at once where that is faster.
  virtual void readAll(std::span<const Read> reads) {
    for (const Read& one : reads) read(one.device, one.offset, one.bytes);
  }

  /// Makes copies to `memory` fast, and shares in owning it until the next `pin`. Null only lets go of the last.
  virtual void pin(const std::shared_ptr<std::byte>& /*memory*/, int64_t /*bytes*/) {}

  /// As `write`, with zeros.
  virtual void clear(int32_t device, int64_t offset, int64_t bytes) {
    write(device, offset, std::vector<std::byte>(bytes));
  }

  /// Host memory that a call copies to the start of `DeviceSchedule::inputs`, and from the start of `outputs`. Each is
  /// as large as any called entry needs.
  virtual std::span<std::byte> inputs(int32_t device, int lane) = 0;
  virtual std::span<const std::byte> outputs(int32_t device, int lane) = 0;

  virtual std::unique_ptr<Executable> prepare(const Binding& binding) = 0;

  /// Starts a call and returns at once. With `timed`, it records when each command runs, and may be slower.
  virtual void submit(Executable& executable, int lane, bool timed) = 0;

  /// As `submit`, after the earlier work of the caller's stream and before its later work.
  virtual void submitJoined(Executable& /*executable*/, int /*lane*/, bool /*timed*/, const CallerMemory& /*memory*/) {
    throw InputError("GPU memory and CUDA streams need the cuda back end");
  }

  /// Copies from the caller's GPU memory, after the earlier work of the stream, and returns when that is done.
  virtual void fetch(const void* /*pointer*/, std::span<std::byte> /*bytes*/, std::optional<void*> /*stream*/) {
    throw InputError("GPU memory and CUDA streams need the cuda back end");
  }

  /// Returns when the lane's call has ended and its outputs are in host memory; with its timings, if it was timed.
  virtual std::vector<Timing> wait(int lane) = 0;

  /// The memory that the fullest device is measured to use, libraries' workspaces included.
  virtual int64_t measuredPeakBytes() = 0;

  /// As `Executor::peakFlops`.
  virtual double peakFlops() const { return 0; }
};

struct BackendOptions {
  std::vector<int32_t> devices;  ///< The plan's devices that this process holds.
  std::vector<int32_t> gpus;     ///< The GPUs to use, in order; empty for all.
  bool shareGpus = false;
  int32_t partitionsPerGpu = 0;  ///< 0 leaves GPUs whole.
  int32_t threads = 0;           ///< CPU threads for arithmetic; 0 for one per core.
  /// Not 0: the CPU back end delays streams at random from this seed, and poisons memory that holds nothing.
  uint64_t stressSeed = 0;
  double timeoutSeconds = 600;  ///< How long a device waits for a peer in another process.
  /// Null for one process alone. Process r holds the devices from r * devices.size() on.
  World* world = nullptr;
  int32_t localRank = 0;  ///< As in `Launch`.
  int32_t localSize = 1;
  std::vector<std::string> entries;  ///< Those that will be called; empty for all.
  Bf16Sums bf16Sums = Bf16Sums::Auto;
  bool cudnn = true;
  MatmulKernels matmuls = MatmulKernels::Fastest;
};

}  // namespace plait::exec
