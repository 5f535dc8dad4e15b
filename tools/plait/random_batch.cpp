#include "tools/plait/random_batch.h"

#include <algorithm>

#include "support/hash.h"
#include "support/philox.h"

namespace plait::cli {
namespace {

/// Shrinking one axis is safe only where no other is computed from a batch size.
bool hasPlainBatchAxes(const TensorInfo& input) {
  return std::ranges::none_of(input.shape, [](const Dimension& axis) { return axis.batch && axis.size.empty(); });
}

Tensor randomTensor(const TensorInfo& input, Shape shape, uint64_t seed) {
  Tensor tensor(input.dtype, std::move(shape));
  const uint64_t stream = hashOf("input/" + input.name);
  uint64_t index = 0;
  if (input.dtype == DType::F32) {
    for (float& value : tensor.floats()) value = unitInterval(philox(seed, index++, stream)[0]);
  } else {
    const int64_t limit = std::max<int64_t>(input.indexLimit.value_or(2), 1);
    for (int64_t& value : tensor.integers()) value = philox(seed, index++, stream)[0] % limit;
  }
  return tensor;
}

}  // namespace

RandomBatch::RandomBatch(const EntryInfo& entry, uint64_t seed, bool shortened) {
  shortened = shortened && std::ranges::all_of(entry.inputs, hasPlainBatchAxes);
  const bool allHaveDefaults =
      std::ranges::all_of(entry.inputs, [](const TensorInfo& in) { return in.fill.has_value(); });
  for (const TensorInfo& input : entry.inputs) {
    if (input.fill && !allHaveDefaults) continue;
    Shape shape;
    for (const Dimension& axis : input.shape)
      shape.push_back(axis.bound - (shortened && axis.batch ? axis.bound / 3 : 0));
    if (batch_.rows == 0 && !shape.empty() && input.shape[0].batch) batch_.rows = shape[0];
    batch_.arguments.push_back({input.name, tensors_.emplace_back(randomTensor(input, shape, seed))});
  }
  batch_.rows = std::max<int64_t>(batch_.rows, 1);
}

}  // namespace plait::cli
