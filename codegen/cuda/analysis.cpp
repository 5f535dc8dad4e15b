#include "codegen/cuda/analysis.h"

#include <algorithm>
#include <numeric>

namespace plait::codegen::cuda {
namespace {

using plan::Opcode;
using Mode = plan::Store::Mode;

OperandTraits movementOf(const OperandFacts& operand, const KernelFacts& facts) {
  OperandTraits traits{.movesOnColumns = !operand.strides.back().is(0),
                       .contiguous = operand.strides.back().is(1),
                       .alignment = operand.offsetMultiple,
                       .bulk = true};
  for (size_t axis = 0; axis < facts.shape.size(); ++axis) {
    const Fact& stride = operand.strides[axis];
    if (stride.is(0) && facts.shape[axis].bound > 1) traits.bulk = false;
    if (stride.is(0) || axis + 1 == facts.shape.size()) continue;
    traits.movesOnRows = true;
    traits.alignment = std::min(traits.alignment, stride.multiple);
  }
  return traits;
}

Level ownLevel(const plan::Node& node, const plan::Program& program, const Analysis& analysis) {
  if (node.opcode == Opcode::Index) return node.immediate + 1 == program.rank ? Level::Element : Level::Row;
  if (node.opcode != Opcode::Load && node.opcode != Opcode::LoadAt) return Level::Uniform;
  const OperandTraits& operand = analysis.operands[node.immediate];
  if (operand.movesOnColumns) return Level::Element;
  // Only a point that exists may ask for an element.
  return operand.movesOnRows || node.opcode == Opcode::LoadAt ? Level::Row : Level::Uniform;
}

/// Finds the integers that number elements: vectors of them need one `LoadAt` or `Random`, not one for each.
void traceInteger(int32_t index, const plan::Program& program, const KernelFacts& facts, Analysis& analysis) {
  const plan::Node& node = program.nodes[index];
  NodeTraits& traits = analysis.nodes[index];
  const auto counts = [&](int32_t operand) { return analysis.nodes[operand].counts; };
  const auto steady = [&](int32_t operand) { return analysis.nodes[operand].level != Level::Element; };
  const auto isOne = [&](int32_t operand) {
    const plan::Node& source = program.nodes[operand];
    return source.opcode == Opcode::Constant
               ? source.immediate == 1
               : source.opcode == Opcode::Parameter && facts.parameters[source.immediate].is(1);
  };
  const auto multiple = [&](int32_t operand) {
    return counts(operand) && !traits.counts ? 1 : analysis.nodes[operand].multiple;
  };
  switch (node.opcode) {
    case Opcode::Constant: traits.multiple = std::gcd(node.immediate % kWidestVector, kWidestVector); break;
    case Opcode::Parameter: traits.multiple = facts.parameters[node.immediate].multiple; break;
    case Opcode::Index:
      traits.counts = traits.level == Level::Element;
      traits.multiple = traits.counts ? kWidestVector : 1;
      break;
    case Opcode::Add:
    case Opcode::Sub:
      traits.counts =
          (counts(node.a) && steady(node.b)) || (node.opcode == Opcode::Add && steady(node.a) && counts(node.b));
      [[fallthrough]];
    case Opcode::Min:
    case Opcode::Max: traits.multiple = std::min(multiple(node.a), multiple(node.b)); break;
    case Opcode::Mul:
      traits.counts = (counts(node.a) && isOne(node.b)) || (isOne(node.a) && counts(node.b));
      traits.multiple = std::min(multiple(node.a) * multiple(node.b), kWidestVector);
      break;
    case Opcode::Select: traits.multiple = std::min(multiple(node.b), multiple(node.c)); break;
    default: break;
  }
}

void traceNodes(const plan::Program& program, const KernelFacts& facts, Analysis& analysis) {
  for (const plan::Store& store : program.stores) analysis.nodes[store.node].live = true;
  for (size_t index = program.nodes.size(); index-- > 0;) {
    const plan::Node& node = program.nodes[index];
    for (const int32_t operand : {node.a, node.b, node.c}) {
      if (operand >= 0 && analysis.nodes[index].live) analysis.nodes[operand].live = true;
    }
  }
  for (int32_t index = 0; index < std::ssize(program.nodes); ++index) {
    const plan::Node& node = program.nodes[index];
    NodeTraits& traits = analysis.nodes[index];
    if (!traits.live) continue;
    traits.level = ownLevel(node, program, analysis);
    for (const int32_t operand : {node.a, node.b, node.c}) {
      if (operand < 0) continue;
      traits.level = std::max(traits.level, analysis.nodes[operand].level);
      traits.pass = std::max(traits.pass, analysis.nodes[operand].pass);
    }
    if (plan::isRowReduction(node.opcode)) {
      traits.level = Level::Row;
      analysis.lastPass = std::max(analysis.lastPass, ++traits.pass);
      analysis.reductions.push_back(index);
    }
    if (node.opcode == Opcode::Load) analysis.operands[node.immediate].loaded = true;
    if (node.kind == plan::ValueKind::Int) traceInteger(index, program, facts, analysis);
  }
}

void allowRoughArithmetic(const plan::Program& program, Analysis& analysis) {
  bool narrow = false;
  for (size_t index = 0; index < program.operands.size(); ++index) {
    const OperandTraits& operand = analysis.operands[index];
    const plan::DType dtype = program.operands[index].dtype;
    const bool isNarrow = dtype == plan::DType::BF16 || isFloat8(dtype);
    if (operand.stored && !isNarrow) return;
    narrow |= isNarrow && operand.bulk && (operand.stored || operand.loaded);
  }
  analysis.rough = narrow;
  for (size_t index = 0; narrow && index < program.nodes.size(); ++index) {
    const plan::Node& node = program.nodes[index];
    if (node.opcode == Opcode::Div && analysis.nodes[node.b].level < analysis.nodes[index].level) {
      analysis.nodes[node.b].inverted = true;
    }
  }
}

}  // namespace

Analysis analyse(const plan::Program& program, const KernelFacts& facts, plan::Precision precision) {
  Analysis analysis;
  analysis.nodes.resize(program.nodes.size());
  for (const OperandFacts& operand : facts.operands) analysis.operands.push_back(movementOf(operand, facts));
  traceNodes(program, facts, analysis);
  for (int32_t index = 0; index < std::ssize(program.stores); ++index) {
    const plan::Store& store = program.stores[index];
    analysis.storesRows |= isPerRow(store);
    if (store.mode == Mode::ColumnSum) analysis.columnSums.push_back(index);
    if (store.mode == Mode::TotalSum || store.mode == Mode::RowTotal) analysis.totals.push_back(index);
    if (store.mode == Mode::Element) {
      analysis.operands[store.operand].stored = true;
      analysis.operands[store.operand].added = store.accumulate;
    }
  }
  if (precision == plan::Precision::BF16) allowRoughArithmetic(program, analysis);
  return analysis;
}

}  // namespace plait::codegen::cuda
