#include "codegen/emit/tables.h"

#include <algorithm>
#include <numeric>

#include "codegen/to_plan.h"
#include "plait/error.h"

namespace plait::codegen {
namespace {

using Kind = plan::ExtentNode::Kind;

/// Bounds saturate here, so that two can be added.
constexpr int64_t kHuge = int64_t{1} << 61;

int64_t times(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? kHuge : -kHuge;
  return std::clamp(product, -kHuge, kHuge);
}

struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

Interval quotientOf(Interval a, Interval b) {
  if (b.low < 0 || a.low < 0) {
    const int64_t reach = std::max(std::abs(a.low), std::abs(a.high));
    return {-reach, b.low > 0 ? std::max<int64_t>(a.high, 0) / b.low : reach};
  }
  return {b.low == 0 ? 0 : a.low / b.high, a.high / std::max<int64_t>(b.low, 1)};
}

Interval boundsOf(Kind kind, Interval a, Interval b) {
  switch (kind) {
    case Kind::Add: return {std::max(a.low + b.low, -kHuge), std::min(a.high + b.high, kHuge)};
    case Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Kind::Div: return quotientOf(a, b);
    default:
      const auto [low, high] =
          std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
      return {low, high};
  }
}

int64_t multipleOf(Kind kind, int64_t a, int64_t b) {
  if (kind == Kind::Div) return 1;
  if (kind != Kind::Mul) return std::gcd(a, b);
  return times(a, b) < kHuge ? a * b : a;
}

}  // namespace

std::vector<plan::Axis> Tables::axes(mlir::ArrayAttr names) const { return toPlan(names, plan_.groups.front()); }

plan::Extent Tables::coordinate(plan::Axis axis) {
  // The table's bounds must hold in every group.
  int64_t members = axis == plan::kMicrobatchAxis ? plan_.microbatches : 1;
  for (const plan::Group& group : plan_.groups)
    if (axis != plan::kMicrobatchAxis) members = std::max<int64_t>(members, group.axes[axis].size);
  return insert({.kind = Kind::Coordinate, .value = axis, .upperBound = members - 1}, 0);
}

int64_t Tables::lowerBound(plan::Extent extent) const {
  const std::optional<int64_t> constant = plan_.extents.asConstant(extent);
  return constant ? *constant : lowerBounds_.at(extent);
}

plan::Extent Tables::insert(const plan::ExtentNode& node, int64_t lowerBound) {
  const plan::Extent extent = plan_.extents.insert(node);
  lowerBounds_[extent] = lowerBound;
  return extent;
}

plan::Extent Tables::combine(Kind kind, plan::Extent lhs, plan::Extent rhs) {
  const plan::Extent neutral = kind == Kind::Add ? plan::Extent::Zero : plan::Extent::One;
  if ((kind == Kind::Add || kind == Kind::Mul) && lhs == neutral) return rhs;
  const plan::ExtentNode a = plan_.extents[lhs];
  const plan::ExtentNode b = plan_.extents[rhs];
  const Interval bounds = boundsOf(kind, {lowerBound(lhs), a.upperBound}, {lowerBound(rhs), b.upperBound});
  return insert({kind, 0, lhs, rhs, bounds.high, multipleOf(kind, a.multipleOf, b.multipleOf)}, bounds.low);
}

plan::Extent Tables::atom(const ir::Atom& atom) {
  if (atom.kind == ir::Atom::Kind::Coordinate) return coordinate(axisNamed(atom.name, plan_.groups.front()));
  if (atom.kind == ir::Atom::Kind::Size) {
    const auto size = std::ranges::find(plan_.sizes, atom.name, &plan::Size::name);
    if (size == plan_.sizes.end()) throw InternalError("the size " + atom.spelling + " is not declared");
    return insert({.kind = Kind::Size, .value = size - plan_.sizes.begin(), .upperBound = size->bound}, 1);
  }
  const plan::Extent lhs = extent(atom.lhs);
  if (atom.kind == ir::Atom::Kind::Routed) return lhs;
  const plan::Extent rhs = extent(atom.rhs);
  return combine(atom.kind == ir::Atom::Kind::Div   ? Kind::Div
                 : atom.kind == ir::Atom::Kind::Min ? Kind::Min
                                                    : Kind::Max,
                 lhs, rhs);
}

plan::Extent Tables::extent(const ir::Extent& extent) {
  if (const auto known = extents_.find(extent); known != extents_.end()) return known->second;
  plan::Extent sum = plan_.extents.constant(extent.constantTerm());
  for (const ir::Extent::Term& term : extent.terms()) {
    plan::Extent product = plan_.extents.constant(term.coefficient);
    for (const auto& factor : term.atoms) product = combine(Kind::Mul, product, atom(*factor));
    sum = combine(Kind::Add, sum, product);
  }
  return extents_[extent] = sum;
}

std::vector<plan::Extent> Tables::extents(llvm::ArrayRef<ir::Extent> extents) {
  std::vector<plan::Extent> result;
  for (const ir::Extent& each : extents) result.push_back(extent(each));
  return result;
}

void Tables::addSlot(SlotOp op) {
  const auto group = static_cast<int32_t>(op.getGroup());
  const int32_t index = slots_[op] =
      op.getKind() == BufferKind::State ? group : static_cast<int32_t>(plan_.slots.size());
  plan_.slots.resize(std::max<size_t>(plan_.slots.size(), index + 1));
  plan_.slots[index] = {group, op.getBytesAttr().getInt(), op.getPerMicrobatch()};
}

plan::Address Tables::address(BufferUse use) {
  return {slot(use.buffer.getSlot()), use.buffer.getOffsetAttr().getInt(), extent(use.view.getOffset()),
          use.view.getDtype()};
}

plan::Shard Tables::shard(const plan::Address& address, ir::ShardAttr attribute) {
  const ir::Shard shard = attribute.getValue();
  plan::Shard result{address};
  for (const std::vector<ir::Range>& ranges : shard.dims) {
    std::vector<plan::Range>& axis = result.axes.emplace_back();
    for (const ir::Range& each : ranges) axis.push_back(range(each));
  }
  if (shard.flat) result.flat = range(*shard.flat);
  return result;
}

int32_t Tables::program(ProgramAttr program) {
  const auto [found, added] = programs_.try_emplace(program, static_cast<int32_t>(plan_.programs.size()));
  if (added) plan_.programs.push_back(program.getValue());
  return found->second;
}

}  // namespace plait::codegen
