// A compiled model: what can be called, with which tensors, on how many devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/optimizer.h"
#include "plait/tensor.h"

namespace plait {

namespace plan {
struct Entry;
struct Plan;
}  // namespace plan

/// A size that each call brings through its inputs' shapes, from 1 up to `bound`.
struct SizeInfo {
  std::string name;
  int64_t bound = 1;
  bool batch = false;  ///< It counts samples.
};

/// One axis of an input or output.
struct Dimension {
  int64_t bound = 0;      ///< Its extent when all sizes are at their bounds.
  std::string size;       ///< The name of the size that it equals, if any.
  bool batch = false;     ///< It depends on a batch size.
  bool variable = false;  ///< It depends on another size.
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::F32;
  std::vector<Dimension> shape;
  std::optional<double> fill;         ///< An input's value where the caller gives none.
  std::optional<int64_t> indexLimit;  ///< An input that holds labels or ids must stay below this.
};

struct EntryInfo {
  std::string name;
  bool trains = false;
  double learningRate = 0;
  bool needsTotalSteps = false;  ///< Its schedule lasts for the run: see `Executor::setTotalSteps`.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The settings that each group of its optimizer lets one change, as they start.
  std::vector<OptimizerSettings> parameterGroups = {};
};

/// A parameter or a buffer.
struct WeightInfo {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  bool buffer = false;
};

/// What one device holds and does in one call of an entry on a full batch.
struct DeviceSummary {
  int32_t id = 0;
  int64_t parameterBytes = 0;
  int64_t optimizerBytes = 0;
  int64_t peakBytes = 0;
  int64_t sentBytes = 0;
  int64_t flops = 0;  ///< Of matmuls and attention.
};

/// Devices that run the same layers: the one at (replica, shard) is `devices[replica * shards + shard]`.
struct GroupInfo {
  int32_t replicas = 1;
  int32_t shards = 1;
  std::vector<int32_t> devices;
  std::vector<std::string> layers;
  int32_t contextShards = 1;  ///< This many neighbouring replicas share each sequence.
  int32_t expertShards = 1;   ///< Each layer's experts are dealt out over this many of the devices.
};

/// A verified plan. It never changes, copies are cheap, and any thread may use it.
class PLAIT_API Plan {
 public:
  /// These throw InputError if the plan is damaged or of a later format. `name` stands in messages.
  static Plan load(const std::string& path);
  static Plan fromBytes(std::span<const std::byte> bytes, const std::string& name = "plan");
  static Plan fromBytes(std::string_view bytes, const std::string& name = "plan") {
    return fromBytes(std::as_bytes(std::span(bytes)), name);
  }

  /// Whether the file starts as a plan does. False if it cannot be read.
  static bool isPlanFile(const std::string& path);

  /// Replaces `path` whole or not at all.
  void save(const std::string& path) const;
  std::vector<std::byte> toBytes() const;

  const std::string& name() const;
  const std::string& strategy() const;  ///< One line for people.
  std::string_view precision() const;   ///< One of `kPrecisions`.
  int32_t deviceCount() const;
  int32_t microbatches() const;
  const std::vector<std::string>& warnings() const;

  const std::vector<std::string>& inputNames() const;  ///< All of the model's, in order.
  const std::vector<SizeInfo>& sizes() const;
  const std::vector<WeightInfo>& weights() const;
  std::vector<std::string> optimizerStateNames() const;  ///< As `Executor::read` and `write` take them.
  const std::vector<GroupInfo>& groups() const;
  const std::vector<EntryInfo>& entries() const;
  /// Throws InputError, with a suggestion, if there is none of that name.
  const EntryInfo& entry(std::string_view name) const;

  /// For every device from 0 to the highest, idle ones too.
  std::vector<DeviceSummary> summary(std::string_view entry) const;
  /// The operations of matmuls, convolutions and attention that one call needs on one device, and so under any
  /// strategy: without what is recomputed, repeated on several devices or hidden by causality or a window. Sizes that
  /// are not given are at their bounds. 0 for an older plan, which does not tell.
  double modelFlops(std::string_view entry, const std::map<std::string, int64_t>& sizes = {}) const;
  /// The entry's instructions and their order, for people.
  std::string listing(std::string_view entry) const;

  /// For Plait's own compiler and tools. The constructor verifies the plan.
  explicit Plan(plan::Plan&& contents);
  const plan::Plan& contents() const;
  const plan::Entry& contents(std::string_view entry) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace plait
