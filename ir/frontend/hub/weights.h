// Weight files on their way in and out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/io/safetensors.h"

namespace plait::hub {

struct OutgoingTensor {
  std::string name;
  std::vector<int64_t> shape;
  /// Gives elements from a row-major index on.
  std::function<void(int64_t, std::span<float>)> read;
  io::Scalar type = io::Scalar::F32;  ///< In which it is written: F32, BF16 or F16.
  bool needsF32 = false;              ///< Fewer bits would change them.
  bool fresh = false;                 ///< The import has drawn it from the seed.
};

/// `stored` under another name, with its two axes swapped if `transpose`.
OutgoingTensor copyOf(io::StoredTensor stored, std::string name, bool transpose);

/// Whether the two are equal as f32, with the same shape.
bool sameValues(const OutgoingTensor& first, const io::StoredTensor& second);
inline bool sameValues(const io::StoredTensor& first, const io::StoredTensor& second) {
  return sameValues(copyOf(first, "", false), second);
}

/// The number of classes, if `stored` has the classifier of some family.
std::optional<int64_t> classesIn(const io::TensorSet& stored);

/// Writes a file, a piece at a time, which appears when it is committed. Throws InputError for a number that is too
/// large for its tensor's type.
std::unique_ptr<io::SafetensorsWriter> stageWeights(const std::string& path, std::span<const OutgoingTensor> tensors,
                                                    io::Metadata metadata = {});

/// Writes and commits a file. Returns the number of elements.
int64_t writeWeights(const std::string& path, std::span<const OutgoingTensor> tensors, io::Metadata metadata = {});

/// Creates `path` and its parents. Throws InputError if that fails.
void makeFolder(const std::string& path);

}  // namespace plait::hub
