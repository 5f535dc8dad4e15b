// Checks of shapes and indices: at compile time where possible, else before or during each call.
#include <fmt/core.h>

#include "ir/frontend/json/limits.h"
#include "ir/frontend/layers/context.h"
#include "support/text.h"

namespace plait::layers {

bool withinElementLimit(llvm::ArrayRef<Extent> shape) {
  int64_t room = frontend::kMaxModelElements;
  for (const Extent& extent : shape) room /= std::max<int64_t>(1, extent.upperBound());
  return room > 0;
}

void Context::checkLimits(llvm::ArrayRef<Extent> shape) const {
  if (shape.size() > frontend::kMaxModelRank) {
    fail(fmt::format("shape {} has more than the limit of {} axes", ir::formatShape(shape), frontend::kMaxModelRank));
  }
  if (!withinElementLimit(shape)) {
    fail(fmt::format("shape {} has more than the limit of {} elements", ir::formatShape(shape),
                     frontend::kMaxModelElements));
  }
}

void Context::require(const Extent& first, const Extent& second, std::string_view text) const {
  b.require(first, second, fmt::format("{}: {}", title(), text));
}

bool Context::agree(const Extent& first, const Extent& second) const {
  if (first == second) return true;
  if (first.atBounds() != second.atBounds()) return false;
  require(first, second, fmt::format("{} must equal {}", first.str(), second.str()));
  return true;
}

void Context::requireAtLeast(int32_t axis, int64_t least) const {
  const Extent size = shapeOf(operand())[axis];
  if (size.atBounds() < least)
    fail(fmt::format("axis {} of {} is too short, expected at least {} elements", axis, shapeText(operand()), least),
         {0});
  require(min(size, least), least, fmt::format("{} must be at least {}", size.str(), least));
}

std::vector<Value> Context::broadcastOperands() const {
  // From the last axis: each one's extent, and the operand that gave it.
  std::vector<std::pair<Extent, size_t>> joint;
  for (auto [index, x] : llvm::enumerate(operands_)) {
    for (auto [back, own] : llvm::enumerate(llvm::reverse(shapeOf(x)))) {
      if (back == joint.size()) joint.emplace_back(1, index);
      const auto [known, source] = joint[back];
      if (own == 1) continue;
      if (known != 1 && !agree(known, own))
        fail(fmt::format("shapes {} and {} do not broadcast", shapeText(operand(source)), shapeText(x)),
             {source, index});
      if (known.asConstant()) joint[back] = {own, index};
    }
  }
  checkLimits(llvm::to_vector(llvm::make_first_range(llvm::reverse(joint))));
  std::vector<Value> aligned;
  for (const Value x : operands_) {
    Shape shape = shapeOf(x);
    for (auto [own, shared] : llvm::zip(llvm::reverse(shape), joint))
      if (own != 1) own = shared.first;
    aligned.push_back(b.reshape(x, shape));
  }
  return aligned;
}

std::vector<Value> Context::alignedOperands(bool asFloats) const {
  std::vector<Value> aligned = broadcastOperands();
  asFloats |= llvm::any_of(aligned, [](Value x) { return typeOf(x).isFloat(); });
  for (Value& x : aligned) x = asFloats ? asFloat(x) : x;
  return aligned;
}

Value Context::conform(Value x, llvm::ArrayRef<Extent> shape) const {
  if (shapeOf(x) == shape) return x;
  const bool agrees =
      std::ranges::equal(shapeOf(x), shape, [&](const Extent& p, const Extent& q) { return agree(p, q); });
  return agrees ? b.reshape(x, shape) : Value();
}

void Context::guardIndices(Value ids, const Extent& limit, std::optional<int64_t> ignored) const {
  mlir::Operation* source = ids.getDefiningOp();
  while (llvm::isa<ir::ReshapeOp, ir::TransposeOp>(source)) source = source->getOperand(0).getDefiningOp();
  auto input = llvm::dyn_cast<ir::InputOp>(source);
  if (input && limit.asConstant()) {
    b.make<ir::LimitOp>(input.getNameAttr(), b.getI64IntegerAttr(*limit.asConstant()),
                        ignored ? b.getI64IntegerAttr(*ignored) : mlir::IntegerAttr());
    if (!model.checksIndicesOnDevices) return;
  }
  if (llvm::isa<ir::IndexOp>(source)) {
    const Extent count = typeOf(ids).elements();
    if (count.lowerBound() > limit.upperBound())
      fail(fmt::format("found {} positions, expected at most {}", count.str(), limit.str()), {0});
    return require(min(count, limit), count, fmt::format("{} must be at most {}", count.str(), limit.str()));
  }
  Value outside = b.add(b.less(ids, 0), b.less(b.integer(limit - 1), ids));
  if (ignored) outside = b.select(b.equal(ids, b.integer(*ignored)), 0, outside);
  const std::string origin = input ? "in input " + quote(input.getName()) : "that the model computed";
  b.output(b.total(asFloat(outside)),
           fmt::format("{}: an index {} is outside 0 to {}", title(), origin, (limit - 1).str()),
           ir::OutputRole::Fault);
}

}  // namespace plait::layers
