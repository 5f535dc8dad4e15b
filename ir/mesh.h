// The axes along which a group's work is cut: over micro-batches, and over its devices.
#pragma once

#include <string>
#include <vector>

#include "ir/extent.h"
#include "llvm/ADT/StringRef.h"

namespace plait::ir {

/// What an axis is for. Passes ask for an axis's role, and never for its name.
enum class AxisRole : uint8_t {
  Microbatch,  ///< Its members run one after another, on the same devices.
  Data,        ///< Its members, the replicas, share out the samples.
  Tensor,      ///< Its members share out the parameters.
};

/// Every mesh has this axis, and no other of its role.
inline constexpr llvm::StringLiteral kMicrobatchAxis = "microbatch";

struct MeshAxis {
  std::string name;
  AxisRole role = AxisRole::Data;
  int64_t size = 1;
  /// The members of this data axis are context shards: where a tensor has a sequence, they share out its positions.
  bool context = false;
  /// Inside a mixture of experts, its members share out the experts instead. It is a data or a tensor axis.
  bool expert = false;

  operator llvm::StringRef() const { return name; }
  Extent coordinate() const { return Extent::coordinate(name, size); }
  bool operator==(const MeshAxis&) const = default;
};

inline llvm::hash_code hash_value(const MeshAxis& axis) {
  return llvm::hash_combine(axis.name, axis.role, axis.size, axis.context, axis.expert);
}

inline llvm::hash_code hash_value(const std::vector<MeshAxis>& axes) { return llvm::hash_combine_range(axes); }

/// The groups of a module have the same axes, in sizes of their own.
class Mesh {
 public:
  /// A group lists its devices in the row-major order of `deviceAxes`.
  explicit Mesh(int64_t microbatches = 1, llvm::ArrayRef<MeshAxis> deviceAxes = {});

  /// Outermost first: the micro-batches, and then the device axes.
  llvm::ArrayRef<MeshAxis> axes() const { return axes_; }
  const MeshAxis& microbatches() const { return axes_.front(); }
  llvm::ArrayRef<MeshAxis> deviceAxes() const { return axes().drop_front(); }

  /// Null if there is no axis of that name.
  const MeshAxis* find(llvm::StringRef name) const;
  /// The members of all axes of that role together.
  int64_t count(AxisRole role) const;
  /// Whether the axes of that role have the same sizes in both.
  bool agrees(const Mesh& other, AxisRole role) const;
  Mesh resized(llvm::StringRef axis, int64_t size) const;

 private:
  std::vector<MeshAxis> axes_;
};

int64_t deviceCount(llvm::ArrayRef<MeshAxis> deviceAxes);

/// "microbatch", "data" or "tensor", as the IR is printed.
const char* roleName(AxisRole role);

}  // namespace plait::ir
