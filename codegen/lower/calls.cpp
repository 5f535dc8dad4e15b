// Any primitive becomes a call, with copies of the operands whose dtypes or layouts its schema does not allow.
#include "codegen/lower/lowering.h"
#include "llvm/ADT/STLExtras.h"

namespace plait::codegen {
namespace {

bool hasLayout(const Ref& ref, plan::Layout layout) {
  return layout == plan::Layout::Strided || (layout == plan::Layout::Dense ? ref.isDense() : ref.hasDenseRows());
}

/// The dtype that the schema demands of an operand.
plan::DType dtypeFor(const ir::CallOperand& operand, llvm::ArrayRef<ir::CallOperand> all) {
  using plan::TypeRule;
  const plan::DType own = dtypeOf(operand.value);
  const auto narrow = llvm::find_if(all, [](const auto& other) { return other.schema->type == TypeRule::Narrow; });
  const plan::DType narrowType = narrow == all.end() ? plan::DType::F32 : dtypeOf(narrow->value);
  switch (operand.schema->type) {
    case TypeRule::Any:
    case TypeRule::Float:
    case TypeRule::Float8: break;
    case TypeRule::Narrow: return narrowType;
    case TypeRule::Accumulator: return dtypeOf(all.back().value) == narrowType ? narrowType : plan::DType::F32;
    case TypeRule::Wide: return computeType(own);
    case TypeRule::F32: return plan::DType::F32;
    case TypeRule::I64: return plan::DType::I64;
  }
  return own;
}

}  // namespace

Ref Lowering::resultFor(const ir::CallOperand& result, plan::DType dtype) {
  const plan::Layout layout = result.schema->layout;
  if (layout == plan::Layout::Dense) return denseDestination(result.value, dtype);
  const Destination* destination = destinationFor(result.value);
  const bool usable = destination && !destination->accumulates && destination->ref.dtype == dtype &&
                      hasLayout(destination->ref, layout);
  return usable ? destination->ref : allocateFor(result.value, dtype);
}

void Lowering::lowerCall(ir::Primitive op, Operation* last) {
  const plan::OpSchema& schema = ir::schemaOf(op);
  const llvm::SmallVector<ir::CallOperand> operands = ir::operandsOf(op);
  Instruction call;
  for (const ir::CallOperand& operand : operands) {
    const plan::DType dtype = dtypeFor(operand, operands);
    const plan::Layout layout = operand.schema->layout;
    const llvm::ArrayRef<ir::Extent> shape = ir::shapeOf(operand.value);
    Access access = operand.isResult ? Access::Write : Access::Read;
    Ref ref;
    if (!operand.isResult) {
      ref = copyUnless(hasLayout(refOf(operand.value), layout), refOf(operand.value), dtype);
    } else if (schema.accumulates) {
      std::tie(ref, access) = sumDestination(op, last, [&] { return allocate(shape, dtype); });
      bind(last->getResult(0), ref);
    } else {
      ref = resultFor(operand, dtype);
      bind(operand.value, ref);
    }
    if (layout == plan::Layout::Dense) ref.strides.clear();
    if (layout == plan::Layout::DenseRows && !ref.strides.empty()) ref.strides.back() = 1;
    ref.shape = shape;
    call.operands.push_back({ref, access, operand.schema->name});
  }
  mlir::Builder& b = writer_.builder;
  const auto toAttribute =
      llvm::makeVisitor([&](int64_t value) -> mlir::Attribute { return b.getI64IntegerAttr(value); },
                        [&](double value) -> mlir::Attribute { return b.getF64FloatAttr(value); },
                        [&](const ir::Extent& value) -> mlir::Attribute { return b.getAttr<ir::ExtentAttr>(value); });
  mlir::NamedAttrList settings;
  for (const auto& [name, value] : ir::attributesOf(op)) settings.set(name, std::visit(toAttribute, value));
  call.work = CallAttr::get(b.getContext(), schema.name, settings.getDictionary(b.getContext()));
  emit(std::move(call), schema.label);
}

}  // namespace plait::codegen
