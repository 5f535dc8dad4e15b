// Builds a small plan by hand, with guard bytes around every buffer.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "plait/executor.h"
#include "runtime/plan/plan.h"
#include "tests/runtime/backend/memory_model.h"

namespace plait::testing {

using Shape = std::vector<int64_t>;

/// A buffer's first contents, by element.
using Fill = std::function<Value(int64_t index, std::mt19937_64& random)>;

Fill uniform(double low = -1, double high = 1);
Fill integers(int64_t low, int64_t high);
/// Each value `repeats` times, and then all over again.
Fill cycle(std::vector<double> values, int64_t repeats = 1);
/// `uniform()` or small integers.
Fill anyOf(plan::DType dtype);

enum class Layout : uint8_t {
  Dense,
  Padded,      ///< Odd gaps between rows, and a start that is not aligned.
  Aligned,     ///< Gaps that keep the rows aligned, as in a slice of a packed tensor.
  Transposed,  ///< The last two axes change places in memory.
};

/// What the compiler knew. Kernels are specialised on constants.
enum class Form : uint8_t {
  Constant,
  VariableRows,  ///< The first axis is a size of the call.
  Variable,      ///< All extents and strides are.
};

constexpr uint32_t kAllAxes = ~uint32_t{0};

std::string describe(const Shape& shape);
std::string describe(plan::DType dtype);
std::string describe(Layout layout);
std::string describe(Form form);

/// The axes of `groupOf`.
constexpr plan::Axis kReplicas = 0;
constexpr plan::Axis kShards = 1;

inline plan::Group groupOf(int32_t replicas, int32_t shards, std::vector<int32_t> devices) {
  return {plan::replicasByShards(replicas, shards), std::move(devices)};
}

class Rig {
 public:
  struct Buffer {
    std::string name;
    Place start;
    int64_t count = 0;
    Fill fill;  ///< Without one it starts as guard bytes, which are NaNs.
  };

  /// The bytes of each of a call's inputs, outputs and temporaries. They exist on the devices of the first group.
  static constexpr int64_t kCallBytes = 4096;
  enum class CallSlot : uint8_t { Inputs, Outputs, Temporaries };

  explicit Rig(std::vector<plan::Group> groups = {groupOf(1, 1, {0})}, int32_t microbatches = 1);

  plan::Extent constant(int64_t value) { return plan.extents.constant(value); }
  /// Depends on a size of the call, whose bound is larger.
  plan::Extent variable(int64_t value);
  plan::Extent extent(int64_t value, Form form, bool first = false);
  std::vector<plan::Extent> extents(const Shape& shape, Form form);
  /// The part of `total` things that a device has, where those of its group along `axes` share them. With a `shift`, it
  /// is the part of the device that many ranks further on.
  plan::Range share(int64_t total, const std::vector<plan::Axis>& axes, int64_t shift = 0);
  plan::Extent times(plan::Extent extent, int64_t factor);

  /// Names the buffers and instructions that follow.
  void begin(std::string label) { label_ = std::move(label); }
  /// Makes the buffers and instructions that follow belong to a group.
  void enter(int32_t group) { group_ = group; }

  /// Each device has its own contents.
  plan::Address buffer(const std::string& name, plan::DType dtype, int64_t count, Fill fill = {});
  plan::View view(const std::string& name, plan::DType dtype, const Shape& shape, Layout layout, Form form,
                  Fill fill = {}, uint32_t axes = kAllAxes);
  static plan::Address callAddress(CallSlot slot, plan::DType dtype) {
    return {static_cast<int32_t>(slot), 0, {}, dtype};
  }

  /// Returns its index in its fragment. It runs for each micro-batch.
  int32_t add(plan::Operation operation, plan::Stream stream = plan::Stream::Compute, std::vector<int32_t> after = {});
  void add(plan::Transfer transfer);

  /// Lays out the memory and the schedules; nothing may be added afterwards.
  void finish();

  /// What a device's buffers and guards start as. They are all states, so that the host can read and write them.
  std::vector<std::byte> firstBytes(int32_t device) const;
  const std::vector<Buffer>& buffers() const { return buffers_; }

  plan::Plan plan;
  std::vector<int64_t> sizes;
  MatmulKernels matmuls = MatmulKernels::Fastest;

 private:
  plan::Extent combine(plan::ExtentNode::Kind kind, plan::Extent lhs, plan::Extent rhs, int64_t upperBound);
  void schedule(int32_t device);

  std::vector<Buffer> buffers_;
  std::vector<plan::Action> actions_;  ///< Of one micro-batch.
  int64_t stateBytes_;
  std::string label_;
  int32_t group_ = 0;
};

}  // namespace plait::testing
