// A convolution whose windows tile its image, as those of 1 x 1 filters or of a vision transformer's patches do, is a
// matmul of the patches with the filters. As a matmul it needs its weight in no other layout, its weight's gradient is
// f32 throughout, and it takes epilogues.
#include "llvm/ADT/TypeSwitch.h"
#include "passes/fusion/graph.h"

namespace plait::passes::fusion {
namespace {

using mlir::Value;

template <typename Op>
bool tilesImage(Op op) {
  const llvm::ArrayRef<ir::Extent> image = ir::shapeOf(op.getImage()), weight = ir::shapeOf(op.getWeight());
  const llvm::ArrayRef<ir::Extent> features = ir::shapeOf(op.getFeatures());
  if (image.back() != weight[1]) return false;  // It has groups.
  return llvm::all_of(llvm::seq(op.getStride().size()), [&](size_t axis) {
    const ir::Extent& taps = weight[axis + 2];
    return taps == op.getStride()[axis] && op.getPadding()[axis] == 0 && (op.getDilation()[axis] == 1 || taps == 1) &&
           image[axis + 1] == features[axis + 1] * taps;
  });
}

/// The views of one convolution's tensors as the matmul has them.
struct Tiling {
  template <typename Op>
  explicit Tiling(Op op) {
    const llvm::ArrayRef<ir::Extent> weight = ir::shapeOf(op.getWeight());
    const auto axes = static_cast<int32_t>(op.getStride().size());
    filters = {weight.front(), ir::product(weight.drop_front())};
    patches = ir::shapeOf(op.getFeatures());
    patches.back() = filters.back();
    cut = {patches.front()};
    order = {0};
    for (int32_t axis = 0; axis < axes; ++axis) {
      cut.insert(cut.end(), {patches[axis + 1], weight[axis + 2]});
      order.push_back(2 * axis + 1);
    }
    cut.push_back(weight[1]);
    order.push_back(2 * axes + 1);
    for (int32_t axis = 0; axis < axes; ++axis) order.push_back(2 * axis + 2);
    rows = std::string("bxyz").substr(0, axes + 1);
  }

  ir::Shape filters;                 ///< [outputs, channels × taps]
  ir::Shape patches;                 ///< [batch, positions..., channels × taps]
  ir::Shape cut;                     ///< The image, with [position, tap] in place of each axis.
  llvm::SmallVector<int32_t> order;  ///< From `cut` to [batch, positions..., channels, taps...].
  std::string rows;                  ///< The letters of [batch, positions...].
};

class MatmulBuilder {
 public:
  Value build(ir::Builder& b, ir::ConvolutionOp op, const Tiling& tiling) {
    const Value patches = patchesOf(b, op.getImage(), tiling);
    return b.make<ir::ContractOp>(op.getType(), patches, b.reshape(op.getWeight(), tiling.filters), tiling.rows + "k",
                                  "nk", tiling.rows + "n");
  }

  Value build(ir::Builder& b, ir::ConvolutionTransposeOp op, const Tiling& tiling) {
    const Value patches =
        b.make<ir::ContractOp>(op.getType().withShape(tiling.patches), op.getFeatures(),
                               b.reshape(op.getWeight(), tiling.filters), tiling.rows + "n", "nk", tiling.rows + "k");
    if (patches.getType() == op.getType()) return patches;
    ir::Shape moved;
    llvm::SmallVector<int32_t> back(tiling.order.size());
    for (const int32_t dim : tiling.order) {
      back[dim] = static_cast<int32_t>(moved.size());
      moved.push_back(tiling.cut[dim]);
    }
    return b.reshape(b.transpose(b.reshape(patches, moved), back), op.getType().getShape());
  }

  Value build(ir::Builder& b, ir::ConvolutionWeightGradOp op, const Tiling& tiling) {
    const Value filters =
        b.make<ir::ContractOp>(op.getType().withShape(tiling.filters), op.getFeatures(),
                               patchesOf(b, op.getImage(), tiling), tiling.rows + "n", tiling.rows + "k", "nk");
    return b.reshape(filters, op.getType().getShape());
  }

 private:
  Value patchesOf(ir::Builder& b, Value image, const Tiling& tiling) {
    if (ir::Shape(ir::shapeOf(image)) == tiling.patches) return image;
    Value& patches = patches_[{image, ir::typeOf(image).withShape(tiling.cut)}];
    if (patches) return patches;
    // The kernel that gathers the patches also changes their dtype.
    auto cast = image.getDefiningOp<ir::MapOp>();
    const bool casts = cast && cast.getFn() == ir::Fn::Copy && cast->getBlock() == b.getInsertionBlock();
    const Value moved = b.transpose(b.reshape(casts ? cast.getOperand(0) : image, tiling.cut), tiling.order);
    const ir::TensorType type = ir::typeOf(moved).withDtype(ir::typeOf(image).getDtype());
    return patches = b.reshape(b.make<ir::MapOp>(type, ir::Fn::Copy, moved), tiling.patches);
  }

  /// By the image and how it is cut, so that a weight's gradient reads those of the forward pass.
  llvm::DenseMap<std::pair<Value, mlir::Type>, Value> patches_;
};

}  // namespace

void convolutionsToMatmuls(mlir::Block& block) {
  MatmulBuilder matmuls;
  llvm::SmallVector<mlir::Operation*> replaced;
  for (mlir::Operation& any : block) {
    llvm::TypeSwitch<mlir::Operation*>(&any)
        .Case<ir::ConvolutionOp, ir::ConvolutionTransposeOp, ir::ConvolutionWeightGradOp>([&](auto op) {
          if (!tilesImage(op)) return;
          ir::Builder b(op);
          op.replaceAllUsesWith(matmuls.build(b, op, Tiling(op)));
          replaced.push_back(op);
        });
  }
  for (mlir::Operation* op : replaced) op->erase();
}

}  // namespace plait::passes::fusion
