// A compiled plan: the only thing that the compiler and the runtime share.
//
// Each device has one allocation, its arena. States lie at its start and are common to all entries; the rest is laid
// out per entry, and holds nothing between calls.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/optimizer.h"
#include "runtime/plan/cuda_kernel.h"
#include "runtime/plan/instruction.h"

namespace plait::plan {

enum class Precision : uint8_t { F32, TF32, BF16 };

/// A size that each call brings, from 1 up to `bound`. One that an entry's inputs lack is bound to `bound`.
struct Size {
  std::string name;
  int64_t bound = 1;
  bool batch = false;  ///< It counts samples, and is the first axis of the inputs that have it.
};

/// Memory on every device of one group.
struct Slot {
  int32_t group = 0;
  int64_t bytes = 0;
  bool perMicrobatch = false;  ///< Each micro-batch has its own instance.
};

/// Devices that belong to the same groups, and so share a memory layout and an order of work.
struct DeviceClass {
  std::vector<int32_t> devices;
  int64_t stateBytes = 0;
  /// For each slot, the arena offset of each instance; empty for the slots of other groups.
  std::vector<std::vector<int64_t>> addresses;
};

struct Range {
  Extent start = Extent::Zero;
  Extent count = Extent::Zero;
};

/// The part of a whole tensor that a device holds: for each axis some ranges, joined and stored densely in row-major
/// order. With `flat`, only that range of those elements is stored. Shards at two coordinates are the same or disjoint,
/// and together they cover the tensor. The slot names the group, and says whether each micro-batch has a shard.
struct Shard {
  Address address;
  std::vector<std::vector<Range>> axes;
  std::optional<Range> flat;
};

/// How a state starts. Random values depend on the seed, the state's name and the element's index alone.
struct Initializer {
  enum class Kind : uint8_t {
    Constant,
    Normal,
    Uniform,
    Values,
    Cosines,  ///< Of a matrix: cos(row × `values[column]`), computed in double precision.
    Sines,    ///< Likewise.
  };
  Kind kind = Kind::Constant;
  double scale = 0;  ///< The constant, the standard deviation, or the bound.
  std::vector<double> values;
  int64_t zeroRow = -1;  ///< An index on the first axis that starts as zeros (an embedding's padding row).
};

/// The settings of a linear layer's low-rank adapter, which adds `alpha / rank * B A dropout(x)` to its result.
struct Lora {
  /// What follows the layer's path in the names of A and B, as in PEFT.
  static constexpr const char* kDown = ".lora_A.weight";
  static constexpr const char* kUp = ".lora_B.weight";

  double alpha = 8;
  double dropout = 0;

  bool operator==(const Lora&) const = default;
};

/// A tensor that lasts from call to call.
struct State {
  enum class Role : uint8_t {
    Parameter,
    Buffer,     ///< Saved with the parameters, but not trained.
    Optimizer,  ///< Named "ENTRY/updates", "ENTRY/momentum/PARAMETER", "ENTRY/exp_avg/…" and so on.
    Constant,   ///< A table that is always initialised, and never loaded or saved.
  };
  std::string name;
  Role role = Role::Parameter;
  DType dtype = DType::F32;  ///< F32 or I64, as callers and files see it. Each copy is stored in its address's dtype.
  std::vector<int64_t> shape;
  Initializer initializer;
  /// The first is the one to read. The host writes them all: the others are in other groups, or in a narrower dtype.
  std::vector<Shard> copies;
  /// A frozen parameter of a model with adapters. A checkpoint names the file that it came from, and holds no copy.
  bool base = false;
  std::optional<Lora> lora;  ///< Of the adapter that it is a matrix of.

  /// Whether it is saved with the model.
  bool isWeight() const { return role == Role::Parameter || role == Role::Buffer; }
};

/// The values that an integer input may hold: 0 to `limit` - 1, or `ignored`. The host checks them before a call.
struct IndexLimit {
  int64_t limit = 0;
  std::optional<int64_t> ignored;
  std::string layer;

  bool allows(int64_t value) const { return (value >= 0 && value < limit) || value == ignored; }
};

/// One of the model's inputs that an entry needs.
struct Input {
  std::string name;
  DType dtype = DType::F32;
  std::vector<Extent> shape;   ///< Each a constant, or an expression in the sizes: mostly a single `Size` node.
  std::optional<double> fill;  ///< Its value where the caller gives none.
  std::vector<IndexLimit> limits;
  std::vector<Shard> copies;      ///< Where the host writes it. Empty where only its shape matters.
  bool shifted = false;           ///< The model drops its first position, as one does that shifts its own labels.
  bool checkedOnDevices = false;  ///< The entry has a `Fault` output for each of the `limits`.
};

/// A scalar that the host writes before each call.
struct Control {
  enum class Kind : uint8_t {
    Seed,          ///< i64
    Step,          ///< i64: the position in the run, from 1, which keys dropout
    LearningRate,  ///< f32: before the schedule
    TotalSteps,    ///< i64: the length of a schedule that gives none
    WeightDecay,   ///< f32, like the rest
    Momentum,
    LogBeta1,  ///< Near 1, a beta itself would lose most of its digits to f32.
    LogBeta2,
    Epsilon,
  };
  Kind kind = Kind::Seed;
  Address address;
  int32_t parameterGroup = 0;  ///< Whose setting it is.

  bool isSetting() const { return kind != Kind::Seed && kind != Kind::Step && kind != Kind::TotalSteps; }
};

/// A tensor that the host reads after a call, in f32 or i64.
struct Output {
  enum class Role : uint8_t {
    Value,         ///< One of the entry's `outputs`.
    MetricWeight,  ///< How many labels the scalar `Value` of the same name averages over.
    Loss,
    GradNorm,
    LearningRate,
    Skipped,  ///< Not 0 if the step changed nothing.
    /// Not 0 if the devices found an index out of range; `name` is the message. The step was skipped.
    Fault,
  };
  Role role = Role::Value;
  std::string name;
  std::vector<Extent> shape;
  Shard shard;
};

/// Where a parameter's gradient stays after a call, in f32: summed over the whole batch, and not clipped.
struct Gradient {
  std::string parameter;
  Shard shard;
};

/// Two extents that a call's sizes must make equal, as a reshape of a variable axis may demand.
struct Requirement {
  Extent lhs = Extent::Zero;
  Extent rhs = Extent::Zero;
  std::string message;
  std::string unlessGiven = {};  ///< If not empty, an input that frees a call which brings it.
};

/// A straight list of instructions for one stage and phase. It starts and ends on the compute stream: its other
/// streams start no earlier, and have ended when it ends.
struct Fragment {
  enum class Phase : uint8_t { Forward, Backward, WeightGradient, Update };
  static constexpr uint32_t bitOf(Phase phase) { return 1U << static_cast<int>(phase); }

  std::string name;
  int32_t group = 0;
  uint32_t phases = bitOf(Phase::Forward);
  std::vector<Instruction> instructions;

  bool has(Phase phase) const { return (phases & bitOf(phase)) != 0; }
};

/// Moves a tensor between two groups, on the transfer stream. Each side holds `range` of its elements, densely from
/// `address`. A destination device takes each element from one source device that holds it: itself if possible.
struct Transfer {
  struct Side {
    Address address;
    Range range;
  };
  Side source;
  Side destination;
  /// Rising. Devices exchange only if they have the same coordinates there, since ranges mean something else elsewhere.
  std::vector<Axis> pairedAxes;
  std::string label;  ///< The layers and shardings that cause it.
};

/// One run of a fragment or a transfer. What is not repeated for each micro-batch has `microbatch` 0.
struct Action {
  enum class Kind : uint8_t { Fragment, Transfer };
  Kind kind = Kind::Fragment;
  int32_t index = 0;
  int32_t microbatch = 0;
};

struct ByteRange {
  int64_t start = 0;
  int64_t bytes = 0;
};

/// What the devices of one class do in one entry.
struct DeviceSchedule {
  struct Step {
    int32_t action = 0;
    /// Earlier steps of this list, on the other stream (compute or transfer), that must have ended.
    std::vector<int32_t> after;
  };
  std::vector<Step> steps;  ///< In the order of `Entry::actions`.
  ByteRange inputs;         ///< Holds all inputs and controls and nothing else, and is never written by the device.
  ByteRange outputs;        ///< Holds all outputs and nothing else.
  int64_t arenaBytes = 0;   ///< States included.
};

/// Operations for a full batch. A smaller call has these times the product of (size / bound) to each size's power.
struct FlopsTerm {
  double flops = 0;
  std::vector<double> powers;  ///< As `Plan::sizes`.
};

/// Something that shapes an entry's result and is compiled in. Checkpoints record it.
struct FixedSetting {
  std::string name;  ///< For people, as is the value: "warm-up" is "100 steps".
  std::string value;
};

struct Entry {
  std::string name;
  bool trains = false;
  double learningRate = 0;
  std::vector<Input> inputs;  ///< In the model's order.
  std::vector<Control> controls;
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;
  std::vector<Fragment> fragments;
  std::vector<Transfer> transfers;
  /// One order for all devices, in which running one action after another gives the right result.
  std::vector<Action> actions;
  std::vector<DeviceSchedule> schedules;  ///< As `Plan::classes`.
  std::vector<Gradient> gradients;
  std::vector<OptimizerSettings> parameterGroups;  ///< The settings that the host may change, as they start.
  std::vector<FlopsTerm> modelFlops;               ///< For people: see `plait::Plan::modelFlops`.
  std::vector<FixedSetting> fixedSettings;

  bool needsTotalSteps() const { return std::ranges::count(controls, Control::Kind::TotalSteps, &Control::kind) > 0; }
};

struct Plan {
  std::string name;
  std::string strategy;  ///< One line for people.
  Precision precision = Precision::F32;
  int32_t deviceCount = 1;
  int32_t microbatches = 1;              ///< Micro-batches.
  std::vector<std::string> modelInputs;  ///< The names of all of the model's inputs, in order.
  std::vector<Size> sizes;
  ExtentTable extents;
  std::vector<Group> groups;
  std::vector<DeviceClass> classes;  ///< Every device is in one, idle devices too.
  std::vector<Slot> slots;
  std::vector<State> states;
  std::vector<Program> programs;
  std::vector<CudaKernel> cudaKernels;
  std::vector<Entry> entries;
  // These are for people and tools. They do not change what the plan does.
  std::vector<std::string> warnings;
  std::string cluster;   ///< The text of the cluster file that it was compiled for, or nothing.
  std::string compiler;  ///< The version of Plait that made it.

  std::string cudaPrelude;  ///< The CUDA C++ that precedes the source of each of `cudaKernels`.

  bool fp8 = false;                 ///< The `precision` is bf16, and the large linear layers multiply in FP8.
  bool precisionByDefault = false;  ///< It is f32 because nobody chose one.
};

}  // namespace plait::plan
