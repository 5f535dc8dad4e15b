// Matmuls, and where a call that can add to its result writes.
#include "codegen/lower/lowering.h"

namespace plait::codegen {
namespace {

/// The letters that make up a matrix's batch, rows and columns.
using Letters = std::array<std::string, 3>;

void sortByStride(std::string& letters, llvm::StringRef labels, const Ref& ref) {
  std::ranges::sort(letters, {}, [&](char letter) {
    const size_t dim = labels.find(letter);
    // A batch of at most one sample has the stride of the dimension that it lies inside of.
    return std::tuple(-ref.strides[dim].atBounds(), -ref.shape[dim].atBounds(), dim);
  });
}

struct Roles {
  explicit Roles(ir::ContractOp op) {
    for (char letter : op.getResultLabels()) {
      const bool inLhs = op.getLhsLabels().contains(letter);
      (inLhs && op.getRhsLabels().contains(letter) ? batch : inLhs ? m : n) += letter;
    }
    for (char letter : op.getLhsLabels())
      if (!op.getResultLabels().contains(letter)) k += letter;
  }
  /// With the letters in the order in which they lie in `result`.
  Roles(ir::ContractOp op, const Ref& result) : Roles(op) {
    for (std::string* letters : {&batch, &m, &n}) sortByStride(*letters, op.getResultLabels(), result);
  }
  Letters lhs() const { return {batch, m, k}; }
  Letters rhs() const { return {batch, k, n}; }
  Letters result() const { return {batch, m, n}; }

  std::string batch, m, n, k;
};

/// The dimensions of a tensor with `labels`, in the order of `letters`.
llvm::SmallVector<int32_t> orderOf(llvm::StringRef labels, llvm::StringRef letters) {
  return llvm::map_to_vector(letters, [&](char letter) { return static_cast<int32_t>(labels.find(letter)); });
}

/// As [batch, rows, columns], if strides can say so and a library can use them.
std::optional<Ref> asMatrices(const Ref& ref, llvm::StringRef labels, const Letters& letters) {
  ir::Shape shape(3, 1);
  for (auto [extent, own] : llvm::zip(shape, letters))
    for (int32_t dim : orderOf(labels, own)) extent = extent * ref.shape[dim];
  std::optional<Ref> matrices = ref.transpose(orderOf(labels, llvm::join(letters, ""))).reshape(shape);
  if (!matrices) return std::nullopt;
  ir::Shape& strides = matrices->strides;
  if (shape[2] == 1) strides[2] = 1;
  if (shape[1] == 1) strides[1] = strides[2] == 1 ? shape[2] : 1;
  return strides[1] == 1 || strides[2] == 1 ? matrices : std::nullopt;
}

plan::DType operandDtype(ir::ContractOp op) {
  return dtypeOf(op.getLhs()) == dtypeOf(op.getRhs()) ? dtypeOf(op.getLhs()) : plan::DType::F32;
}

}  // namespace

bool Lowering::canWrite(Operation* maker, const Ref& ref) {
  if (llvm::isa<ir::ScaledMatmulOp>(maker))
    return ref.dtype == dtypeOf(maker->getResult(0)) && ref.isDense() && ref.offset.multipleOf() % 8 == 0;
  auto op = llvm::dyn_cast<ir::ContractOp>(maker);
  if (!op) return ref.dtype == plan::DType::F32 && ref.isDense();
  if (auto epilogue = llvm::dyn_cast<ir::EpilogueOp>(op->getNextNode());
      epilogue && (!ref.hasDenseRows() || (epilogue.getBias() && ref.dtype != dtypeOf(epilogue.getBias()))))
    return false;
  return (ref.dtype == plan::DType::F32 || ref.dtype == operandDtype(op)) &&
         asMatrices(ref, op.getResultLabels(), Roles(op, ref).result());
}

std::pair<Ref, Access> Lowering::sumDestination(Operation* maker, Operation* last, llvm::function_ref<Ref()> fresh) {
  const Destination* destination = destinationFor(last->getResult(0));
  if (destination &&
      (!canWrite(maker, destination->ref) || (destination->accumulates && llvm::isa<ir::EpilogueOp>(last))))
    destination = nullptr;
  auto sum = llvm::dyn_cast<ir::AddOntoOp>(last);
  if (!sum) {
    return {destination ? destination->ref : fresh(),
            destination && destination->accumulates ? Access::Accumulate : Access::Write};
  }
  const Ref base = refOf(sum.getBase());
  const bool placed = destination && base.sameAs(destination->ref);
  const auto readsBase = [&](Value operand) { return refOf(operand).buffer == base.buffer; };
  if (!placed && canWrite(maker, base) && llvm::none_of(maker->getOperands(), readsBase) &&
      writer_.buffer(base.buffer).getKind() == BufferKind::Scratch && uses_.isExclusive(sum.getBase()) &&
      mayOverwrite(sum.getBase()))
    return {base, Access::Add};
  const Destination place = destination ? *destination : Destination{fresh()};
  deliver(sum.getBase(), place);
  return {place.ref, Access::Add};
}

void Lowering::lowerMatmul(ir::ContractOp op, Operation* last) {
  const plan::DType dtype = operandDtype(op);
  const Value result = last->getResult(0);
  const auto [place, access] = sumDestination(op, last, [&] {
    const plan::DType stored = dtypeOf(result) == dtype ? dtype : plan::DType::F32;
    if (canWrite(op, layoutFor(result, -1, stored))) return allocateFor(result, stored);
    const std::string order = llvm::join(Roles(op).result(), "");
    const Ref plain = layoutFor(result, -1, stored).transpose(orderOf(op.getResultLabels(), order));
    return allocate(plain.shape, stored).transpose(orderOf(order, op.getResultLabels()));
  });
  Roles roles(op, place);
  sortByStride(roles.k, op.getLhsLabels(), refOf(op.getLhs()));
  const auto matrices = [&](Value value, llvm::StringRef labels, const Letters& letters) {
    // A copy keeps the last dimension among the innermost, so that it need not transpose.
    const bool turned = !labels.empty() && letters[1].find(labels.back()) != std::string::npos;
    const std::string order = letters[0] + letters[turned ? 2 : 1] + letters[turned ? 1 : 2];
    const Ref ref = refOf(value).transpose(orderOf(labels, order));
    return *asMatrices(copyUnless(asMatrices(ref, order, letters).has_value(), ref, dtype), order, letters);
  };
  const Ref a = matrices(op.getLhs(), op.getLhsLabels(), roles.lhs());
  const Ref b = matrices(op.getRhs(), op.getRhsLabels(), roles.rhs());
  std::vector<Operand> operands{{a, Access::Read, "a"}, {b, Access::Read, "b"}};
  mlir::NamedAttrList settings;
  if (auto epilogue = llvm::dyn_cast<ir::EpilogueOp>(last)) {
    if (const Value bias = epilogue.getBias()) {
      const Ref dense = copyUnless(refOf(bias).isDense(), refOf(bias), place.dtype);
      operands.push_back({dense.denseAs(b.shape[2]), Access::Read, "bias"});
    }
    if (epilogue.getRelu()) settings.set("relu", writer_.builder.getI64IntegerAttr(1));
  }
  Ref c = *asMatrices(place, op.getResultLabels(), roles.result());
  c.shape = {a.shape[0], a.shape[1], b.shape[2]};
  operands.push_back({c, access, "c"});
  bind(result, place);
  const plan::OpSchema& schema = ir::schemaOf(op);
  emit({CallAttr::get(op.getContext(), schema.name, settings.getDictionary(op.getContext())), std::move(operands)},
       schema.label);
}

}  // namespace plait::codegen
