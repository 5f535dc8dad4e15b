#include "codegen/lower/ref.h"

#include "ir/declarations.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"
#include "plait/error.h"

namespace plait::codegen {
namespace {

struct Run {
  ir::Extent count;
  ir::Extent stride;
  bool operator==(const Run&) const = default;
};

/// The longest stretches of dimensions that one stride walks, innermost first.
std::vector<Run> runsOf(const Ref& ref) {
  std::vector<Run> runs;
  for (const auto& [extent, stride] : llvm::reverse(llvm::zip(ref.shape, ref.strides))) {
    if (extent == 1) continue;
    if (!runs.empty() && stride == runs.back().stride * runs.back().count) {
      runs.back().count = runs.back().count * extent;
    } else {
      runs.push_back({extent, stride});
    }
  }
  return runs;
}

}  // namespace

Ref Ref::dense(int32_t buffer, plan::DType dtype, llvm::ArrayRef<ir::Extent> shape,
               const std::optional<ir::Extent>& pitch) {
  Ref ref{buffer, dtype, 0, shape, ir::Shape(shape.size(), 1)};
  for (int64_t dim = std::ssize(shape) - 1; dim > 0; --dim)
    ref.strides[dim - 1] = pitch && dim + 1 == std::ssize(shape) ? *pitch : ref.strides[dim] * shape[dim];
  return ref;
}

bool Ref::isDense() const {
  const std::vector<Run> runs = runsOf(*this);
  return runs.empty() || (runs.size() == 1 && runs.front().stride == 1);
}

std::optional<Ref> Ref::reshape(llvm::ArrayRef<ir::Extent> target) const {
  Ref result = dense(buffer, dtype, target);
  result.offset = offset;
  if (isDense()) return result;
  const std::vector<Run> runs = runsOf(*this);
  auto next = runs.begin();
  Run rest{1, 1};
  for (auto [extent, stride] : llvm::reverse(llvm::zip(target, result.strides))) {
    if (rest.count == 1 && extent != 1 && next != runs.end()) rest = *next++;
    const std::optional<ir::Extent> remaining = rest.count == extent ? 1 : rest.count.exactDiv(extent);
    if (!remaining) return std::nullopt;
    stride = rest.stride;
    rest = {*remaining, rest.stride * extent};
  }
  return rest.count == 1 && next == runs.end() ? std::optional(result) : std::nullopt;
}

Ref Ref::transpose(llvm::ArrayRef<int32_t> permutation) const {
  Ref result = *this;
  for (auto [dim, source] : llvm::enumerate(permutation)) {
    result.shape[dim] = shape[source];
    result.strides[dim] = strides[source];
  }
  return result;
}

Ref Ref::slice(int64_t dim, const ir::Extent& start, const ir::Extent& count) const {
  Ref result = *this;
  result.offset = offset + start * strides[dim];
  result.shape[dim] = count;
  return result;
}

std::vector<Ref> Ref::slices(int64_t dim, mlir::ValueRange pieces) const {
  std::vector<Ref> result;
  ir::Extent start = 0;
  for (const mlir::Value piece : pieces) {
    const ir::Extent& count = ir::shapeOf(piece)[dim];
    result.push_back(slice(dim, std::exchange(start, start + count), count));
  }
  return result;
}

bool Ref::sameAs(const Ref& other) const {
  return buffer == other.buffer && offset == other.offset && runsOf(*this) == runsOf(other);
}

int64_t bytesOf(llvm::ArrayRef<ir::Extent> shape, plan::DType dtype) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 47;  // The front end refuses more, where it can name the layer.
  uint64_t bytes = plan::byteWidth(dtype);
  for (const ir::Extent& extent : shape)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, std::max<int64_t>(ir::withTightBounds(extent).upperBound(), 0));
  if (bytes > kMaxBytes) throw InputError("a tensor of shape " + ir::formatShape(shape) + " needs more than 128 TiB");
  return static_cast<int64_t>(bytes);
}

}  // namespace plait::codegen
