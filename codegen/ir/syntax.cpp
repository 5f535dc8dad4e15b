// The textual form of views and programs.
#include "ir/syntax.h"

#include "codegen/ir/dialect.h"
#include "mlir/IR/DialectImplementation.h"

namespace plait {

llvm::hash_code plan::hash_value(const Program& program) {
  llvm::hash_code hash = llvm::hash_combine(program.rank, program.operands.size(), program.stores.size());
  for (const Node& node : program.nodes) hash = llvm::hash_combine(hash, node.opcode, node.a, node.b, node.immediate);
  return hash;
}

namespace codegen {
namespace {

using mlir::AsmParser;
using mlir::AsmPrinter;
using mlir::failure;
using mlir::ParseResult;
using mlir::success;

// In the order of their enumerations.
constexpr llvm::StringLiteral kOpcodes[] = {
    "load", "load_at", "constant", "parameter", "index",    "exp",    "expm1",  "log",     "log1p",  "sqrt", "rsqrt",
    "tanh", "sigmoid", "erf",      "sin",       "cos",      "div",    "neg",    "add",     "sub",    "mul",  "min",
    "max",  "less",    "equal",    "select",    "to_float", "to_int", "random", "row_sum", "row_max"};
static_assert(std::size(kOpcodes) == static_cast<size_t>(plan::Opcode::RowMax) + 1);
constexpr llvm::StringLiteral kKinds[] = {"float", "int"};
constexpr llvm::StringLiteral kModes[] = {"element", "row", "column_sum", "total_sum", "row_total"};

template <typename Enum>
ParseResult parseName(AsmParser& parser, llvm::ArrayRef<llvm::StringLiteral> names, Enum& value) {
  for (auto [index, name] : llvm::enumerate(names)) {
    if (failed(parser.parseOptionalKeyword(name))) continue;
    value = static_cast<Enum>(index);
    return success();
  }
  return parser.emitError(parser.getCurrentLocation(), "expected one of ") << llvm::join(names, ", ");
}

ParseResult parseDType(AsmParser& parser, DType& dtype) {
  const mlir::FailureOr<DType> parsed = ir::parseDType(parser);
  dtype = parsed.value_or(dtype);
  return success(succeeded(parsed));
}

template <typename T>
void printList(AsmPrinter& printer, const char* before, llvm::ArrayRef<T> list, void (*print)(AsmPrinter&, const T&)) {
  printer << before << "[";
  llvm::interleaveComma(list, printer, [&](const T& element) { print(printer, element); });
  printer << "]";
}

template <typename T>
ParseResult parseList(AsmParser& parser, std::vector<T>& list, ParseResult (*parse)(AsmParser&, T&)) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parse(parser, list.emplace_back()); });
}

void printExtent(AsmPrinter& printer, const ir::Extent& extent) { printer << extent.spelling(); }

void printOperand(AsmPrinter& printer, const plan::ProgramOperand& operand) {
  printer << dtypeName(operand.dtype) << " " << operand.axes;
}

ParseResult parseOperand(AsmParser& parser, plan::ProgramOperand& operand) {
  return failure(parseDType(parser, operand.dtype) || parser.parseInteger(operand.axes));
}

void printNode(AsmPrinter& printer, const plan::Node& node) {
  printer << kKinds[llvm::to_underlying(node.kind)] << " " << kOpcodes[llvm::to_underlying(node.opcode)];
  if (node.a >= 0) printer << "(" << node.a;
  for (const int32_t argument : {node.b, node.c})
    if (argument >= 0) printer << ", " << argument;
  if (node.a >= 0) printer << ")";
  if (node.a < 0 || node.immediate != 0) printer << " " << node.immediate;
}

ParseResult parseNode(AsmParser& parser, plan::Node& node) {
  if (parseName(parser, kKinds, node.kind) || parseName(parser, kOpcodes, node.opcode)) return failure();
  if (succeeded(parser.parseOptionalLParen())) {
    if (parser.parseInteger(node.a)) return failure();
    for (int32_t* argument : {&node.b, &node.c})
      if (succeeded(parser.parseOptionalComma()) && parser.parseInteger(*argument)) return failure();
    if (parser.parseRParen()) return failure();
  }
  const mlir::OptionalParseResult immediate = parser.parseOptionalInteger(node.immediate);
  return immediate.has_value() ? *immediate : ParseResult(success());
}

void printStore(AsmPrinter& printer, const plan::Store& store) {
  printer << kModes[llvm::to_underlying(store.mode)] << " " << store.node << (store.accumulate ? " onto " : " to ")
          << store.operand;
}

ParseResult parseStore(AsmParser& parser, plan::Store& store) {
  if (parseName(parser, kModes, store.mode) || parser.parseInteger(store.node)) return failure();
  store.accumulate = succeeded(parser.parseOptionalKeyword("onto"));
  return failure((!store.accumulate && parser.parseKeyword("to")) || parser.parseInteger(store.operand));
}

}  // namespace

void ViewAttr::print(AsmPrinter& printer) const {
  printer << "<" << stringifyAccess(getAccess()) << " ";
  if (!getOperand().empty()) {
    printer.printString(getOperand());
    printer << " ";
  }
  printer << dtypeName(getDtype());
  printList(printer, " ", getShape(), printExtent);
  if (!getStrides().empty()) printList(printer, " strides ", getStrides(), printExtent);
  if (getOffset() != 0) printer << " offset " << getOffset().spelling();
  printer << ">";
}

mlir::Attribute ViewAttr::parse(AsmParser& parser, mlir::Type) {
  if (parser.parseLess()) return {};
  const mlir::FailureOr<Access> access = mlir::FieldParser<Access>::parse(parser);
  std::string operand;
  if (failed(access)) return {};
  std::ignore = parser.parseOptionalString(&operand);
  DType dtype = DType::F32;
  ir::Shape shape;
  ir::Shape strides;
  ir::Extent offset;
  if (parseDType(parser, dtype) || parseList(parser, shape, ir::parseExtent) ||
      (succeeded(parser.parseOptionalKeyword("strides")) && parseList(parser, strides, ir::parseExtent)) ||
      (succeeded(parser.parseOptionalKeyword("offset")) && ir::parseExtent(parser, offset)) || parser.parseGreater())
    return {};
  return get(parser.getContext(), *access, operand, dtype, shape, strides, offset);
}

void ProgramAttr::print(AsmPrinter& printer) const {
  printer << "<rank " << getValue().rank;
  printList(printer, " operands ", llvm::ArrayRef(getValue().operands), printOperand);
  printList(printer, " nodes ", llvm::ArrayRef(getValue().nodes), printNode);
  printList(printer, " stores ", llvm::ArrayRef(getValue().stores), printStore);
  if (getValue().rowLimit >= 0) printer << " row_limit " << getValue().rowLimit;
  printer << ">";
}

mlir::Attribute ProgramAttr::parse(AsmParser& parser, mlir::Type) {
  plan::Program program;
  if (parser.parseLess() || parser.parseKeyword("rank") || parser.parseInteger(program.rank) ||
      parser.parseKeyword("operands") || parseList(parser, program.operands, parseOperand) ||
      parser.parseKeyword("nodes") || parseList(parser, program.nodes, parseNode) || parser.parseKeyword("stores") ||
      parseList(parser, program.stores, parseStore) ||
      (succeeded(parser.parseOptionalKeyword("row_limit")) && parser.parseInteger(program.rowLimit)) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), program);
}

}  // namespace codegen
}  // namespace plait
