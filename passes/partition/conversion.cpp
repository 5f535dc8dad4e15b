#include "passes/partition/conversion.h"

#include <numeric>

namespace plait::passes {

using namespace ir;
using mlir::Value;
using Kind = AxisSharding::Kind;

namespace {

/// A tensor on its way from one sharding to another, within one group. Each step changes one axis.
class Conversion {
 public:
  Conversion(Builder& b, PlacementAttr placement, const Mesh& mesh, Cargo cargo, Value local, TensorType whole)
      : b_(b),
        placement_(placement),
        mesh_(mesh),
        cargo_(cargo),
        value_(local),
        shape_(whole.getShape()),
        sharding_(whole.getSharding()) {}

  Value to(const Sharding& target) {
    if (holdsTheSame(target)) return value_;
    const Axes changing = changingAxes(target);
    // Outwards to whole tensors. Micro-batches are summed first, so that peers talk once a step.
    for (const MeshAxis* axis : llvm::reverse(changing))
      if (sharding_[*axis].isFlat()) gatherFlat(*axis);
    if (sharding_[kMicrobatchAxis].isPartial() && llvm::is_contained(changing, &mesh_.microbatches()))
      reduceMicrobatches();
    for (const MeshAxis* axis : llvm::reverse(changing)) {
      if (canExchange(*axis, changing, target)) {
        exchange(*axis, target[*axis]);
      } else if (sharding_[*axis].isSplit()) {
        gather(*axis);
      } else if (needsAllReduce(*axis, target)) {
        allReduce(*axis, changing, target);
      }
    }
    // And inwards again.
    for (const MeshAxis* axis : changing) {
      if (sharding_[*axis] == target[*axis]) continue;
      if (target[*axis].isSplit()) cut(*axis, target[*axis]);
      if (target[*axis].isPartial()) keepOnFirst(*axis);
    }
    for (const MeshAxis* axis : changing)
      if (target[*axis].isFlat()) cutFlat(*axis);
    return value_;
  }

 private:
  using Axes = llvm::SmallVector<const MeshAxis*>;

  bool holdsTheSame(const Sharding& target) const {
    return llvm::all_of(mesh_.axes(),
                        [&](const MeshAxis& axis) { return sharding_[axis].kind == target[axis].kind; }) &&
           shardOf(shape_, sharding_, mesh_) == shardOf(shape_, target, mesh_);
  }

  /// In the mesh's order. An axis also changes if the part that it cuts does.
  Axes changingAxes(const Sharding& target) const {
    const bool elementsChange = llvm::any_of(mesh_.axes(), [&](const MeshAxis& axis) {
      const auto cuts = [](const AxisSharding& side) { return side.isSplit() || side.isFlat(); };
      return sharding_[axis] != target[axis] && (cuts(sharding_[axis]) || cuts(target[axis]));
    });
    Axes changing;
    for (const MeshAxis& axis : mesh_.axes()) {
      const AxisSharding& own = sharding_[axis];
      const auto recuts = [&](const MeshAxis* outer) { return own.isSplit() && touches(*outer, own.dim, target); };
      if (own != target[axis] || (own.isFlat() && elementsChange) || llvm::any_of(changing, recuts))
        changing.push_back(&axis);
    }
    return changing;
  }

  /// Whether `axis` splits `dim` now or in `target`.
  bool touches(const MeshAxis& axis, int32_t dim, const Sharding& target) const {
    return sharding_[axis].splits(dim) || target[axis].splits(dim);
  }

  /// Whether one all-to-all moves the axis's split to another dimension, which outer axes must then leave as it is.
  bool canExchange(const MeshAxis& axis, const Axes& changing, const Sharding& target) const {
    const AxisSharding& to = target[axis];
    if (axis.role == AxisRole::Microbatch || !sharding_[axis].isSplit() || !to.isSplit() ||
        sharding_[axis].dim == to.dim)
      return false;
    return llvm::none_of(changing, [&](const MeshAxis* other) {
      return other < &axis ? touches(*other, to.dim, target) : other > &axis && !sharding_[*other].isReplicated();
    });
  }

  bool needsAllReduce(const MeshAxis& axis, const Sharding& target) const {
    return sharding_[axis].isPartial() && !canScatter(sharding_[axis], target[axis]);
  }

  bool canScatter(const AxisSharding& from, const AxisSharding& to) const {
    // Each segment takes a collective of its own, which is worth it for the halves or chunks of a sequence.
    const bool fewSegments = to.segments.size() == 1 || (to.dim == 1 && shape_.size() >= 3) ||
                             llvm::any_of(to.segments, std::mem_fn(&Segment::mirrored));
    return from.kind == Kind::Sum && (to.kind == Kind::Flat || (to.isSplit() && fewSegments));
  }

  /// Records a step, and returns the type that the value has after it.
  TensorType step(const MeshAxis& axis, const AxisSharding& axisSharding) {
    const bool repeatedBefore = !sharding_[kMicrobatchAxis].isReplicated();
    sharding_.set(axis, axisSharding);
    b_.placement = placement_.withRepeated(placement_.getRepeated() || repeatedBefore ||
                                           !sharding_[kMicrobatchAxis].isReplicated());
    return typeOf(value_).withShape(shardOf(shape_, sharding_, mesh_).shape());
  }

  /// For each segment of the dimension that `axis` splits: this member's range, and the range that all members share.
  std::vector<std::pair<Range, Range>> rangesOn(const MeshAxis& axis) const {
    const int32_t dim = sharding_[axis].dim;
    const Shard own = shardOf(shape_, sharding_, mesh_);
    const Shard shared = shardOf(shape_, sharding_, mesh_.resized(axis, 1));
    std::vector<std::pair<Range, Range>> ranges;
    for (auto [part, all] : llvm::zip(own.dims[dim], shared.dims[dim])) ranges.emplace_back(part, all);
    return ranges;
  }

  /// The segments of the dimension that `axis` splits, as the axes before it have left them.
  Segments segmentsOn(const MeshAxis& axis) const {
    Segments segments = sharding_[axis].segments;
    for (const MeshAxis& outer : mesh_.axes().take_until([&](const MeshAxis& other) { return other == axis; })) {
      if (!sharding_[outer].splits(sharding_[axis].dim)) continue;
      for (Segment& segment : segments) segment.count = ownPart(segment.count, outer);
    }
    return segments;
  }

  static Extent ownPart(const Extent& count, const MeshAxis& axis) {
    return partOf({0, count}, axis.coordinate(), axis.size).count;
  }

  /// Collectives have the members' parts in the order of their ranks, and a mirrored segment has them in reverse.
  enum class Order : uint8_t { OfRanks, OfTensor };

  /// Brings the parts of `segment`, which is all of dimension `dim`, from the one order into the other.
  Value reorder(Value value, int32_t dim, const Segment& segment, const MeshAxis& axis, Order wanted) {
    if (!segment.mirrored || !axis.context) return value;
    Shape sizes;
    Extent rest = shapeOf(value)[dim];
    for (int64_t member = 0; member + 1 < axis.size; ++member) {
      sizes.push_back(partOf({0, segment.count}, member, axis.size).count * segment.unit);
      rest = rest - sizes.back();
    }
    sizes.push_back(rest);
    if (wanted == Order::OfRanks) std::ranges::reverse(sizes);
    llvm::SmallVector<Value> parts = b_.split(value, dim, sizes);
    std::ranges::reverse(parts);
    return b_.concat(parts, dim);
  }

  Value collective(CollectiveKind kind, llvm::ArrayRef<llvm::StringRef> axes, Value input, TensorType type,
                   Reduction reduction = Reduction::Sum) {
    return b_.make<CollectiveOp>(mlir::TypeRange(type), kind, b_.getStrArrayAttr(axes), input, reduction, cargo_)
        .getResult(0);
  }

  /// A collective that changes dimension `dim` to `size`. Members' parts must follow one another in memory.
  Value along(CollectiveKind kind, llvm::StringRef axis, Value input, int32_t dim, const Extent& size) {
    llvm::SmallVector<int32_t> swap(typeOf(input).rank());
    std::iota(swap.begin(), swap.end(), 0);
    if (product(shapeOf(input).take_front(dim)) != 1) std::swap(swap[0], swap[dim]);
    const Value turned = b_.transpose(input, swap);
    Shape shape = shapeOf(turned);
    shape[swap[dim]] = size;
    return b_.transpose(collective(kind, axis, turned, typeOf(turned).withShape(shape)), swap);
  }

  void exchange(const MeshAxis& axis, const AxisSharding& to) {
    const int32_t rowDim = sharding_[axis].dim;
    const Segments rowSegments = segmentsOn(axis);
    step(axis, to);
    const Segments columnSegments = segmentsOn(axis);
    const auto ownRows = [&](const Segment& rows) { return ownPart(rows.count, axis) * rows.unit; };
    const auto allColumns = [](const Segment& columns) { return columns.count * columns.unit; };
    auto bands = b_.split(value_, rowDim, llvm::map_to_vector(rowSegments, ownRows));
    for (auto [band, rows] : llvm::zip(bands, rowSegments)) {
      auto tiles = b_.split(band, to.dim, llvm::map_to_vector(columnSegments, allColumns));
      for (auto [tile, columns] : llvm::zip(tiles, columnSegments))
        tile = exchangeTile(axis, reorder(tile, to.dim, columns, axis, Order::OfRanks), rowDim, rows, to.dim, columns);
      band = reorder(b_.concat(tiles, to.dim), rowDim, rows, axis, Order::OfTensor);
    }
    value_ = b_.concat(bands, rowDim);
  }

  /// From this member's `rows` of all `columns` to its columns of all rows.
  Value exchangeTile(const MeshAxis& axis, Value tile, int32_t rowDim, const Segment& rows, int32_t columnDim,
                     const Segment& columns) {
    llvm::SmallVector<int32_t> order = {rowDim, columnDim};
    for (int32_t dim = 0; dim < typeOf(tile).rank(); ++dim)
      if (dim != rowDim && dim != columnDim) order.push_back(dim);
    const Value turned = b_.transpose(tile, order);
    Shape shape = shapeOf(turned);
    const Extent column = columns.unit * product(llvm::ArrayRef(shape).drop_front(2));
    const Extent unit = rows.unit * column;
    const Value sent = b_.reshape(blocksByReceiver(b_.reshape(turned, {shape[0], columns.count, column}), axis.size),
                                  {ownPart(rows.count, axis), columns.count, unit});
    const Value received = collective(CollectiveKind::AllToAll, {axis}, sent,
                                      typeOf(sent).withShape({rows.count, ownPart(columns.count, axis), unit}));
    shape[0] = rows.count * rows.unit;
    shape[1] = ownPart(columns.count, axis) * columns.unit;
    llvm::SmallVector<int32_t> back(order.size());
    for (auto [index, dim] : llvm::enumerate(order)) back[dim] = static_cast<int32_t>(index);
    return b_.transpose(b_.reshape(received, shape), back);
  }

  /// The elements of [rows, columns, any], with each member's columns in one block.
  Value blocksByReceiver(Value tile, int64_t members) {
    const llvm::ArrayRef<Extent> shape = shapeOf(tile);
    if (const std::optional<Extent> each = shape[1].exactDiv(members))
      return b_.transpose(b_.reshape(tile, {shape[0], members, *each * shape[2]}), {1, 0, 2});
    llvm::SmallVector<Value> blocks;
    for (int64_t member = 0; member < members; ++member) {
      const Range part = partOf({0, shape[1]}, member, members);
      const Value block = b_.slice(tile, 1, part.start, part.count);
      blocks.push_back(b_.reshape(block, typeOf(block).elements()));
    }
    return b_.concat(blocks, 0);
  }

  void gather(const MeshAxis& axis) {
    const int32_t dim = sharding_[axis].dim;
    const auto ranges = rangesOn(axis);
    const Segments segments = segmentsOn(axis);
    step(axis, {});
    auto pieces =
        b_.split(value_, dim, llvm::map_to_vector(ranges, [](const auto& range) { return range.first.count; }));
    for (auto [piece, range, segment] : llvm::zip(pieces, ranges, segments)) {
      const auto& [own, all] = range;
      Shape shape = shapeOf(piece);
      shape[dim] = all.count;
      piece = axis.role == AxisRole::Microbatch
                  ? b_.make<CollectOp>(typeOf(piece).withShape(shape), piece, dim, own.start - all.start)
                  : along(CollectiveKind::AllGather, axis, piece, dim, all.count);
      piece = reorder(piece, dim, segment, axis, Order::OfTensor);
    }
    if (axis.role == AxisRole::Microbatch) b_.placement = placement_;
    value_ = b_.concat(pieces, dim);
  }

  void cut(const MeshAxis& axis, const AxisSharding& axisSharding) {
    const bool partial = sharding_[axis].isPartial();
    step(axis, axisSharding);
    llvm::SmallVector<Value> pieces;
    Extent before = 0;
    const int32_t dim = axisSharding.dim;
    const Segments segments = segmentsOn(axis);
    const auto ranges = rangesOn(axis);
    for (auto [range, segment] : llvm::zip(ranges, segments)) {
      const auto& [own, all] = range;
      if (partial) {
        const Value terms = reorder(b_.slice(value_, dim, before, all.count), dim, segment, axis, Order::OfRanks);
        pieces.push_back(along(CollectiveKind::ReduceScatter, axis, terms, dim, own.count));
      } else {
        pieces.push_back(b_.slice(value_, dim, before + own.start - all.start, own.count));
      }
      before = before + all.count;
    }
    value_ = b_.concat(pieces, dim);
  }

  /// One collective serves all axes of the same role that need it.
  void allReduce(const MeshAxis& axis, const Axes& changing, const Sharding& target) {
    const Kind kind = sharding_[axis].kind;
    llvm::SmallVector<llvm::StringRef> names;
    for (const MeshAxis* other : changing) {
      if (other->role != axis.role || sharding_[*other].kind != kind || !needsAllReduce(*other, target)) continue;
      names.push_back(*other);
      step(*other, {});
    }
    value_ = collective(CollectiveKind::AllReduce, names, value_, typeOf(value_),
                        kind == Kind::Max ? Reduction::Max : Reduction::Sum);
  }

  void reduceMicrobatches() {
    const MeshAxis& microbatches = mesh_.microbatches();
    const bool sum = sharding_[microbatches].kind == Kind::Sum;
    const TensorType type = step(microbatches, {});
    if (sum) {
      value_ = b_.make<AccumulateOp>(type, value_);
      return;
    }
    Shape stack = type.getShape();
    stack.insert(stack.begin(), 1);
    const Value layer = b_.reshape(value_, stack);
    stack[0] = microbatches.size;
    const Value all = b_.make<CollectOp>(type.withShape(stack), layer, 0, microbatches.coordinate());
    b_.placement = placement_;
    value_ = b_.reshape(b_.reduce(Reduction::Max, all, 0), type.getShape());
  }

  /// A whole value as a sum: the first member's term is all of it.
  void keepOnFirst(const MeshAxis& axis) {
    const TensorType type = step(axis, {Kind::Sum});
    value_ = b_.select(b_.equal(b_.integer(axis.coordinate()), 0), value_, 0);
    value_.setType(type);
  }

  void gatherFlat(const MeshAxis& axis) {
    value_ = collective(CollectiveKind::AllGather, {axis}, value_, step(axis, {}));
  }

  void cutFlat(const MeshAxis& axis) {
    const bool partial = sharding_[axis].isPartial();
    const TensorType type = step(axis, {Kind::Flat});
    const Extent elements = typeOf(value_).elements();
    value_ = partial ? collective(CollectiveKind::ReduceScatter, {axis}, value_, type)
                     : b_.slice(b_.reshape(value_, elements), 0,
                                partOf({0, elements}, axis.coordinate(), axis.size).start, type.dim(0));
  }

  Builder& b_;
  PlacementAttr placement_;
  const Mesh& mesh_;
  Cargo cargo_;
  Value value_;
  llvm::ArrayRef<Extent> shape_;
  Sharding sharding_;
};

}  // namespace

Value convertSharding(Builder& b, PlacementAttr placement, const Mesh& mesh, Cargo cargo, Value local, TensorType from,
                      const Sharding& target) {
  return Conversion(b, placement, mesh, cargo, local, from).to(target);
}

}  // namespace plait::passes
