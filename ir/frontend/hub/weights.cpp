#include "ir/frontend/hub/weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>

#include "support/bfloat16.h"
#include "support/io/errors.h"
#include "support/text.h"

namespace plait::hub {
namespace {

/// The elements that are held in memory at a time.
constexpr int64_t kPiece = 1 << 20;

std::vector<uint16_t> inHalfPrecision(const OutgoingTensor& tensor, std::span<const float> values) {
  std::vector<uint16_t> bits(values.size());
  if (tensor.type == io::Scalar::BF16) {
    std::ranges::transform(values, bits.begin(), toBfloat16);
    return bits;
  }
  std::ranges::transform(values, bits.begin(), [&](float value) {
    const auto half = static_cast<_Float16>(value);
    if (std::isfinite(value) && std::isinf(static_cast<float>(half)))
      throw InputError(fmt::format("{} holds {}, which is too large for f16; use bf16", quote(tensor.name), value));
    return std::bit_cast<uint16_t>(half);
  });
  return bits;
}

}  // namespace

OutgoingTensor copyOf(io::StoredTensor stored, std::string name, bool transpose) {
  if (transpose && stored.shape.size() == 2) {
    stored.strides = {1, stored.shape[1]};
    std::swap(stored.shape[0], stored.shape[1]);
  }
  return {.name = std::move(name),
          .shape = stored.shape,
          .read = [stored](int64_t first, std::span<float> out) { stored.read(first, out); },
          .needsF32 = !io::isFloat(stored.type)};
}

bool sameValues(const OutgoingTensor& first, const io::StoredTensor& second) {
  if (first.shape != second.shape) return false;
  std::vector<float> left, right;
  for (int64_t at = 0; at < second.elements() && left == right; at += kPiece) {
    left.resize(std::min(kPiece, second.elements() - at));
    right.resize(left.size());
    first.read(at, std::span(left));
    second.read(at, std::span(right));
  }
  return left == right;
}

std::optional<int64_t> classesIn(const io::TensorSet& stored) {
  for (const char* name : {"classifier.out_proj.weight", "classifier.weight", "score.weight"}) {
    const io::StoredTensor* tensor = stored.find(name);
    if (tensor != nullptr && !tensor->shape.empty()) return std::max<int64_t>(1, tensor->shape[0]);
  }
  return std::nullopt;
}

std::unique_ptr<io::SafetensorsWriter> stageWeights(const std::string& path, std::span<const OutgoingTensor> tensors,
                                                    io::Metadata metadata) {
  std::vector<io::TensorDeclaration> declarations;
  for (const OutgoingTensor& tensor : tensors) declarations.push_back({tensor.name, tensor.type, tensor.shape});
  // `transformers` refuses a file that does not name its framework.
  metadata["format"] = "pt";
  auto writer = std::make_unique<io::SafetensorsWriter>(path, declarations, metadata);
  std::vector<float> buffer(kPiece);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const OutgoingTensor& tensor = tensors[i];
    const int64_t elements = *io::countElements(tensor.shape);
    for (int64_t first = 0; first < elements; first += kPiece) {
      const std::span<float> piece(buffer.data(), std::min(kPiece, elements - first));
      const int64_t offset = first * io::byteWidth(tensor.type);
      tensor.read(first, piece);
      if (tensor.type == io::Scalar::F32) {
        writer->write(i, offset, std::as_bytes(piece));
      } else {
        const std::vector<uint16_t> bits = inHalfPrecision(tensor, piece);
        writer->write(i, offset, std::as_bytes(std::span(bits)));
      }
    }
  }
  return writer;
}

int64_t writeWeights(const std::string& path, std::span<const OutgoingTensor> tensors, io::Metadata metadata) {
  stageWeights(path, tensors, std::move(metadata))->commit();
  int64_t total = 0;
  for (const OutgoingTensor& tensor : tensors) total += *io::countElements(tensor.shape);
  return total;
}

void makeFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) io::refuse(path, "cannot create the folder: " + error.message());
}

}  // namespace plait::hub
