#include "ir/syntax.h"

namespace plait::ir {

using mlir::failure;
using mlir::ParseResult;
using mlir::success;

namespace {

ParseResult parseCall(mlir::AsmParser& parser, llvm::StringRef name, Extent& result) {
  int64_t bound = 0;
  if (name == "rows" || name == "size") {
    std::string size;
    if (parser.parseString(&size) || parser.parseComma() || parser.parseInteger(bound)) return failure();
    result = Extent::size(size, bound, name == "rows");
    return success();
  }
  if (name == "routed") {
    std::string routing;
    if (parser.parseString(&routing) || parser.parseComma() || parseExtent(parser, result)) return failure();
    result = Extent::routed(routing, result);
    return success();
  }
  if (name != "div" && name != "min" && name != "max") {
    if (parser.parseInteger(bound)) return failure();
    result = Extent::coordinate(name.str(), bound);
    return success();
  }
  Extent a;
  Extent b;
  if (parseExtent(parser, a) || parser.parseComma() || parseExtent(parser, b)) return failure();
  result = name == "div" ? floorDiv(a, b) : name == "min" ? min(a, b) : max(a, b);
  return success();
}

ParseResult parseProduct(mlir::AsmParser& parser, Extent& result) {
  result = 1;
  do {
    llvm::StringRef name;
    Extent factor;
    if (succeeded(parser.parseOptionalKeyword(&name))) {
      if (parser.parseLParen() || parseCall(parser, name, factor) || parser.parseRParen()) return failure();
    } else {
      int64_t number = 0;
      if (parser.parseInteger(number)) return failure();
      factor = number;
    }
    result = result * factor;
  } while (succeeded(parser.parseOptionalStar()));
  return success();
}

ParseResult parseAxisSharding(mlir::AsmParser& parser, AxisSharding& axisSharding) {
  llvm::StringRef kind;
  if (parser.parseKeyword(&kind)) return failure();
  for (const AxisSharding::Kind plain : {AxisSharding::Kind::Sum, AxisSharding::Kind::Max, AxisSharding::Kind::Flat}) {
    if (kind != kindName(plain)) continue;
    axisSharding.kind = plain;
    return success();
  }
  if (kind != "split") return parser.emitError(parser.getCurrentLocation(), "expected split, sum, max or flat");
  axisSharding.kind = AxisSharding::Kind::Split;
  if (parser.parseLParen() || parser.parseInteger(axisSharding.dim)) return failure();
  while (succeeded(parser.parseOptionalComma())) {
    Segment& segment = axisSharding.segments.emplace_back();
    if (parseExtent(parser, segment.count) || parser.parseKeyword("x") || parseExtent(parser, segment.unit))
      return failure();
    segment.mirrored = succeeded(parser.parseOptionalKeyword("mirrored"));
  }
  return parser.parseRParen();
}

void printRange(mlir::AsmPrinter& printer, const Range& range) {
  printer << range.start.spelling() << " : " << range.count.spelling();
}

ParseResult parseRange(mlir::AsmParser& parser, Range& range) {
  return failure(parseExtent(parser, range.start) || parser.parseColon() || parseExtent(parser, range.count));
}

}  // namespace

ParseResult parseExtent(mlir::AsmParser& parser, Extent& extent) {
  extent = 0;
  bool negative = succeeded(parser.parseOptionalMinus());
  do {
    Extent term;
    if (parseProduct(parser, term)) return failure();
    extent = negative ? extent - term : extent + term;
    negative = succeeded(parser.parseOptionalMinus());
  } while (negative || succeeded(parser.parseOptionalPlus()));
  return success();
}

void printSharding(mlir::AsmPrinter& printer, const Sharding& sharding) {
  for (const auto& [axis, axisSharding] : sharding.axes()) {
    printer << ", " << axis << " = ";
    if (!axisSharding.isSplit()) {
      printer << kindName(axisSharding.kind);
      continue;
    }
    printer << "split(" << axisSharding.dim;
    for (const Segment& segment : axisSharding.segments)
      printer << ", " << segment.count.spelling() << " x " << segment.unit.spelling()
              << (segment.mirrored ? " mirrored" : "");
    printer << ")";
  }
}

ParseResult parseSharding(mlir::AsmParser& parser, Sharding& sharding) {
  while (succeeded(parser.parseOptionalComma())) {
    llvm::StringRef name;
    AxisSharding axisSharding;
    if (parser.parseKeyword(&name) || parser.parseEqual() || parseAxisSharding(parser, axisSharding)) return failure();
    sharding.set(name, std::move(axisSharding));
  }
  return success();
}

void printMeshAxis(mlir::AsmPrinter& printer, const MeshAxis& axis) {
  printer << axis.name << " = " << roleName(axis.role) << " " << axis.size << (axis.context ? " context" : "")
          << (axis.expert ? " expert" : "");
}

ParseResult parseMeshAxis(mlir::AsmParser& parser, MeshAxis& axis) {
  llvm::StringRef name;
  if (parser.parseKeyword(&name) || parser.parseEqual()) return failure();
  axis.name = name;
  for (const AxisRole role : {AxisRole::Data, AxisRole::Tensor}) {
    if (failed(parser.parseOptionalKeyword(roleName(role)))) continue;
    axis.role = role;
    if (parser.parseInteger(axis.size)) return failure();
    axis.context = role == AxisRole::Data && succeeded(parser.parseOptionalKeyword("context"));
    axis.expert = succeeded(parser.parseOptionalKeyword("expert"));
    return success();
  }
  return parser.emitError(parser.getCurrentLocation(), "expected data or tensor");
}

void printShard(mlir::AsmPrinter& printer, const Shard& shard) {
  for (const std::vector<Range>& ranges : shard.dims) {
    printer << "[";
    llvm::interleaveComma(ranges, printer, [&](const Range& range) { printRange(printer, range); });
    printer << "]";
  }
  if (shard.flat) {
    printer << " flat ";
    printRange(printer, *shard.flat);
  }
}

ParseResult parseShard(mlir::AsmParser& parser, Shard& shard) {
  while (succeeded(parser.parseOptionalLSquare())) {
    std::vector<Range>& ranges = shard.dims.emplace_back();
    if (parser.parseCommaSeparatedList([&] { return parseRange(parser, ranges.emplace_back()); }) ||
        parser.parseRSquare())
      return failure();
  }
  if (failed(parser.parseOptionalKeyword("flat"))) return success();
  shard.flat = Range();
  return parseRange(parser, *shard.flat);
}

mlir::FailureOr<DType> parseDType(mlir::AsmParser& parser) {
  const llvm::SMLoc location = parser.getCurrentLocation();
  llvm::StringRef name;
  if (parser.parseKeyword(&name)) return mlir::failure();
  if (const std::optional<DType> dtype = dtypeNamed(name)) return *dtype;
  return parser.emitError(location) << "no dtype is named '" << name << "'";
}

}  // namespace plait::ir
