// The dialect's type and attributes.
#include "ir/dialect.h"
#include "ir/syntax.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"

// clang-format off
#include "ir/enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/attributes.cpp.inc"
// clang-format on

namespace plait::ir {

void PlaitDialect::addTypesAndAttributes() {
  addTypes<TensorType, TokenType>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "ir/attributes.cpp.inc"  // NOLINT(readability-duplicate-include)
      >();
}

int64_t TensorType::bytesAtBounds() const {
  Extent elements = 1;
  for (const Extent& extent : getShape()) elements = elements * extent.atBounds();
  return elements.constantTerm() * byteWidth(getDtype());
}

// NOLINTBEGIN(performance-unnecessary-value-param): as generated
mlir::LogicalResult TensorType::verify(llvm::function_ref<mlir::InFlightDiagnostic()> emitError, Shape shape, DType,
                                       Sharding sharding) {
  // NOLINTEND(performance-unnecessary-value-param)
  for (const auto& [axis, axisSharding] : sharding.axes()) {
    if (!axisSharding.isSplit()) continue;
    if (axisSharding.dim < 0 || axisSharding.dim >= std::ssize(shape))
      return emitError() << "no such dimension to split";
    Extent covered = 0;
    for (const Segment& segment : axisSharding.segments) covered = covered + segment.count * segment.unit;
    if (covered != shape[axisSharding.dim]) return emitError() << "segments must add up to their dimension";
    for (const AxisSharding& other : llvm::make_second_range(sharding.axes()))
      if (other.splits(axisSharding.dim) && other.segments != axisSharding.segments)
        return emitError() << "axes that split one dimension must have the same segments";
  }
  return mlir::success();
}

void TensorType::print(mlir::AsmPrinter& printer) const {
  printer << "<[";
  llvm::interleaveComma(getShape(), printer, [&](const Extent& extent) { printer << extent.spelling(); });
  printer << "] " << dtypeName(getDtype());
  printSharding(printer, getSharding());
  printer << ">";
}

mlir::Type TensorType::parse(mlir::AsmParser& parser) {
  Shape shape;
  Sharding sharding;
  if (parser.parseLess() || parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square,
                                                           [&] { return parseExtent(parser, shape.emplace_back()); }))
    return {};
  const mlir::FailureOr<DType> dtype = parseDType(parser);
  if (failed(dtype) || parseSharding(parser, sharding) || parser.parseGreater()) return {};
  return parser.getChecked<TensorType>(parser.getContext(), llvm::ArrayRef(shape), *dtype, sharding);
}

void ExtentAttr::print(mlir::AsmPrinter& printer) const { printer << "<" << getValue().spelling() << ">"; }

mlir::Attribute ExtentAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  Extent extent;
  if (parser.parseLess() || parseExtent(parser, extent) || parser.parseGreater()) return {};
  return get(parser.getContext(), extent);
}

mlir::LogicalResult MeshAttr::verify(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                                     // NOLINTNEXTLINE(performance-unnecessary-value-param): as generated
                                     std::vector<MeshAxis> axes) {
  // An axis's name is also the function that gives its coordinate in an extent.
  llvm::SmallVector<llvm::StringRef> taken = {kMicrobatchAxis, "rows", "size", "routed", "div", "min", "max"};
  for (const MeshAxis& axis : axes) {
    if (llvm::is_contained(taken, axis.name)) return emitError() << "the name '" << axis.name << "' is taken";
    if (axis.size < 1) return emitError() << "an axis needs a member";
    taken.push_back(axis.name);
  }
  return mlir::success();
}

void MeshAttr::print(mlir::AsmPrinter& printer) const {
  printer << "<";
  llvm::interleaveComma(getAxes(), printer, [&](const MeshAxis& axis) { printMeshAxis(printer, axis); });
  printer << ">";
}

mlir::Attribute MeshAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  std::vector<MeshAxis> axes;
  if (parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::LessGreater,
                                     [&] { return parseMeshAxis(parser, axes.emplace_back()); }))
    return {};
  return parser.getChecked<MeshAttr>(parser.getContext(), axes);
}

void ShardAttr::print(mlir::AsmPrinter& printer) const {
  printer << "<";
  printShard(printer, getValue());
  printer << ">";
}

mlir::Attribute ShardAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  Shard shard;
  if (parser.parseLess() || parseShard(parser, shard) || parser.parseGreater()) return {};
  return get(parser.getContext(), shard);
}

void ActionsAttr::print(mlir::AsmPrinter& printer) const {
  printer << "<";
  llvm::interleaveComma(getActions(), printer,
                        [&](const Action& action) { printer << action.unit << "[" << action.microbatch << "]"; });
  printer << ">";
}

mlir::Attribute ActionsAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  std::vector<Action> actions;
  const auto parseAction = [&]() -> mlir::ParseResult {
    Action& action = actions.emplace_back();
    return mlir::failure(parser.parseInteger(action.unit) || parser.parseLSquare() ||
                         parser.parseInteger(action.microbatch) || parser.parseRSquare());
  };
  if (parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::LessGreater, parseAction)) return {};
  return get(parser.getContext(), actions);
}

void PlacementAttr::print(mlir::AsmPrinter& printer) const {
  printer << "<";
  printer.printString(getLayer().getValue());
  if (getPhase() != Phase::Forward) printer << " " << stringifyPhase(getPhase());
  if (getStage() != 0) printer << " stage " << getStage();
  if (getGroup() != 0) printer << " group " << getGroup();
  printer << (getRepeated() ? " repeated>" : ">");
}

mlir::Attribute PlacementAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  std::string layer;
  Phase phase = Phase::Forward;
  int32_t stage = 0;
  int32_t group = 0;
  if (parser.parseLess() || parser.parseString(&layer)) return {};
  for (Phase later : {Phase::Backward, Phase::Weight, Phase::Update})
    if (succeeded(parser.parseOptionalKeyword(stringifyPhase(later)))) phase = later;
  if (succeeded(parser.parseOptionalKeyword("stage")) && parser.parseInteger(stage)) return {};
  if (succeeded(parser.parseOptionalKeyword("group")) && parser.parseInteger(group)) return {};
  const bool repeated = succeeded(parser.parseOptionalKeyword("repeated"));
  if (parser.parseGreater()) return {};
  return get(parser.getContext(), parser.getBuilder().getStringAttr(layer), phase, stage, group, repeated);
}

}  // namespace plait::ir
