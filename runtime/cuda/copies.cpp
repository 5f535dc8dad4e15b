#include "runtime/cuda/copies.h"

#include <algorithm>

#include "runtime/plan/schema.h"

namespace plait::cuda {
namespace {

bool dependsOn(const plan::ExtentTable& extents, plan::Extent extent, plan::Axis axis) {
  using enum plan::ExtentNode::Kind;
  const plan::ExtentNode& node = extents[extent];
  if (node.kind == Constant || node.kind == Size) return false;
  if (node.kind == Coordinate) return node.value == axis;
  return dependsOn(extents, node.lhs, axis) || dependsOn(extents, node.rhs, axis);
}

bool mayBeRepeated(const plan::Plan& plan, const plan::Call& call, plan::Axis axis) {
  const std::string_view category = plan::schemaOf(call.op).category;
  // A grouped matmul's kernel is never chosen by timing.
  if ((category != "matmul" && category != "convolution") || call.find("offsets") != nullptr) return false;
  return std::ranges::none_of(call.operands, [&](const plan::Operand& operand) {
    return std::ranges::any_of(operand.shape, [&](plan::Extent size) { return dependsOn(plan.extents, size, axis); });
  });
}

}  // namespace

bool mayComputeCopies(const plan::Plan& plan, const plan::Entry& entry) {
  for (const plan::Fragment& fragment : entry.fragments) {
    const plan::Group& group = plan.groups[fragment.group];
    if (group.shards() > 1) return true;
    for (const plan::Axis axis : group.axesOf(plan::AxisRole::Data)) {
      const auto repeats = [&](const plan::Instruction& instruction) {
        const auto* call = std::get_if<plan::Call>(&instruction.operation);
        return call != nullptr && mayBeRepeated(plan, *call, axis);
      };
      if (group.axes[axis].size > 1 && std::ranges::any_of(fragment.instructions, repeats)) return true;
    }
  }
  return false;
}

}  // namespace plait::cuda
