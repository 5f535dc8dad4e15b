#include "compiler/simulator/pricing.h"

#include <algorithm>

namespace plait::sim {
namespace {

using plan::Opcode;

double widthOf(plan::DType dtype) { return static_cast<double>(plan::byteWidth(dtype)); }

/// In simple operations.
double weightOf(Opcode opcode) {
  if (opcode >= Opcode::Exp && opcode <= Opcode::Div) return 6;
  return opcode == Opcode::Random ? 20 : 1;
}

/// Leaves out what does not vary along a row, which is computed once for many points.
double operationsPerPoint(const plan::Program& program) {
  const int32_t last = program.rank - 1;
  std::vector<bool> varies;
  auto operations = static_cast<double>(program.stores.size());
  for (const plan::Node& node : program.nodes) {
    bool moves = node.opcode == Opcode::Index && node.immediate == last;
    if (node.opcode <= Opcode::LoadAt) moves = (program.operands[node.immediate].axes >> last & 1) != 0;
    for (const int32_t operand : {node.a, node.b, node.c}) moves = moves || (operand >= 0 && varies[operand]);
    if (moves) operations += weightOf(node.opcode);
    varies.push_back(moves && node.opcode < Opcode::RowSum);
  }
  return operations;
}

}  // namespace

Price Pricer::operator()(const plan::Kernel& kernel) {
  const plan::Program& program = plan_.programs[kernel.program];
  std::vector<uint32_t> axes;
  std::vector<double> widths;
  for (const plan::ProgramOperand& operand : program.operands) {
    axes.push_back(operand.axes);
    widths.push_back(widthOf(operand.dtype));
  }
  for (const plan::Node& node : program.nodes) {
    if (node.opcode == Opcode::LoadAt) axes[node.immediate] = ~uint32_t{0};
  }
  bool sumsAcrossRows = false;
  for (const plan::Store& store : program.stores) {
    if (store.accumulate && !firstMicrobatch_) widths[store.operand] *= 2;
    sumsAcrossRows |= store.mode >= plan::Store::Mode::ColumnSum;
  }
  double bytes = 0;
  double points = 0;
  for (const plan::KernelPart& part : kernel.parts) {
    const auto elementsAlong = [&](uint32_t moving) {
      double count = 1;
      for (int32_t axis = 0; axis < program.rank; ++axis) count *= (moving >> axis & 1) != 0 ? at(part.shape[axis]) : 1;
      const bool limited = program.rowLimit >= 0 && (moving & 1) != 0 && count > 0;
      return limited ? count * (1 - at(part.parameters.back()) / at(part.shape[0])) : count;
    };
    points += elementsAlong(~uint32_t{0});
    for (size_t operand = 0; operand < axes.size(); ++operand) bytes += widths[operand] * elementsAlong(axes[operand]);
  }
  Price price{model_.kernel(bytes, points * operationsPerPoint(program)), 0, bytes};
  // The multiprocessors' partial sums meet in a second pass.
  if (sumsAcrossRows) price.seconds += model_.launch();
  return price;
}

Price Pricer::operator()(const plan::Call& call) {
  const plan::OpSchema& schema = plan::schemaOf(call.op);
  const plan::SizedCall sized =
      plan::sized(call, [&](plan::Extent extent) { return at(extent); }, plan_.precision, firstMicrobatch_);
  const plan::Cost cost = schema.cost(sized);
  return {schema.seconds(sized, model_), cost.flops, cost.bytes};
}

Price Pricer::operator()(const plan::Collective& op) {
  double bytes = 0;
  for (const plan::Collective::Item& item : op.items) bytes += at(op.payload(item)) * widthOf(item.input.dtype);
  using Kind = plan::Collective::Kind;
  const auto isBf16 = [](const plan::Collective::Item& item) { return item.input.dtype == DType::BF16; };
  const bool addsBf16 = (op.kind == Kind::AllReduce || op.kind == Kind::ReduceScatter) &&
                        op.reduction == plan::Collective::Reduction::Sum && std::ranges::any_of(op.items, isBf16);
  const CollectiveGroup& group = collectiveGroups_.at(op.axes);
  return {addsBf16 ? model_.bf16Sum(op.kind, group, bytes) : model_.collective(op.kind, group, bytes), 0, bytes};
}

}  // namespace plait::sim
