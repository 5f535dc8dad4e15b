#include "codegen/cuda/values.h"

#include <bit>
#include <cmath>

#include "plait/error.h"

namespace plait::codegen::cuda {
namespace {

using plan::Opcode;

std::string constant(const plan::Node& node) {
  if (node.kind == plan::ValueKind::Int) {
    return node.immediate >= 0 ? fmt::format("{}LL", node.immediate)
                               : fmt::format("i64({:#x}ULL)", static_cast<uint64_t>(node.immediate));
  }
  const auto bits = static_cast<uint32_t>(node.immediate);
  const auto value = std::bit_cast<float>(bits);
  return std::isfinite(value) ? fmt::format("{:.8e}f", value) : fmt::format("asFloat({:#x}u)", bits);
}

const char* floatFunction(Opcode opcode, bool rough) {
  switch (opcode) {
    case Opcode::Exp: return rough ? "roughExp" : "expf";
    case Opcode::Expm1: return "expm1f";
    case Opcode::Log: return "logf";
    case Opcode::Log1p: return "log1pf";
    case Opcode::Sqrt: return "sqrtf";
    case Opcode::Rsqrt: return "rsqrtf";
    case Opcode::Tanh: return rough ? "roughTanh" : "tanhf";
    case Opcode::Sigmoid: return rough ? "roughSigmoid" : "sigmoid";
    case Opcode::Erf: return rough ? "roughErf" : "erff";
    case Opcode::Sin: return "sinf";
    case Opcode::Cos: return "cosf";
    default: throw InternalError("the CUDA generator has no expression for an opcode");
  }
}

std::string position(const Printer& printer, int64_t axis, bool first) {
  if (axis != printer.columnAxis()) return fmt::format("i{}", axis);
  return fmt::format("{}c{}", printer.facts.multiTensor ? "start + " : "", first ? "" : " + e");
}

void printScalar(Printer& printer, int32_t index, const Fetched& fetched) {
  const plan::Node& node = printer.program.nodes[index];
  std::string value;
  if (plan::isRowReduction(node.opcode)) {
    value = fmt::format("r{}", index);
  } else if (node.opcode == Opcode::LoadAt) {
    value = fmt::format("inside && v{} ? get({} + v{}) : 0", node.b, printer.rowAddress(node.immediate), node.a);
  } else if (node.opcode == Opcode::Load) {
    const std::string vector = fetched(node.immediate);
    value = vector.empty() ? fmt::format("get({})", printer.rowAddress(node.immediate)) : vector + "[0]";
  } else {
    value = expression(printer, index);
  }
  printValue(printer, index, value);
  if (printer.analysis.nodes[index].inverted) printer.out.line("const float inverse{0} = 1.0f / v{0};", index);
}

void printScalars(Printer& printer, Level level, int32_t pass, const Fetched& fetched) {
  for (int32_t index = 0; index < std::ssize(printer.program.nodes); ++index) {
    const NodeTraits& traits = printer.analysis.nodes[index];
    if (traits.live && traits.level == level && traits.pass == pass) printScalar(printer, index, fetched);
  }
}

}  // namespace

std::string firstOf(const Printer& printer, int32_t node) {
  return fmt::format("{}{}", printer.analysis.nodes[node].counts ? "first" : "v", node);
}

std::string expression(const Printer& printer, int32_t index, bool first) {
  const plan::Node& node = printer.program.nodes[index];
  const auto name = [&](int32_t operand) {
    return first && operand >= 0 ? firstOf(printer, operand) : fmt::format("v{}", operand);
  };
  const std::string a = name(node.a);
  const std::string b = name(node.b);
  const std::string c = name(node.c);
  const auto either = [&](const char* floatOperator, const char* intFunction) {
    return node.kind == plan::ValueKind::Float ? fmt::format("{} {} {}", a, floatOperator, b)
                                               : fmt::format("{}({}, {})", intFunction, a, b);
  };
  const bool isFloat = node.kind == plan::ValueKind::Float;
  const bool rough = printer.analysis.rough && printer.analysis.nodes[index].level == Level::Element;
  switch (node.opcode) {
    case Opcode::Constant: return constant(node);
    case Opcode::Parameter:
      return printer.facts.parameters[node.immediate].is(1) ? "1" : fmt::format("a.parameter{}", node.immediate);
    case Opcode::Index: return position(printer, node.immediate, first);
    case Opcode::Div:
      if (printer.analysis.nodes[node.b].inverted) return fmt::format("{} * inverse{}", a, node.b);
      return rough ? fmt::format("{} * roughInverse({})", a, b) : fmt::format("{} / {}", a, b);
    case Opcode::Neg: return isFloat ? "-" + a : fmt::format("subtract(0, {})", a);
    case Opcode::Add: return either("+", "add");
    case Opcode::Sub: return either("-", "subtract");
    case Opcode::Mul: return either("*", "multiply");
    case Opcode::Min: return fmt::format("{}({}, {})", isFloat ? "minOrNan" : "least<i64>", a, b);
    case Opcode::Max: return fmt::format("{}({}, {})", isFloat ? "maxOrNan" : "greatest<i64>", a, b);
    case Opcode::Less: return fmt::format("{} < {}", a, b);
    case Opcode::Equal: return fmt::format("{} == {}", a, b);
    case Opcode::Select: return fmt::format("{} ? {} : {}", a, b, c);
    case Opcode::ToFloat: return fmt::format("float({})", a);
    case Opcode::ToInt: return fmt::format("toInt({})", a);
    case Opcode::Random: return fmt::format("randomAt({}, {}, {})", a, b, c);
    default: return fmt::format("{}({})", floatFunction(node.opcode, rough), a);
  }
}

void printValue(Printer& printer, int32_t node, const std::string& value) {
  const Opcode opcode = printer.program.nodes[node].opcode;
  const bool truth = opcode == Opcode::Less || opcode == Opcode::Equal;
  printer.out.line("const {} v{} = {};", truth ? "bool" : printer.valueType(node), node, value);
}

void printUniformValues(Printer& printer, const Fetched& fetched) { printScalars(printer, Level::Uniform, 0, fetched); }

void printRowValues(Printer& printer, int32_t pass, const Fetched& fetched) {
  printScalars(printer, Level::Row, pass, fetched);
}

const char* reductionOf(const plan::Node& node) { return node.opcode == Opcode::RowSum ? "Sum" : "Max"; }

}  // namespace plait::codegen::cuda
