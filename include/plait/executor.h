// Runs a plan's entries on devices, and holds the weights and optimizer state between calls.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/checkpoint.h"
#include "plait/job.h"
#include "plait/plan.h"
#include "plait/tensor.h"

namespace plait {

class CheckpointFolder;

enum class BackendKind : uint8_t {
  Auto,  ///< CUDA where there is a GPU.
  Cpu,
  Cuda,
};

/// How three or more GPUs add bf16 tensors.
enum class Bf16Sums : uint8_t {
  Auto,      ///< By NCCL where it is seen to add in f32, as on NVSwitches; elsewhere as `Exchange`.
  Exchange,  ///< Each GPU is sent all terms of its part and adds them in f32. The bits are those of devices on one GPU.
  Nccl,      ///< Always by NCCL, whose rings and trees round after every term.
};

/// Whose kernels compute bf16 matmuls and attention on GPUs of compute capability 9.0. Other GPUs use the libraries'.
enum class MatmulKernels : uint8_t {
  Fastest,
  Cublas,
  Own,  ///< Plait's, with the next kernel as their epilogue, wherever they can.
};

struct ExecutorOptions {
  BackendKind backend = BackendKind::Auto;
  std::vector<int32_t> gpus;     ///< The GPUs for the plan's devices, in order; empty for all.
  bool shareGpus = false;        ///< Devices may share a GPU where there are too few.
  int32_t partitionsPerGpu = 0;  ///< Cuts each GPU into this many sets of multiprocessors, one a device.
  int32_t threads = 0;           ///< CPU threads for arithmetic; 0 for one per core.
  uint64_t seed = 0;             ///< Of initial weights and dropout.
  /// Not 0: CPU devices delay their streams at random and poison free memory, which exposes ordering bugs.
  uint64_t stressSeed = 0;
  Job job;                      ///< Each of its processes holds an equal share of the devices.
  double timeoutSeconds = 600;  ///< How long to wait for another process. The job's newest executor decides.
  /// The entries that may be called; empty for all. Each device gets the memory that the most demanding of them needs.
  std::vector<std::string> entries;
  Bf16Sums bf16Sums = Bf16Sums::Auto;
  bool cudnn = true;  ///< If false, attention takes Plait's own kernels even where cuDNN has faster ones.
  /// Where a checkpoint's base weights are, if they have moved since it was saved. Only a model with adapters has any.
  std::string baseWeights;
  MatmulKernels matmuls = MatmulKernels::Fastest;
};

/// One input of a call. Host memory is read before `submit` returns.
struct Argument {
  std::string name;
  TensorView tensor;
  /// If given, the input is these indices of the tensor's first axis, in this order. A process reads only the
  /// rows that its own devices need.
  std::optional<std::span<const int64_t>> rows = {};
};

/// Memory of the caller's that receives an output. It must stay valid until the call has been waited for.
struct Destination {
  std::string name;
  void* data = nullptr;
  int64_t bytes = 0;  ///< At least the output's.
  Memory memory = Memory::Host;
};

struct CallOptions {
  /// The position in the run, which keys dropout. By default a call that trains is `Executor::step() + 1`.
  std::optional<int64_t> step;
  bool trace = false;  ///< Fills `Result::trace`; the call may be slower.
  std::vector<Destination> destinations;
  /// A `cudaStream_t`. The call reads GPU inputs after the stream's earlier work, and the stream's later work sees the
  /// GPU destinations filled, without the host waiting. By default, the legacy default stream of the tensors' GPU.
  std::optional<void*> cudaStream;
};

struct Output {
  std::string name;
  Tensor tensor;
  std::optional<double> weight;  ///< For a ratio, such as a mean over labels: its denominator.
};

/// One kernel, collective or transfer on one of this process's devices.
struct TraceEvent {
  int32_t device = 0;
  std::string stream;    ///< "compute", "side", "shard", "replica" or "transfer".
  std::string category;  ///< "kernel", "collective", "transfer", or a primitive such as "matmul" or "attention".
  std::string label;
  std::string fragment;  ///< The stage and phase; empty for a transfer.
  int32_t microbatch = 0;
  double start = 0;  ///< Seconds from the start of the call.
  double end = 0;
  double flops = 0;   ///< Of a matmul or attention.
  int64_t bytes = 0;  ///< What it reads and writes; for a collective or a transfer, its payload.
};

/// What a call gives; the same on every process but for `trace`.
struct PLAIT_API Result {
  std::vector<Output> outputs;  ///< In the entry's order, less those that had a `Destination`.
  std::vector<TraceEvent> trace;
  // For an entry that trains:
  int64_t step = 0;
  double loss = 0;
  double gradNorm = 0;      ///< Before clipping.
  double learningRate = 0;  ///< Of parameter group 0, after the schedule.
  bool skipped = false;     ///< The step changed nothing.

  /// Throws InputError if there is no such output. Copy the tensor, which is cheap, to keep it beyond the result.
  const Tensor& operator[](std::string_view name) const;
};

/// With this many calls submitted, one batch is prepared and one copied while the devices work on a third.
constexpr int32_t kCallsInFlight = 3;

/// One thread at a time may use an executor. Executors share nothing but their `Job`, and those of one job must take
/// turns. In a job of several processes, all must make the same calls in the same order.
///
/// After an InputError the executor is as it was, but see `wait`. After a RunError, unless a save could not write, it
/// can only be destroyed.
class PLAIT_API Executor {
 public:
  /// Allocates all device memory. Weights that have not been loaded when first needed are initialised from the seed.
  explicit Executor(Plan plan, const ExecutorOptions& options = {});
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  const Plan& plan() const;
  BackendKind backend() const;      ///< Never `Auto`.
  std::string description() const;  ///< "cuda (NVIDIA H100 80GB HBM3, 4 devices on 1 GPU)"
  int64_t measuredPeakBytes();      ///< Of this process's fullest device.
  /// The operations a second that the data sheets state for this process's GPUs together, at the plan's precision. 0
  /// for CPUs, and for GPUs that Plait does not know.
  double peakFlops() const;

  /// `submit`, then waits for that call. Arguments that the entry does not need are ignored if the model has them.
  Result call(std::string_view entry, const std::vector<Argument>& arguments, const CallOptions& options = {});

  /// Starts a call. Beyond `kCallsInFlight`, it waits for the oldest to end. In a job of several processes, it also
  /// waits until all have prepared their batches. All else that touches weights happens after the calls submitted
  /// before it.
  void submit(std::string_view entry, const std::vector<Argument>& arguments, const CallOptions& options = {});
  /// The result of the oldest submitted call. Throws InputError if the devices found an index out of range: that call
  /// changed no weight, but it counts as a step and has filled its destinations.
  Result wait();
  /// How many results `wait` has yet to give.
  int32_t pending() const;

  /// Starts over: weights from the seed, no optimizer state, step 0.
  void initialize();
  /// From a safetensors file, an index of several, a folder that holds either, or a checkpoint. Weights that match one
  /// of the `init` patterns are initialised instead; any other that is missing or misshapen is an error.
  void loadWeights(const std::string& path, const std::vector<std::string>& init = {});
  /// From a safetensors file that holds each of `Plan::optimizerStateNames`, as `capture` writes it. The step stays.
  void loadOptimizerState(const std::string& path);
  /// As one safetensors file, which is replaced whole or not at all. The first process writes.
  void saveWeights(const std::string& path);
  /// A whole parameter or buffer, or optimizer state such as "train/exp_avg/fc1.weight".
  Tensor read(std::string_view name);
  void write(std::string_view name, const TensorView& tensor);
  /// A parameter's whole gradient, before clipping, from the last submitted call, which must have trained it.
  Tensor gradient(std::string_view parameter);

  /// Replaces the checkpoint in `directory` whole or not at all, and leaves other files alone. Throws InputError rather
  /// than overwrite a file that belongs to no checkpoint, or a folder that another job has locked. Each process
  /// writes its part.
  void saveCheckpoint(const std::string& directory, const DataPosition& position = {});
  /// The same, into a folder that this run has locked, which also keeps the checkpoints of other runs.
  void saveCheckpoint(CheckpointFolder& folder, const DataPosition& position = {});
  /// As `saveCheckpoint`, but returns once the states are copied to host memory, from which a thread writes them while
  /// later calls run. Where the host cannot spare that memory, it returns once they are written.
  void startSave(const std::string& directory, const DataPosition& position = {});
  void startSave(CheckpointFolder& folder, const DataPosition& position = {});
  /// Waits for the save that `startSave` began, if any. If that failed, all processes throw a RunError, after which the
  /// executor can go on. Loading does this first. So does the next save of a checkpoint, which throws the error only
  /// after its own work. The destructor waits too, and prints the error.
  void finishSave();
  /// It does not wait, and any process may ask alone.
  SaveStatus saveStatus() const;
  /// Gets and pins the memory of `startSave` now, which otherwise prolongs the first. Returns whether this process has
  /// it. It is kept until the executor is destroyed.
  bool reserveSaveMemory();
  /// Restores weights, optimizer state, the step and the seed. The checkpoint may come from any strategy.
  CheckpointInfo loadCheckpoint(const std::string& directory);
  /// Adds to the settings that checkpoints record: those of the optimizers, the precision and the sizes.
  void recordSettings(const RunSettings& settings);
  /// A warning for each setting that now differs from the saved run's. Ask once the rates and total steps are set.
  std::vector<std::string> changedSettings(const CheckpointInfo& saved) const;

  /// The rate before the entry's schedule, for later calls. It is that of parameter group 0, and the others keep the
  /// ratio to it with which they were compiled.
  void setLearningRate(std::string_view entry, double rate);
  /// Changes the settings that are given, for later calls. Groups count as PyTorch's `param_groups` do. Throws
  /// InputError for a setting that the group lacks in `EntryInfo::parameterGroups`, unless it is a momentum of 0.
  void setOptimizerSettings(std::string_view entry, int32_t group, const OptimizerSettings& settings);
  /// The length of schedules that give none.
  void setTotalSteps(int64_t steps);
  /// The step of the last submitted call that trains; 0 at the start.
  int64_t step() const;
  uint64_t seed() const;

  const Job& job() const;
  /// Whether `flag` is true on any process, so that all can stop at the same step.
  bool anyProcess(bool flag);
  /// Every process's `text`, by rank.
  std::vector<std::string> allGather(std::string_view text);
  /// Throws InputError on all processes unless they give the same `value`. `what` is for the message: "the row count".
  void requireSame(std::string_view what, std::string_view value);
  /// For a process that has caught an error where the others may go on to their next call, as when it alone could not
  /// read its batch. Their call throws InputError with `reason`, and all can still save together. All that caught an
  /// error may call this, also one that came from a call.
  void cancelNextCall(const std::string& reason);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace plait
