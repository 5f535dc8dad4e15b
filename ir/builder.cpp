#include "ir/builder.h"

namespace plait::ir {

using mlir::Value;

std::optional<Shape> broadcastShape(llvm::ArrayRef<llvm::ArrayRef<Extent>> shapes) {
  Shape result;
  for (llvm::ArrayRef<Extent> shape : shapes) {
    if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
    for (auto [joint, own] : llvm::zip(llvm::reverse(result), llvm::reverse(shape))) {
      if (joint == 1) joint = own;
      if (own != 1 && own != joint) return std::nullopt;
    }
  }
  return result;
}

Builder::Builder(mlir::MLIRContext* context) : OpBuilder(context), location(getUnknownLoc()) {}

Builder::Builder(mlir::Operation* op) : OpBuilder(op), location(op->getLoc()), placement(placementOf(op)) {}

void Builder::enterLayer(llvm::StringRef path, mlir::Location where) {
  location = where;
  placement = PlacementAttr::get(context, getStringAttr(path), Phase::Forward, 0, 0, false);
}

TensorType Builder::tensor(llvm::ArrayRef<Extent> shape, DType dtype) {
  return TensorType::get(context, shape, dtype, Sharding());
}

Value Builder::constant(double value) { return make<ConstantOp>(tensor({}), getF64FloatAttr(value)); }

Value Builder::integer(const Extent& value) { return make<ExtentOp>(tensor({}, DType::I64), value); }

Value Builder::number(const Extent& value) {
  if (std::optional<int64_t> known = value.asConstant()) return constant(static_cast<double>(*known));
  return cast(integer(value), DType::F32);
}

Value Builder::zeros(llvm::ArrayRef<Extent> shape) { return broadcast(constant(0), shape); }

Value Builder::index(const Extent& size, int32_t dim, int32_t rank) {
  Shape shape(rank, 1);
  shape[dim] = size;
  return make<IndexOp>(tensor(shape, DType::I64), dim);
}

Value Builder::input(llvm::StringRef name, TensorType type) { return make<InputOp>(type, name, ShardAttr()); }

Value Builder::state(llvm::StringRef name, TensorType type) { return make<StateOp>(type, name, 0); }

Value Builder::control(ControlKind kind, int32_t parameterGroup) {
  const bool integer = kind == ControlKind::Seed || kind == ControlKind::Step || kind == ControlKind::TotalSteps;
  return make<ControlOp>(tensor({}, integer ? DType::I64 : DType::F32), kind, parameterGroup);
}

Value Builder::random(llvm::ArrayRef<Extent> shape, int64_t draw) {
  // FNV-1a: stored runs must draw the same masks in every release.
  uint32_t path = 2166136261U;
  for (unsigned char letter : placement.getLayer().getValue()) path = (path ^ letter) * 16777619U;
  const Value counter = add(mul(control(ControlKind::Step), integer(int64_t{1} << 32)), integer(int64_t{path}));
  const auto rank = static_cast<int32_t>(shape.size());
  Value position = rank == 0 ? integer(0) : index(shape[0], 0, rank);
  for (int32_t dim = 1; dim < rank; ++dim)
    position = add(mul(position, integer(shape[dim])), index(shape[dim], dim, rank));
  if (draw != 0) position = add(position, integer(draw << 60));
  return map(Fn::Random, {control(ControlKind::Seed), counter, position});
}

Value Builder::map(Fn fn, llvm::ArrayRef<Term> operands) {
  const llvm::ArrayRef<Term> peers = operands.drop_front(fn == Fn::Select ? 1 : 0);
  const bool integers =
      llvm::any_of(peers, [](const Term& term) { return term.value && !typeOf(term.value).isFloat(); });
  llvm::SmallVector<Value> values;
  llvm::SmallVector<llvm::ArrayRef<Extent>> shapes;
  for (const Term& term : operands) {
    values.push_back(term.value ? term.value
                     : integers ? integer(static_cast<int64_t>(term.number))
                                : constant(term.number));
    shapes.push_back(shapeOf(values.back()));
  }
  const bool toInteger = fn == Fn::Less || fn == Fn::Equal || fn == Fn::ToInt;
  const bool toFloat = fn == Fn::ToFloat || fn == Fn::Random;
  const DType dtype = toInteger || (integers && !toFloat) ? DType::I64 : DType::F32;
  // Shapes that do not broadcast are left to the verifier.
  return make<MapOp>(tensor(broadcastShape(shapes).value_or(Shape()), dtype), fn, values);
}

Value Builder::cast(Value x, DType dtype) {
  const TensorType type = typeOf(x);
  if (type.getDtype() == dtype) return x;
  const Fn fn = type.isFloat() == isFloat(dtype) ? Fn::Copy : isFloat(dtype) ? Fn::ToFloat : Fn::ToInt;
  return make<MapOp>(type.withDtype(dtype), fn, x);
}

Value Builder::reduce(Reduction reduction, Value x, llvm::ArrayRef<int32_t> dims) {
  Shape shape = shapeOf(x);
  llvm::SmallVector<int32_t> reduced;
  for (int32_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (shape[dim] == 1 || !llvm::is_contained(dims, dim)) continue;
    reduced.push_back(dim);
    shape[dim] = 1;
  }
  if (reduced.empty()) return x;
  return make<ReduceOp>(tensor(shape, computeType(typeOf(x).getDtype())), reduction, x, reduced);
}

Value Builder::mean(Value x, llvm::ArrayRef<int32_t> dims) {
  Extent count = 1;
  for (int32_t dim : dims) count = count * shapeOf(x)[dim];
  return div(sum(x, dims), number(count));
}

Value Builder::sumTo(Value x, llvm::ArrayRef<Extent> shape) {
  const int32_t added = typeOf(x).rank() - static_cast<int32_t>(shape.size());
  llvm::SmallVector<int32_t> dims;
  for (int32_t dim = 0; dim < typeOf(x).rank(); ++dim)
    if (dim < added || shape[dim - added] == 1) dims.push_back(dim);
  return reshape(sum(x, dims), shape);
}

Value Builder::broadcast(Value x, llvm::ArrayRef<Extent> shape) {
  return shapeOf(x) == shape ? x : make<BroadcastOp>(typeOf(x).withShape(shape), x).getResult();
}

Value Builder::reshape(Value x, llvm::ArrayRef<Extent> shape) {
  return shapeOf(x) == shape ? x : make<ReshapeOp>(typeOf(x).withShape(shape), x).getResult();
}

Value Builder::transpose(Value x, llvm::ArrayRef<int32_t> permutation) {
  if (llvm::is_sorted(permutation)) return x;
  Shape shape;
  for (int32_t dim : permutation) shape.push_back(shapeOf(x)[dim]);
  return make<TransposeOp>(typeOf(x).withShape(shape), x, permutation);
}

Value Builder::slice(Value x, int32_t dim, const Extent& start, const Extent& count) {
  Shape shape = shapeOf(x);
  if (start == 0 && count == shape[dim]) return x;
  shape[dim] = count;
  return make<SliceOp>(typeOf(x).withShape(shape), x, dim, start);
}

llvm::SmallVector<Value> Builder::split(Value x, int32_t dim, llvm::ArrayRef<Extent> sizes) {
  if (sizes.size() == 1) return {x};
  Shape shape = shapeOf(x);
  llvm::SmallVector<mlir::Type> types;
  for (const Extent& size : sizes) {
    shape[dim] = size;
    types.push_back(typeOf(x).withShape(shape));
  }
  return llvm::to_vector_of<Value>(make<SplitOp>(types, x, dim).getPieces());
}

Value Builder::concat(llvm::ArrayRef<Value> pieces, int32_t dim) {
  if (pieces.size() == 1) return pieces.front();
  Shape shape = shapeOf(pieces.front());
  for (Value piece : pieces.drop_front()) shape[dim] = shape[dim] + shapeOf(piece)[dim];
  return make<ConcatOp>(typeOf(pieces.front()).withShape(shape), pieces, dim);
}

Value Builder::contract(Value lhs, llvm::StringRef lhsLabels, Value rhs, llvm::StringRef rhsLabels,
                        llvm::StringRef labels) {
  Shape shape;
  for (char label : labels)
    shape.push_back(lhsLabels.contains(label) ? shapeOf(lhs)[lhsLabels.find(label)]
                                              : shapeOf(rhs)[rhsLabels.find(label)]);
  return make<ContractOp>(tensor(shape), lhs, rhs, lhsLabels, rhsLabels, labels);
}

Value Builder::gatherRows(Value table, Value ids, std::optional<int64_t> paddingId) {
  Shape shape = shapeOf(ids);
  shape.push_back(shapeOf(table)[1]);
  return make<GatherRowsOp>(tensor(shape), table, ids, Extent(0), paddingId ? getI64IntegerAttr(*paddingId) : nullptr);
}

Value Builder::normalize(Value x, Value gain, double eps, bool centered) {
  return make<NormalizeOp>(x.getType(), x, gain, llvm::APFloat(eps), centered);
}

Value Builder::softmax(Value x, int32_t dim) { return make<SoftmaxOp>(x.getType(), x, dim); }

Value Builder::logSumExp(Value x, int32_t dim) {
  Shape shape = shapeOf(x);
  shape[dim] = 1;
  return make<LogSumExpOp>(tensor(shape), x, dim);
}

Value Builder::detach(Value x) { return make<DetachOp>(x.getType(), x); }

void Builder::output(Value value, llvm::StringRef name, OutputRole role) {
  make<OutputOp>(value, name, role, mlir::TypeAttr(), ShardAttr());
}

void Builder::assign(llvm::StringRef state, Value value) { make<AssignOp>(value, state, 0); }

void Builder::require(const Extent& lhs, const Extent& rhs, llvm::StringRef message) {
  if (lhs != rhs) make<RequireOp>(lhs, rhs, message, mlir::StringAttr());
}

}  // namespace plait::ir
