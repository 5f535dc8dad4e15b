#include "ir/frontend/json/metrics.h"

#include <algorithm>
#include <cmath>

namespace plait::frontend {
namespace {

using Dependence = BatchDependence::Kind;

/// A constant up to this, added to a denominator, only keeps it from being zero.
constexpr double kMaxEpsilon = 1e-4;

bool hasBatchAxis(mlir::Value value) { return ir::typeOf(value).elements().dependsOnBatch(); }

/// Whether both are computed alike from the same inputs, as far as can be seen within `depth` ops.
bool sameComputation(mlir::Value a, mlir::Value b, int depth) {
  if (a == b) return true;
  mlir::Operation *first = a.getDefiningOp(), *second = b.getDefiningOp();
  if (depth == 0 || first->getName() != second->getName() || a.getType() != b.getType()) return false;
  return first->getNumResults() == 1 && first->getPropertiesAsAttribute() == second->getPropertiesAsAttribute() &&
         llvm::equal(first->getOperands(), second->getOperands(),
                     [&](mlir::Value x, mlir::Value y) { return sameComputation(x, y, depth - 1); });
}

bool sameWeight(const BatchDependence& a, const BatchDependence& b) {
  constexpr int kDepth = 10;
  return !a.rows == !b.rows && std::ranges::equal(a.factors, b.factors, [](mlir::Value x, mlir::Value y) {
    return sameComputation(x, y, kDepth);
  });
}

bool isConstantUpTo(mlir::Value value, double limit) {
  auto constant = value.getDefiningOp<ir::ConstantOp>();
  return constant && std::abs(constant.getValueAttr().getValueAsDouble()) <= limit;
}

BatchDependence sumOverRows(mlir::Value sum) { return {Dependence::Sum, {sum}}; }

/// `top` divided by `denominator`, which is `bottom`.
BatchDependence quotient(const BatchDependence& top, BatchDependence bottom, mlir::Value denominator) {
  if (bottom.kind == Dependence::None) return top;
  if (ir::typeOf(denominator).elements() != 1) return {};
  if (bottom.kind == Dependence::Sum && (top.kind == Dependence::Sum || top.kind == Dependence::PerRow)) {
    bottom.kind = top.kind == Dependence::Sum ? Dependence::Ratio : Dependence::RowShare;
    return bottom;
  }
  if (top.kind != Dependence::Ratio || bottom.kind != Dependence::Ratio || !sameWeight(top, bottom)) return {};
  bottom.factors.push_back(denominator);
  return bottom;
}

}  // namespace

MetricAnalysis::MetricAnalysis(mlir::Block& entry) {
  for (mlir::Operation& op : entry) {
    for (const mlir::Value result : op.getResults()) {
      BatchDependence found = classify(op, result);
      const bool overRows = found.kind == Dependence::Sum || found.kind == Dependence::Ratio;
      known_[result] = overRows && hasBatchAxis(result) ? BatchDependence() : std::move(found);
    }
  }
}

BatchDependence MetricAnalysis::classify(mlir::Operation& op, mlir::Value result) const {
  if (auto count = llvm::dyn_cast<ir::ExtentOp>(op); count && count.getValue().dependsOnBatch()) {
    return {Dependence::Sum, {}, result};
  }
  auto reduce = llvm::dyn_cast<ir::ReduceOp>(op);
  const bool sums = reduce && reduce.getReduction() == ir::Reduction::Sum;
  const auto operandsAreAtMost = [&](Dependence most) {
    return llvm::all_of(op.getOperands(), [&](mlir::Value operand) { return known_.at(operand).kind <= most; });
  };
  if (operandsAreAtMost(Dependence::PerRow)) {
    // The offsets of a sort only say where each row lies.
    if (hasBatchAxis(result) || (llvm::isa<ir::SortByExpertOp>(op) && hasBatchAxis(op.getResult(0))))
      return {Dependence::PerRow};
    if (operandsAreAtMost(Dependence::None)) return {Dependence::None};
    return sums || llvm::isa<ir::ContractOp>(op) ? sumOverRows(result) : BatchDependence();
  }
  if (auto map = llvm::dyn_cast<ir::MapOp>(op)) return classifyMap(map);

  const bool selects = llvm::isa<ir::SliceOp, ir::SplitOp>(op);
  if (!sums && !selects && !llvm::isa<ir::ReshapeOp, ir::TransposeOp, ir::DetachOp>(op)) return {};
  BatchDependence operand = known_.at(op.getOperand(0));
  if (operand.kind == Dependence::Sum && (sums || selects)) return sumOverRows(result);
  if (operand.kind == Dependence::RowShare && !hasBatchAxis(result)) {
    operand.kind = sums ? Dependence::Ratio : Dependence::Other;
  }
  return operand;
}

BatchDependence MetricAnalysis::classifyMap(ir::MapOp op) const {
  const ir::Fn fn = op.getFn();
  if (fn == ir::Fn::Copy || fn == ir::Fn::ToFloat || fn == ir::Fn::Neg) return known_.at(op->getOperand(0));
  if (op->getNumOperands() != 2) return {};
  mlir::Value left = op->getOperand(0), right = op->getOperand(1);
  if (fn == ir::Fn::Div) return quotient(known_.at(left), known_.at(right), right);

  // From here on the order of the operands does not matter.
  if (known_.at(left).kind < known_.at(right).kind) std::swap(left, right);
  const BatchDependence &major = known_.at(left), &minor = known_.at(right);
  if (fn == ir::Fn::Mul) {
    const bool perRow = major.kind == Dependence::RowShare && minor.kind == Dependence::PerRow;
    return minor.kind == Dependence::None || perRow ? major : BatchDependence();
  }
  if (fn == ir::Fn::Max) return major.kind == Dependence::Sum && isConstantUpTo(right, 1) ? major : BatchDependence();
  if (fn != ir::Fn::Add && fn != ir::Fn::Sub) return {};
  if (major.kind == Dependence::Sum) {
    if (minor.kind == Dependence::Sum) return sumOverRows(op->getResult(0));
    return isConstantUpTo(right, kMaxEpsilon) ? major : BatchDependence();
  }
  const bool linear = minor.kind == Dependence::None || (minor.kind == Dependence::Ratio && sameWeight(major, minor));
  return major.kind == Dependence::Ratio && linear ? major : BatchDependence();
}

bool MetricAnalysis::combinesExactly(mlir::Value scalar) const {
  const auto found = known_.find(scalar);
  // What was built after the analysis is an input or a number.
  return found == known_.end() || found->second.kind == Dependence::None || found->second.kind == Dependence::Ratio;
}

mlir::Value MetricAnalysis::buildWeight(ir::Builder& b, mlir::Value scalar) const {
  BatchDependence ratio = known_.lookup(scalar);
  if (ratio.kind != Dependence::Ratio || ratio.factors.empty()) return {};
  if (ratio.rows) ratio.factors.push_back(ratio.rows);
  mlir::Value weight;
  for (const mlir::Value factor : ratio.factors) {
    const mlir::Value number = b.reshape(b.cast(factor, DType::F32), {});
    weight = weight ? b.mul(weight, number) : number;
  }
  return weight;
}

}  // namespace plait::frontend
