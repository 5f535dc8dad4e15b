#include "passes/partition/cut.h"

#include "passes/op_kinds.h"

namespace plait::passes {

using namespace ir;
using mlir::Operation;

namespace {

bool isPiece(const Factor& factor, Port port) {
  return factor.joined == (port.result ? Factor::Joined::Results : Factor::Joined::Operands);
}

Shape pieceSizes(Operation* op, const Factor& factor) {
  const int32_t dim = factor.results[0]->dim;
  Shape sizes;
  for (mlir::Value piece :
       factor.joined == Factor::Joined::Results ? mlir::ValueRange(op->getResults()) : op->getOperands())
    sizes.push_back(shapeOf(piece)[dim]);
  return sizes;
}

/// Deals `segments` out to consecutive pieces, unless one would lie across a border.
std::optional<std::vector<Segments>> dealOut(const Segments& segments, const Shape& sizes) {
  std::vector<Segments> dealt;
  auto next = segments.begin();
  for (const Extent& size : sizes) {
    dealt.emplace_back();
    for (Extent covered = 0; covered != size; ++next) {
      if (next == segments.end()) return std::nullopt;
      covered = covered + next->count * next->unit;
      dealt.back().push_back(*next);
    }
  }
  return dealt;
}

/// Whole samples stay together, so that a flattened batch is cut where the batch itself is.
Segment plainSegment(const Extent& size) {
  for (const Extent::Term& term : size.terms()) {
    for (const auto& atom : term.atoms) {
      if (!atom->batch) continue;
      const Extent rows = Extent::size(atom->name, atom->high, true);
      if (std::optional<Extent> unit = size.exactDiv(rows)) return {rows, *unit};
    }
  }
  return {size, 1};
}

bool isCoarser(const Segments& a, const Segments& b) {
  return a.size() != b.size() ? a.size() > b.size() : a[0].unit.atBounds() > b[0].unit.atBounds();
}

class Demand {
 public:
  explicit Demand(int64_t members) : members_(members) {}

  Segments of(mlir::Value value, int32_t dim, int depth) {
    if (auto found = known_.find({value, dim}); found != known_.end()) return found->second;
    Segments best = {{shapeOf(value)[dim], 1}};
    for (mlir::OpOperand& use : value.getUses()) {
      Operation* op = use.getOwner();
      if (depth == 0 || llvm::isa<ContractOp>(op) || !isForward(op)) continue;
      const Port port{false, use.getOperandNumber()};
      for (const Factor& factor : usableFactors(op, members_)) {
        if (!useAt(factor, port) || useAt(factor, port)->dim != dim) continue;
        Segments wanted = through(op, factor, depth - 1).at(op, port).segments;
        if (isCoarser(wanted, best)) best = std::move(wanted);
        break;
      }
    }
    return known_[{value, dim}] = best;
  }

 private:
  /// The cut of `factor` that suits the users of the op's results.
  Cut through(Operation* op, const Factor& factor, int depth) {
    Cut best = factor.joined == Factor::Joined::Results ? Cut{&factor} : plainCut(op, factor);
    for (auto [index, use] : llvm::enumerate(factor.results)) {
      if (!use) continue;
      const Segments wanted = of(op->getResult(index), use->dim, depth);
      if (factor.joined == Factor::Joined::Results) {
        llvm::append_range(best.segments, wanted);
      } else if (Cut cut = cutGiving(op, factor, {true, static_cast<unsigned>(index)}, wanted);
                 isCoarser(cut.segments, best.segments)) {
        best = std::move(cut);
      }
    }
    return best;
  }

  int64_t members_;
  llvm::DenseMap<std::pair<mlir::Value, int32_t>, Segments> known_;
};

}  // namespace

const std::optional<Factor::Use>& useAt(const Factor& factor, Port port) {
  return (port.result ? factor.results : factor.operands)[port.index];
}

AxisSharding Cut::at(Operation* op, Port port) const {
  if (!factor) return {};
  const std::optional<Factor::Use>& use = useAt(*factor, port);
  if (!use) return port.result ? AxisSharding{factor->partial} : AxisSharding{};
  if (isPiece(*factor, port))
    return AxisSharding::split(use->dim, (*dealOut(segments, pieceSizes(op, *factor)))[port.index]);
  AxisSharding axisSharding = AxisSharding::split(use->dim, segments);
  for (Segment& segment : axisSharding.segments) segment.unit = segment.unit * use->scale;
  return axisSharding;
}

std::vector<Factor> usableFactors(Operation* op, int64_t members, bool context) {
  auto shardable = llvm::dyn_cast<Shardable>(op);
  if (!shardable) return {};
  const std::vector<Factor> all = shardable.factors();
  // Two factors of one dimension, as key-value heads and query heads are: the finer serves where the coarser would
  // leave members idle.
  auto hasFiner = [&](const Factor& factor) {
    return factor.results[0] && llvm::any_of(all, [&](const Factor& other) {
             return other.results[0] && other.results[0]->dim == factor.results[0]->dim &&
                    other.size.upperBound() > factor.size.upperBound();
           });
  };
  std::vector<Factor> usable;
  for (const Factor& factor : all) {
    if (factor.contextOnly && !context) continue;
    if (factor.size == 0 || factor.size == 1 || (factor.size.upperBound() < members && hasFiner(factor))) continue;
    if (factor.joined == Factor::Joined::None || !llvm::is_contained(pieceSizes(op, factor), Extent(0)))
      usable.push_back(factor);
  }
  return usable;
}

Cut plainCut(Operation* op, const Factor& factor) {
  Cut cut{&factor};
  for (const Extent& size : factor.joined == Factor::Joined::None ? Shape{factor.size} : pieceSizes(op, factor))
    cut.segments.push_back(plainSegment(size));
  return cut;
}

Cut cutGiving(Operation* op, const Factor& factor, Port port, const Segments& segments) {
  Cut plain = plainCut(op, factor);
  if (isPiece(factor, port)) {
    const auto own = plain.segments.erase(plain.segments.begin() + port.index);
    plain.segments.insert(own, segments.begin(), segments.end());
    return dealOut(plain.segments, pieceSizes(op, factor)) ? plain : plainCut(op, factor);
  }
  if (factor.contiguous && segments.size() > 1) return plain;
  if (factor.joined != Factor::Joined::None && !dealOut(segments, pieceSizes(op, factor))) return plain;
  Cut cut{&factor, segments};
  for (Segment& segment : cut.segments) {
    const std::optional<Extent> unit = segment.unit.exactDiv(useAt(factor, port)->scale);
    if (!unit) return plain;
    segment.unit = *unit;
  }
  return cut;
}

Segments demandedSegments(mlir::Value value, int32_t dim, int64_t members) {
  constexpr int kLookAhead = 16;
  return Demand(members).of(value, dim, kLookAhead);
}

double trafficBetween(const AxisSharding& from, const AxisSharding& to, const MeshAxis& axis) {
  const int64_t members = axis.size;
  if (from == to || from.isReplicated()) return 0;
  if (from.isPartial()) return to.isSplit() ? 1 : 2;
  // An all-to-all sends each member only its own part of what a gather would.
  if (to.isSplit() && to.dim != from.dim && axis.role != AxisRole::Microbatch)
    return 1.0 / static_cast<double>(members);
  // Segments that divide evenly give the same ranges whatever their units. That costs nothing but a tie.
  auto sameRanges = [&](const Segment& a, const Segment& b) {
    return a == b || (a.mirrored == b.mirrored && a.count * a.unit == b.count * b.unit && a.count.exactDiv(members) &&
                      b.count.exactDiv(members));
  };
  return to.splits(from.dim) && std::ranges::equal(from.segments, to.segments, sameRanges) ? 1e-12 : 1;
}

}  // namespace plait::passes
