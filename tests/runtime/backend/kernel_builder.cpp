#include "tests/runtime/backend/kernel_builder.h"

#include <bit>

namespace plait::testing {

using plan::DType;
using plan::Opcode;
using plan::ValueKind;

KernelBuilder::KernelBuilder(Rig& rig, const std::string& name, std::vector<Shape> shapes, Form form, Layout layout)
    : rig_(rig), shapes_(std::move(shapes)), form_(form), layout_(layout) {
  rig.begin(name + " " + describe(shapes_[0]) + " " + describe(form) + " " + describe(layout) + " (program " +
            std::to_string(rig.plan.programs.size()) + ")");
  program_.rank = static_cast<int32_t>(shapes_[0].size());
  for (const Shape& shape : shapes_) kernel_.parts.push_back({.shape = rig.extents(shape, form)});
}

int32_t KernelBuilder::newOperand(const std::string& role, DType dtype, const Fill& fill, uint32_t axes) {
  auto operand = static_cast<int32_t>(program_.operands.size());
  axes &= rowAxes() | columnAxis();
  program_.operands.push_back({dtype, axes});
  std::string name = role + " (operand " + std::to_string(operand) + ")";
  for (size_t part = 0; part < shapes_.size(); ++part) {
    bool shared = part > 0 && axes == 0;
    kernel_.parts[part].operands.push_back(shared ? kernel_.parts[0].operands[operand]
                                                  : rig_.view(name, dtype, shapes_[part], layout_, form_, fill, axes));
  }
  return operand;
}

int32_t KernelBuilder::operandOf(const plan::View& view) {
  uint32_t axes = 0;
  for (size_t axis = 0; axis < view.strides.size(); ++axis)
    axes |= view.strides[axis] == plan::Extent::Zero ? 0 : 1 << axis;
  program_.operands.push_back({view.address.dtype, axes});
  kernel_.parts[0].operands.push_back(view);
  return static_cast<int32_t>(program_.operands.size() - 1);
}

int32_t KernelBuilder::append(plan::Node node) {
  program_.nodes.push_back(node);
  return static_cast<int32_t>(program_.nodes.size() - 1);
}

int32_t KernelBuilder::load(DType dtype, const Fill& fill, uint32_t axes) {
  return append(
      {.opcode = Opcode::Load, .kind = plan::kindOf(dtype), .immediate = newOperand("input", dtype, fill, axes)});
}

int32_t KernelBuilder::load(const plan::View& view) {
  return append({.opcode = Opcode::Load, .kind = plan::kindOf(view.address.dtype), .immediate = operandOf(view)});
}

int32_t KernelBuilder::loadAt(const plan::View& view, int32_t shift, int32_t wanted) {
  return append({Opcode::LoadAt, plan::kindOf(view.address.dtype), shift, wanted, -1, operandOf(view)});
}

int32_t KernelBuilder::real(float value) { return append({.immediate = std::bit_cast<uint32_t>(value)}); }

int32_t KernelBuilder::integer(int64_t value) { return append({.kind = ValueKind::Int, .immediate = value}); }

int32_t KernelBuilder::parameter(plan::Extent value) {
  std::vector<plan::Extent>& parameters = kernel_.parts[0].parameters;
  parameters.push_back(value);
  return append({.opcode = Opcode::Parameter, .kind = ValueKind::Int, .immediate = std::ssize(parameters) - 1});
}

int32_t KernelBuilder::index(int64_t axis) {
  return append({.opcode = Opcode::Index, .kind = ValueKind::Int, .immediate = axis});
}

int32_t KernelBuilder::operator()(Opcode opcode, int32_t a, int32_t b, int32_t c) {
  ValueKind kind = kindOf(opcode == Opcode::Select ? b : a);
  if (opcode == Opcode::Less || opcode == Opcode::Equal || opcode == Opcode::ToInt) kind = ValueKind::Int;
  if (opcode == Opcode::ToFloat || opcode == Opcode::Random) kind = ValueKind::Float;
  return append({opcode, kind, a, b, c});
}

void KernelBuilder::store(int32_t node, Mode mode, DType dtype, bool accumulate) {
  constexpr const char* kModes[] = {"Element", "Row", "ColumnSum", "TotalSum", "RowTotal"};
  uint32_t axes = mode == Mode::Element     ? kAllAxes
                  : mode == Mode::Row       ? rowAxes()
                  : mode == Mode::ColumnSum ? columnAxis()
                                            : 0;
  std::string role = std::string(kModes[static_cast<int>(mode)]) + " store of node " + std::to_string(node) +
                     ", opcode " + std::to_string(static_cast<int>(program_.nodes[node].opcode));
  program_.stores.push_back(
      {mode, node, newOperand(role, kindOf(node) == ValueKind::Int && isFloat(dtype) ? DType::I64 : dtype, {}, axes),
       accumulate});
}

void KernelBuilder::store(int32_t node, const plan::View& view) {
  program_.stores.push_back({Mode::Element, node, operandOf(view)});
}

void KernelBuilder::overwrite(int32_t loaded, int32_t node) {
  int64_t operand = program_.nodes[loaded].immediate;
  program_.stores.push_back({Mode::Element, node, static_cast<int32_t>(program_.operands.size())});
  program_.operands.push_back(program_.operands[operand]);
  for (plan::KernelPart& part : kernel_.parts) part.operands.push_back(part.operands[operand]);
}

void KernelBuilder::limitRows(int64_t rows) {
  program_.rowLimit = static_cast<int32_t>(program_.nodes[load(plan::DType::I64, integers(rows, rows), 0)].immediate);
  parameter(plan::Extent::Zero);
}

int32_t KernelBuilder::add(plan::Stream stream, std::vector<int32_t> after) {
  kernel_.program = static_cast<int32_t>(rig_.plan.programs.size());
  rig_.plan.programs.push_back(program_);
  return rig_.add(kernel_, stream, std::move(after));
}

}  // namespace plait::testing
