#include "ir/syntax.h"

namespace plait::ir {

using mlir::failure;
using mlir::ParseResult;
using mlir::success;

namespace {

std::optional<Axis> axisNamed(llvm::StringRef name) {
  for (Axis axis : kAxes)
    if (name == axisName(axis)) return axis;
  return std::nullopt;
}

ParseResult parseCall(mlir::AsmParser& parser, llvm::StringRef name, Extent& result) {
  int64_t bound = 0;
  if (name == "rows" || name == "size") {
    std::string size;
    if (parser.parseString(&size) || parser.parseComma() || parser.parseInteger(bound)) return failure();
    result = Extent::size(size, bound, name == "rows");
    return success();
  }
  if (std::optional<Axis> axis = axisNamed(name)) {
    if (parser.parseInteger(bound)) return failure();
    result = Extent::coordinate(*axis, bound);
    return success();
  }
  if (name != "div" && name != "min" && name != "max")
    return parser.emitError(parser.getCurrentLocation(), "unknown function in an extent: ") << name;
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

ParseResult parsePlacement(mlir::AsmParser& parser, Placement& placement) {
  llvm::StringRef kind;
  if (parser.parseKeyword(&kind)) return failure();
  for (const Placement::Kind plain : {Placement::Kind::Sum, Placement::Kind::Max, Placement::Kind::Flat}) {
    if (kind != kindName(plain)) continue;
    placement.kind = plain;
    return success();
  }
  if (kind != "split") return parser.emitError(parser.getCurrentLocation(), "expected split, sum, max or flat");
  placement.kind = Placement::Kind::Split;
  if (parser.parseLParen() || parser.parseInteger(placement.dim)) return failure();
  while (succeeded(parser.parseOptionalComma())) {
    Segment& segment = placement.segments.emplace_back();
    if (parseExtent(parser, segment.count) || parser.parseKeyword("x") || parseExtent(parser, segment.unit))
      return failure();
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

void printLayout(mlir::AsmPrinter& printer, const Layout& layout) {
  for (Axis axis : kAxes) {
    const Placement& placement = layout[axis];
    if (placement.isReplicated()) continue;
    printer << ", " << axisName(axis) << " = ";
    if (!placement.isSplit()) {
      printer << kindName(placement.kind);
      continue;
    }
    printer << "split(" << placement.dim;
    for (const Segment& segment : placement.segments)
      printer << ", " << segment.count.spelling() << " x " << segment.unit.spelling();
    printer << ")";
  }
}

ParseResult parseLayout(mlir::AsmParser& parser, Layout& layout) {
  while (succeeded(parser.parseOptionalComma())) {
    llvm::StringRef name;
    if (parser.parseKeyword(&name) || parser.parseEqual()) return failure();
    const std::optional<Axis> axis = axisNamed(name);
    if (!axis) return parser.emitError(parser.getCurrentLocation(), "expected chunk, replica or shard");
    if (parsePlacement(parser, layout[*axis])) return failure();
  }
  return success();
}

void printPiece(mlir::AsmPrinter& printer, const Piece& piece) {
  for (const std::vector<Range>& ranges : piece.dims) {
    printer << "[";
    llvm::interleaveComma(ranges, printer, [&](const Range& range) { printRange(printer, range); });
    printer << "]";
  }
  if (piece.flat) {
    printer << " flat ";
    printRange(printer, *piece.flat);
  }
}

ParseResult parsePiece(mlir::AsmParser& parser, Piece& piece) {
  while (succeeded(parser.parseOptionalLSquare())) {
    std::vector<Range>& ranges = piece.dims.emplace_back();
    if (parser.parseCommaSeparatedList([&] { return parseRange(parser, ranges.emplace_back()); }) ||
        parser.parseRSquare())
      return failure();
  }
  if (failed(parser.parseOptionalKeyword("flat"))) return success();
  piece.flat = Range();
  return parseRange(parser, *piece.flat);
}

}  // namespace plait::ir
