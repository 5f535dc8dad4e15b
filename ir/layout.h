// How a whole tensor lies over micro-batches and the devices of a group.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/extent.h"

namespace plait::ir {

using Shape = std::vector<Extent>;

/// `count` units of `unit` elements, such as the heads of a query. A cut never goes through a unit.
struct Segment {
  Extent count;
  Extent unit = 1;
  bool operator==(const Segment&) const = default;
};

/// The segments that make up one dimension, in order. Each is cut on its own, like the Q, K and V of a packed weight.
using Segments = std::vector<Segment>;

/// What the members of one axis hold of a tensor.
struct Placement {
  enum class Kind : uint8_t {
    Replicated,
    Split,  ///< Each holds its part of dimension `dim`.
    Sum,    ///< Each holds a term, and the tensor is their sum.
    Max,
    Flat,  ///< Each holds a range of the elements that the other axes leave it. Only for replicas (ZeRO).
  };
  Kind kind = Kind::Replicated;
  int32_t dim = 0;
  Segments segments;

  static Placement split(int32_t dim, Segments segments) { return {Kind::Split, dim, std::move(segments)}; }
  bool isReplicated() const { return kind == Kind::Replicated; }
  bool isSplit() const { return kind == Kind::Split; }
  bool isPartial() const { return kind == Kind::Sum || kind == Kind::Max; }
  bool splits(int32_t dimension) const { return isSplit() && dim == dimension; }
  bool operator==(const Placement&) const = default;
};

/// Axes that split one dimension have the same segments, and each cuts what the one before it left.
struct Layout {
  std::array<Placement, 3> placements;

  Placement& operator[](Axis axis) { return placements[static_cast<size_t>(axis)]; }
  const Placement& operator[](Axis axis) const { return placements[static_cast<size_t>(axis)]; }
  Layout with(Axis axis, Placement placement) const;
  /// With every partial result reduced.
  Layout resolved() const;
  bool operator==(const Layout&) const = default;
};

/// How many members each axis has.
struct Mesh {
  std::array<int64_t, 3> counts = {1, 1, 1};

  int64_t operator[](Axis axis) const { return counts[static_cast<size_t>(axis)]; }
  Extent coordinate(Axis axis) const { return Extent::coordinate(axis, (*this)[axis]); }
};

struct Range {
  Extent start;
  Extent count;
  bool operator==(const Range&) const = default;
};

/// The elements that one device holds, as `plan::Piece` describes them.
struct Piece {
  std::vector<std::vector<Range>> dims;
  std::optional<Range> flat;

  /// The dense tensor in which they are stored.
  Shape shape() const;
  bool operator==(const Piece&) const = default;
};

/// This member's part of `whole`: of n things over k members, the first n % k get one more.
Range partOf(const Range& whole, Axis axis, const Mesh& mesh);

Piece pieceOf(llvm::ArrayRef<Extent> shape, const Layout& layout, const Mesh& mesh);

llvm::hash_code hash_value(const Shape& shape);
llvm::hash_code hash_value(const Segment& segment);
llvm::hash_code hash_value(const Placement& placement);
llvm::hash_code hash_value(const Layout& layout);
llvm::hash_code hash_value(const Range& range);
llvm::hash_code hash_value(const Piece& piece);

/// For people: "replica: split 0, shard: sum", or "replicated".
std::string describe(const Layout& layout);

/// "split", "sum", "max" or "flat", as the IR is printed.
const char* kindName(Placement::Kind kind);

}  // namespace plait::ir
