// How a whole tensor lies over micro-batches and the devices of a group.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/mesh.h"

namespace plait::ir {

using Shape = std::vector<Extent>;

/// `count` units of `unit` elements, such as the heads of a query. A cut never goes through a unit.
struct Segment {
  Extent count;
  Extent unit = 1;
  /// The members of a context axis take their parts from its end backwards.
  bool mirrored = false;
  bool operator==(const Segment&) const = default;
};

/// The segments that make up one dimension, in order. Each is cut on its own, like the Q, K and V of a packed weight.
using Segments = std::vector<Segment>;

/// What the members of one axis hold of a tensor.
struct AxisSharding {
  enum class Kind : uint8_t {
    Replicated,
    Split,  ///< Each holds its part of dimension `dim`.
    Sum,    ///< Each holds a term, and the tensor is their sum.
    Max,
    Flat,  ///< Each holds a range of the elements that the other axes leave it. Only on data axes (ZeRO).
  };
  Kind kind = Kind::Replicated;
  int32_t dim = 0;
  Segments segments;

  static AxisSharding split(int32_t dim, Segments segments) { return {Kind::Split, dim, std::move(segments)}; }
  bool isReplicated() const { return kind == Kind::Replicated; }
  bool isSplit() const { return kind == Kind::Split; }
  bool isFlat() const { return kind == Kind::Flat; }
  bool isPartial() const { return kind == Kind::Sum || kind == Kind::Max; }
  bool splits(int32_t dimension) const { return isSplit() && dim == dimension; }
  bool operator==(const AxisSharding&) const = default;
};

/// What each axis of the mesh holds, by the axis's name. Axes that split one dimension have the same segments, and each
/// cuts what the one before it in the mesh left.
class Sharding {
 public:
  using Entry = std::pair<std::string, AxisSharding>;

  const AxisSharding& operator[](llvm::StringRef axis) const;
  void set(llvm::StringRef axis, AxisSharding axisSharding);
  /// The axes on which the tensor is not replicated, sorted by name.
  llvm::ArrayRef<Entry> axes() const { return axes_; }
  /// Whether `property`, such as `isPartial`, holds on some axis of that role.
  bool any(const Mesh& mesh, AxisRole role, bool (AxisSharding::*property)() const) const;

  Sharding with(llvm::StringRef axis, AxisSharding axisSharding) const;
  /// With `axisSharding` on each axis of that role that has several members.
  Sharding with(const Mesh& mesh, AxisRole role, const AxisSharding& axisSharding) const;
  /// Replicated on all axes of other roles.
  Sharding only(const Mesh& mesh, AxisRole role) const;
  /// With every partial result reduced.
  Sharding resolved() const;

  bool operator==(const Sharding&) const = default;

 private:
  std::vector<Entry> axes_;
};

struct Range {
  Extent start;
  Extent count;
  bool operator==(const Range&) const = default;
};

/// The elements that one device holds, as `plan::Shard` describes them.
struct Shard {
  std::vector<std::vector<Range>> dims;
  std::optional<Range> flat;

  /// The dense tensor in which they are stored.
  Shape shape() const;
  bool operator==(const Shard&) const = default;
};

/// The part of `whole` that `member` has: of n things over k members, the first n % k get one more.
Range partOf(const Range& whole, const Extent& member, int64_t members);

/// The sizes of all parts that `partOf` gives, in a form that adds up to `count`: the last is what the others leave.
Shape evenParts(const Extent& count, int64_t parts);
/// The last of `evenParts` as the quotient that it equals, and any other extent as it is. Buffers are sized by bounds,
/// and those of a difference are loose.
Extent withTightBounds(const Extent& count);

Shard shardOf(llvm::ArrayRef<Extent> shape, const Sharding& sharding, const Mesh& mesh);

llvm::hash_code hash_value(const Shape& shape);
llvm::hash_code hash_value(const Segment& segment);
llvm::hash_code hash_value(const AxisSharding& axisSharding);
llvm::hash_code hash_value(const Sharding& sharding);
llvm::hash_code hash_value(const Range& range);
llvm::hash_code hash_value(const Shard& shard);

/// For people: "dp: split 0, tp: sum", or "replicated".
std::string describe(const Sharding& sharding);

/// "split", "sum", "max" or "flat", as the IR is printed.
const char* kindName(AxisSharding::Kind kind);

}  // namespace plait::ir
