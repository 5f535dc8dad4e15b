#include "ir/layout.h"

#include "llvm/ADT/StringExtras.h"

namespace plait::ir {

Layout Layout::with(Axis axis, Placement placement) const {
  Layout changed = *this;
  changed[axis] = std::move(placement);
  return changed;
}

Layout Layout::resolved() const {
  Layout whole = *this;
  for (Placement& placement : whole.placements)
    if (placement.isPartial()) placement = {};
  return whole;
}

Shape Piece::shape() const {
  if (flat) return {flat->count};
  Shape result;
  for (const std::vector<Range>& ranges : dims) {
    Extent size = 0;
    for (const Range& range : ranges) size = size + range.count;
    result.push_back(size);
  }
  return result;
}

Range partOf(const Range& whole, Axis axis, const Mesh& mesh) {
  const Extent index = mesh.coordinate(axis);
  const int64_t members = mesh[axis];
  const Extent each = floorDiv(whole.count, members);
  return {whole.start + index * each + min(index, whole.count - each * members),
          floorDiv(whole.count + (members - 1) - index, members)};
}

Piece pieceOf(llvm::ArrayRef<Extent> shape, const Layout& layout, const Mesh& mesh) {
  Piece piece;
  for (int32_t dim = 0; dim < static_cast<int32_t>(shape.size()); ++dim) {
    Segments segments = {{shape[dim], 1}};
    for (const Placement& placement : layout.placements)
      if (placement.splits(dim)) segments = placement.segments;
    std::vector<Range>& ranges = piece.dims.emplace_back();
    Extent base = 0;
    for (const Segment& segment : segments) {
      Range units = {0, segment.count};
      for (Axis axis : kAxes)
        if (layout[axis].splits(dim)) units = partOf(units, axis, mesh);
      ranges.push_back({base + units.start * segment.unit, units.count * segment.unit});
      base = base + segment.count * segment.unit;
    }
  }
  if (layout[Axis::Replica].kind == Placement::Kind::Flat)
    piece.flat = partOf({0, product(piece.shape())}, Axis::Replica, mesh);
  return piece;
}

llvm::hash_code hash_value(const Shape& shape) { return llvm::hash_combine_range(shape); }

llvm::hash_code hash_value(const Segment& segment) { return llvm::hash_combine(segment.count, segment.unit); }

llvm::hash_code hash_value(const Placement& placement) {
  return llvm::hash_combine(placement.kind, placement.dim, llvm::hash_combine_range(placement.segments));
}

llvm::hash_code hash_value(const Layout& layout) { return llvm::hash_combine_range(layout.placements); }

llvm::hash_code hash_value(const Range& range) { return llvm::hash_combine(range.start, range.count); }

llvm::hash_code hash_value(const Piece& piece) {
  llvm::hash_code hash = piece.flat ? hash_value(*piece.flat) : llvm::hash_code(0);
  for (const std::vector<Range>& ranges : piece.dims) hash = llvm::hash_combine(hash, llvm::hash_combine_range(ranges));
  return hash;
}

std::string describe(const Layout& layout) {
  std::vector<std::string> words;
  for (Axis axis : kAxes) {
    const Placement& placement = layout[axis];
    if (placement.isReplicated()) continue;
    words.push_back(std::string(axisName(axis)) + ": " + kindName(placement.kind) +
                    (placement.isSplit() ? " " + std::to_string(placement.dim) : ""));
  }
  return words.empty() ? "replicated" : llvm::join(words, ", ");
}

const char* kindName(Placement::Kind kind) {
  constexpr const char* kNames[] = {"replicated", "split", "sum", "max", "flat"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace plait::ir
