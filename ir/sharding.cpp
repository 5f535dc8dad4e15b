#include "ir/sharding.h"

#include "llvm/ADT/StringExtras.h"

namespace plait::ir {

const AxisSharding& Sharding::operator[](llvm::StringRef axis) const {
  static const AxisSharding kReplicated;
  for (const auto& [name, axisSharding] : axes_)
    if (name == axis) return axisSharding;
  return kReplicated;
}

void Sharding::set(llvm::StringRef axis, AxisSharding axisSharding) {
  auto place = llvm::find_if(axes_, [&](const Entry& entry) { return entry.first >= axis; });
  if (place != axes_.end() && place->first == axis) place = axes_.erase(place);
  if (!axisSharding.isReplicated()) axes_.emplace(place, axis.str(), std::move(axisSharding));
}

bool Sharding::any(const Mesh& mesh, AxisRole role, bool (AxisSharding::*property)() const) const {
  return llvm::any_of(mesh.axes(),
                      [&](const MeshAxis& axis) { return axis.role == role && ((*this)[axis].*property)(); });
}

Sharding Sharding::with(llvm::StringRef axis, AxisSharding axisSharding) const {
  Sharding changed = *this;
  changed.set(axis, std::move(axisSharding));
  return changed;
}

Sharding Sharding::with(const Mesh& mesh, AxisRole role, const AxisSharding& axisSharding) const {
  Sharding changed = *this;
  for (const MeshAxis& axis : mesh.axes())
    if (axis.role == role && axis.size > 1) changed.set(axis, axisSharding);
  return changed;
}

Sharding Sharding::only(const Mesh& mesh, AxisRole role) const {
  Sharding kept = *this;
  std::erase_if(kept.axes_, [&](const Entry& entry) { return mesh.find(entry.first)->role != role; });
  return kept;
}

Sharding Sharding::resolved() const {
  Sharding whole = *this;
  std::erase_if(whole.axes_, [](const Entry& entry) { return entry.second.isPartial(); });
  return whole;
}

Shape Shard::shape() const {
  if (flat) return {flat->count};
  Shape result;
  for (const std::vector<Range>& ranges : dims) {
    Extent size = 0;
    for (const Range& range : ranges) size = size + range.count;
    result.push_back(size);
  }
  return result;
}

namespace {

Shape partsWithRest(const Extent& count, int64_t parts) {
  Shape sizes;
  Extent rest = count;
  for (int64_t part = 0; part + 1 < parts; ++part)
    rest = rest - sizes.emplace_back(floorDiv(count + (parts - 1 - part), parts));
  sizes.push_back(rest);
  return sizes;
}

Range mirrorWithin(const Range& whole, const Range& part) {
  return {whole.start + whole.count - (part.start - whole.start) - part.count, part.count};
}

}  // namespace

Shape evenParts(const Extent& count, int64_t parts) {
  const std::optional<Extent> each = count.exactDiv(parts);
  return each ? Shape(parts, *each) : partsWithRest(count, parts);
}

Extent withTightBounds(const Extent& count) {
  // The last part but one is ⌊(n + 1) / parts⌋.
  for (const Extent::Term& term : count.terms()) {
    const Atom& atom = *term.atoms.front();
    const int64_t parts = atom.kind == Atom::Kind::Div ? atom.rhs.asConstant().value_or(0) : 0;
    if (term.coefficient != -1 || parts < 2 || parts > std::ssize(count.terms())) continue;
    if (partsWithRest(atom.lhs - 1, parts).back() == count) return floorDiv(atom.lhs - 1, parts);
  }
  return count;
}

Range partOf(const Range& whole, const Extent& member, int64_t members) {
  const Extent count = members > 1 ? withTightBounds(whole.count) : whole.count;
  const Extent each = floorDiv(count, members);
  return {whole.start + member * each + min(member, count - each * members),
          floorDiv(count + (members - 1) - member, members)};
}

Shard shardOf(llvm::ArrayRef<Extent> shape, const Sharding& sharding, const Mesh& mesh) {
  Shard shard;
  for (int32_t dim = 0; dim < static_cast<int32_t>(shape.size()); ++dim) {
    Segments segments = {{shape[dim], 1}};
    for (const auto& [axis, axisSharding] : sharding.axes())
      if (axisSharding.splits(dim)) segments = axisSharding.segments;
    std::vector<Range>& ranges = shard.dims.emplace_back();
    Extent base = 0;
    for (const Segment& segment : segments) {
      Range units = {0, segment.count};
      for (const MeshAxis& axis : mesh.axes()) {
        if (!sharding[axis].splits(dim)) continue;
        const Range part = partOf(units, axis.coordinate(), axis.size);
        units = segment.mirrored && axis.context ? mirrorWithin(units, part) : part;
      }
      ranges.push_back({base + units.start * segment.unit, units.count * segment.unit});
      base = base + segment.count * segment.unit;
    }
  }
  for (const MeshAxis& axis : mesh.axes())
    if (sharding[axis].isFlat())
      shard.flat = partOf(shard.flat.value_or(Range{0, product(shard.shape())}), axis.coordinate(), axis.size);
  return shard;
}

llvm::hash_code hash_value(const Shape& shape) { return llvm::hash_combine_range(shape); }

llvm::hash_code hash_value(const Segment& segment) {
  return llvm::hash_combine(segment.count, segment.unit, segment.mirrored);
}

llvm::hash_code hash_value(const AxisSharding& axisSharding) {
  return llvm::hash_combine(axisSharding.kind, axisSharding.dim, llvm::hash_combine_range(axisSharding.segments));
}

llvm::hash_code hash_value(const Sharding& sharding) { return llvm::hash_combine_range(sharding.axes()); }

llvm::hash_code hash_value(const Range& range) { return llvm::hash_combine(range.start, range.count); }

llvm::hash_code hash_value(const Shard& shard) {
  llvm::hash_code hash = shard.flat ? hash_value(*shard.flat) : llvm::hash_code(0);
  for (const std::vector<Range>& ranges : shard.dims) hash = llvm::hash_combine(hash, llvm::hash_combine_range(ranges));
  return hash;
}

std::string describe(const Sharding& sharding) {
  std::vector<std::string> words;
  for (const auto& [axis, axisSharding] : sharding.axes()) {
    words.push_back(axis + ": " + kindName(axisSharding.kind) +
                    (axisSharding.isSplit() ? " " + std::to_string(axisSharding.dim) : ""));
  }
  return words.empty() ? "replicated" : llvm::join(words, ", ");
}

const char* kindName(AxisSharding::Kind kind) {
  constexpr const char* kNames[] = {"replicated", "split", "sum", "max", "flat"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace plait::ir
