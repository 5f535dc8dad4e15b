#include "codegen/cuda/printer.h"

#include <algorithm>

namespace plait::codegen::cuda {

const char* Printer::storedType(int64_t operand) const { return plan::cudaTypeOf(program.operands[operand].dtype); }

const char* Printer::valueType(int32_t node) const {
  return program.nodes[node].kind == plan::ValueKind::Float ? "float" : "i64";
}

void Printer::printHeader() {
  out.line("using Index = {};", mapping.wideIndex ? "i64" : "int");
  out.open("struct Arguments");
  for (size_t operand = 0; operand < program.operands.size(); ++operand) {
    out.line("{}* p{};", storedType(operand), operand);
  }
  int64_t field = 0;
  const auto pass = [&](const Fact& fact, const std::string& name) {
    if (!fact.exact && !facts.multiTensor) {
      out.line("i64 {};", name);
      launch.fields.push_back(field);
    }
    ++field;
  };
  for (int32_t axis = 0; axis < program.rank; ++axis) pass(facts.shape[axis], fmt::format("n{}", axis));
  for (size_t operand = 0; operand < program.operands.size(); ++operand) {
    for (int32_t axis = 0; axis < program.rank; ++axis) {
      pass(facts.operands[operand].strides[axis], fmt::format("stride{}_{}", operand, axis));
    }
  }
  for (size_t index = 0; index < facts.parameters.size(); ++index) {
    pass(facts.parameters[index], fmt::format("parameter{}", index));
  }
  out.line("char* records;");
  out.line("const i64* spans;");
  out.line("i64 teams;");
  out.line("i64 accumulate;");
  out.close(";");
}

void Printer::openKernel(const char* name, int64_t threads) {
  const bool bounded = mapping.residentBlocks > 1 && std::string_view(name) == plan::kMainKernelName;
  out.open("KERNEL({}{}) {}(const Arguments a)", threads, bounded ? fmt::format(", {}", mapping.residentBlocks) : "",
           name);
  printOperands(program.rowLimit >= 0);
}

void Printer::printOperands(bool limited) {
  for (int32_t axis = 0; axis < program.rank && !facts.multiTensor; ++axis) {
    const Fact& extent = facts.shape[axis];
    std::string value = extent.exact ? std::to_string(extent.bound) : fmt::format("a.n{}", axis);
    if (axis == 0 && limited) {
      out.line("followPreviousKernel();");
      value = fmt::format("Index(greatest<i64>(least<i64>({}, *a.p{}), 0))", value, program.rowLimit);
    }
    out.line("const Index n{} = {};", axis, value);
  }
  for (size_t operand = 0; operand < program.operands.size(); ++operand) {
    out.line("{0}* p{1} = a.p{1};", storedType(operand), operand);
  }
}

void Printer::printPositions(std::string_view row) {
  if (program.rank < 2) return;
  out.line("Index i0 = {};", row);
  for (int32_t axis = columnAxis() - 1; axis > 0; --axis) {
    // Threads without a row come here too, even if an axis is empty.
    out.line("const Index i{0} = takeDigit(i0, greatest<Index>(n{0}, 1));", axis);
  }
}

std::string Printer::rowCount() const {
  std::string count = program.rank > 1 ? "n0" : "1";
  for (int32_t axis = 1; axis < columnAxis(); ++axis) count += fmt::format(" * n{}", axis);
  return count;
}

VectorShape Printer::rowVector() const {
  return {mapping.width, mapping.ragged ? fmt::format("int(least<Index>(n{} - c, {}))", columnAxis(), mapping.width)
                                        : std::to_string(mapping.width)};
}

std::string Printer::stride(int64_t operand, int32_t axis) const {
  const Fact& fact = facts.operands[operand].strides[axis];
  return fact.exact ? std::to_string(fact.bound) : fmt::format("Index(a.stride{}_{})", operand, axis);
}

std::string Printer::rowAddress(int64_t operand) const {
  std::string offset;
  for (int32_t axis = 0; axis < columnAxis(); ++axis) {
    if (facts.operands[operand].strides[axis].is(0)) continue;
    offset += fmt::format("{}i{} * {}", offset.empty() ? "" : " + ", axis, stride(operand, axis));
  }
  return offset.empty() ? fmt::format("p{}", operand) : fmt::format("p{} + ({})", operand, offset);
}

std::string Printer::address(int64_t operand) const {
  const OperandTraits& traits = analysis.operands[operand];
  if (!traits.movesOnColumns) return rowAddress(operand);
  return rowAddress(operand) + (traits.contiguous ? " + c" : " + c * " + stride(operand, columnAxis()));
}

int64_t Printer::chunk(int64_t operand, int64_t width, int64_t alignment) const {
  return std::min({width, alignment, 16 / plan::byteWidth(program.operands[operand].dtype)});
}

std::string Printer::load(int64_t operand, const VectorShape& shape) const {
  const OperandTraits& traits = analysis.operands[operand];
  const std::string count = traits.added ? fmt::format("a.accumulate ? {} : 0", shape.count) : shape.count;
  return fmt::format("load<{}, {}>({}, {}, {})", shape.width,
                     traits.contiguous ? chunk(operand, shape.width, traits.alignment) : 1, address(operand),
                     stride(operand, columnAxis()), count);
}

void Printer::printStore(int64_t operand, const VectorShape& shape) {
  const OperandTraits& traits = analysis.operands[operand];
  out.line("store<{}, {}>({}, {}, {}, y{});", shape.width,
           traits.contiguous ? chunk(operand, shape.width, traits.alignment) : 1, address(operand),
           stride(operand, columnAxis()), shape.count, operand);
}

}  // namespace plait::codegen::cuda
