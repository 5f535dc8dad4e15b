// Matrices that lie alike are stacked, and an all-to-all on each axis turns every device's part of all of them into all
// of a few. Each element so travels once each way. Sharding the matmuls instead would sum a square matrix over the
// devices in every iteration, and repeat the matmul of that matrix with itself on each of them.
#include "passes/optimizer/orthogonalize.h"

#include "llvm/ADT/MapVector.h"
#include "passes/partition/conversion.h"

namespace plait::passes {

using namespace ir;
using mlir::Value;

namespace {

/// A device takes small matrices together, for a batched matmul that fills it, up to this many elements.
constexpr int64_t kMaxElementsAtOnce = int64_t{1} << 25;

/// The iteration on a stack of whole matrices.
Value iterate(Builder& b, OrthogonalizeOp op, Value stack, Value eps) {
  const DType dtype = typeOf(stack).getDtype();
  const auto stored = [&](Value value) {
    value.setType(typeOf(value).withDtype(dtype));
    return value;
  };
  const auto matmul = [&](Value lhs, llvm::StringRef lhsLabels, Value rhs, llvm::StringRef rhsLabels) {
    return stored(b.contract(lhs, lhsLabels, rhs, rhsLabels, "lmn"));
  };
  const llvm::ArrayRef<double> coefficients = op.getCoefficients();
  // A tall matrix stands for its transpose, whose Gram matrix is smaller.
  const bool tall = shapeOf(stack)[1].atBounds() > shapeOf(stack)[2].atBounds();
  const Value norm = b.map(Fn::Sqrt, {b.sum(b.mul(stack, stack), {1, 2})});
  Value x = stored(b.div(stack, b.map(Fn::Max, {norm, eps})));
  for (uint64_t step = 0; step < op.getSteps(); ++step) {
    const Value gram = tall ? matmul(x, "lkm", x, "lkn") : matmul(x, "lmk", x, "lnk");
    const Value square = matmul(gram, "lmk", gram, "lkn");
    const Value polynomial = stored(b.add(b.mul(gram, coefficients[1]), b.mul(square, coefficients[2])));
    const Value change = tall ? matmul(x, "lmk", polynomial, "lnk") : matmul(polynomial, "lmk", x, "lkn");
    x = stored(b.add(b.mul(x, coefficients[0]), change));
  }
  return x;
}

/// The way of a stack from its sharding to one in which the members of some axes hold whole matrices, and back.
class Deal {
 public:
  /// The stack, of type `whole`, has its matrices along dimension 0.
  Deal(Builder& b, const Mesh& mesh, AxisRole role, TensorType whole) : b_(b), mesh_(mesh), stops_{whole} {
    const AxisSharding byMatrix = AxisSharding::split(0, {{whole.dim(0), 1}});
    // One axis at a time, so that each step is one all-to-all.
    for (const MeshAxis& axis : mesh.axes())
      if (axis.role == role && axis.size > 1)
        stops_.push_back(whole.withSharding(stops_.back().getSharding().with(axis, byMatrix)));
  }

  const Sharding& dealt() const { return stops_.back().getSharding(); }

  Value out(Value stack) {
    for (size_t stop = 1; stop < stops_.size(); ++stop) stack = move(stack, stops_[stop - 1], stops_[stop]);
    return stack;
  }

  Value back(Value stack) {
    for (size_t stop = stops_.size() - 1; stop > 0; --stop) stack = move(stack, stops_[stop], stops_[stop - 1]);
    return stack;
  }

 private:
  Value move(Value stack, TensorType from, TensorType to) {
    return convertSharding(b_, b_.placement, mesh_, Cargo::Activation, stack, from, to.getSharding());
  }

  Builder& b_;
  const Mesh& mesh_;
  llvm::SmallVector<TensorType> stops_;
};

/// `parts` are a device's parts of matrices of type `matrix`. Returns those of the results.
llvm::SmallVector<Value> lowerStack(Builder& b, OrthogonalizeOp op, const Mesh& mesh, TensorType matrix,
                                    llvm::ArrayRef<Value> parts, Value eps) {
  const Extent count = std::ssize(parts);
  // Replicas see what the tensor axes leave of a matrix as one row, of which ZeRO gives each a range.
  const Shape shard = shardOf(matrix.getShape(), matrix.getSharding().only(mesh, AxisRole::Tensor), mesh).shape();
  Sharding rows;
  for (const auto& [axis, held] : matrix.getSharding().axes())
    if (held.isFlat()) rows.set(axis, AxisSharding::split(1, {{product(shard), 1}}));
  const DType dtype = matrix.getDtype();
  Deal replicas(b, mesh, AxisRole::Data, b.tensor({count, product(shard)}, dtype).withSharding(rows));
  Sharding stacked = replicas.dealt();
  for (const auto& [axis, held] : matrix.getSharding().axes())
    if (held.isSplit()) stacked.set(axis, AxisSharding::split(held.dim + 1, held.segments));
  Deal shards(b, mesh, AxisRole::Tensor, b.tensor({count, matrix.dim(0), matrix.dim(1)}, dtype).withSharding(stacked));

  const auto asRow = [&](Value part) { return b.reshape(part, {1, typeOf(part).elements()}); };
  Value stack = replicas.out(b.concat(llvm::map_to_vector(parts, asRow), 0));
  const Extent own = shapeOf(stack)[0];
  stack = shards.out(b.reshape(stack, {own, shard[0], shard[1]}));
  stack = shards.back(iterate(b, op, stack, eps));
  stack = replicas.back(b.reshape(stack, {own, product(shard)}));
  return llvm::map_to_vector(b.split(stack, 0, Shape(parts.size(), 1)),
                             [&](Value row) { return b.reshape(row, shapeOf(parts.front())); });
}

/// `part` is a device's part of a layer's experts, of type `whole`. They stay with their expert shard, whose devices
/// deal them out among themselves.
Value lowerExperts(Builder& b, OrthogonalizeOp op, const Mesh& mesh, TensorType whole, Value part, Value eps) {
  Shape shape = whole.getShape();
  shape[0] = shardOf(shape, whole.getSharding(), mesh).dims[0][0].count;
  Sharding held, dealt;
  for (const MeshAxis& axis : mesh.deviceAxes()) {
    if (axis.size == 1 || whole.getSharding()[axis].splits(0)) continue;
    held.set(axis, whole.getSharding()[axis]);
    dealt.set(axis, AxisSharding::split(0, {{shape[0], 1}}));
  }
  const TensorType own = b.tensor(shape, whole.getDtype());
  const Value stack = convertSharding(b, b.placement, mesh, Cargo::Activation, part, own.withSharding(held), dealt);
  const Value result = iterate(b, op, stack, eps);
  return convertSharding(b, b.placement, mesh, Cargo::Activation, result, own.withSharding(dealt), held);
}

}  // namespace

llvm::SmallVector<Value> lowerOrthogonalize(OrthogonalizeOp op, const Mesh& mesh, llvm::ArrayRef<Value> operands) {
  llvm::MapVector<TensorType, llvm::SmallVector<size_t>> alike;
  for (auto [index, result] : llvm::enumerate(op.getResults())) alike[typeOf(result)].push_back(index);
  Builder b(op);
  llvm::SmallVector<Value> results(op.getNumResults());
  for (const auto& stack : alike) {
    const TensorType type = stack.first;
    const llvm::ArrayRef<size_t> indices = stack.second;
    if (type.rank() == 3) {
      for (const size_t index : indices)
        results[index] = lowerExperts(b, op, mesh, type, operands[index], operands.back());
      continue;
    }
    // A matrix with a row for each expert, such as their biases, is first gathered over the expert shards.
    Sharding common = type.getSharding();
    for (const MeshAxis& axis : mesh.axes())
      if (axis.role == AxisRole::Data && common[axis].isSplit()) common.set(axis, {});
    const TensorType matrix = type.withSharding(common);
    const auto convert = [&](Value part, TensorType from, TensorType to) {
      return convertSharding(b, b.placement, mesh, Cargo::Activation, part, from, to.getSharding());
    };
    const int64_t each = std::max<int64_t>(kMaxElementsAtOnce / type.elements().atBounds(), 1);
    const auto height = static_cast<size_t>(each * deviceCount(mesh.deviceAxes()));
    for (size_t first = 0; first < indices.size(); first += height) {
      const llvm::ArrayRef<size_t> members = indices.drop_front(first).take_front(height);
      const auto parts =
          llvm::map_to_vector(members, [&](size_t index) { return convert(operands[index], type, matrix); });
      for (auto [index, part] : llvm::zip(members, lowerStack(b, op, mesh, matrix, parts, operands.back())))
        results[index] = convert(part, matrix, type);
    }
  }
  return results;
}

}  // namespace plait::passes
