// Mixtures of experts: routing, the experts' layers over routed rows, and the statistics that balance them.
#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "ir/frontend/json/limits.h"
#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/registry.h"
#include "ir/routed_rows.h"
#include "runtime/plan/ops/dispatch.h"

namespace plait::layers {
namespace {

int32_t lastAxisOf(Value x) { return typeOf(x).rank() - 1; }

/// `shape` with `tail` in place of its last axis.
Shape endingIn(llvm::ArrayRef<Extent> shape, llvm::ArrayRef<Extent> tail) {
  Shape result = shape.drop_back();
  llvm::append_range(result, tail);
  return result;
}

/// The operand `index` with `shape`, which is what `meaning` says.
Value operandShaped(const Context& c, size_t index, llvm::ArrayRef<Extent> shape, std::string_view meaning) {
  if (const Value x = c.conform(c.operand(index), shape)) return x;
  c.fail(fmt::format("found shape {}, expected {}: {}", shapeText(c.operand(index)), ir::formatShape(shape), meaning),
         {index});
}

/// The second operand, [tokens..., k], for the tokens of the first.
Value picksOfTokens(const Context& c) {
  c.checkRank(0, 1, frontend::kMaxModelRank - 1, "[tokens..., features]");
  c.integers(1);
  return operandShaped(c, 1, endingIn(shapeOf(c.operand()), Extent(c.width(1))), "the experts of each token");
}

/// Whether each token has different experts, all of which exist.
bool comesFromTopK(Value picks, int64_t experts) {
  auto best = picks.getDefiningOp<ir::TopKOp>();
  return best && best.getIndices() == picks && std::cmp_equal(best.getDim(), lastAxisOf(picks)) &&
         shapeOf(best.getInput()).back().upperBound() <= experts;
}

void guardPicks(const Context& c, Value picks, int64_t experts) {
  if (!comesFromTopK(picks, experts)) c.guardIndices(picks, experts);
}

ir::TopKOp bestAlongLastAxis(ir::Builder& b, Value scores, int64_t k) {
  const Shape shape = endingIn(shapeOf(scores), Extent(k));
  return b.make<ir::TopKOp>(b.tensor(shape), b.tensor(shape, DType::I64), scores, lastAxisOf(scores));
}

/// [..., k, `count`]: 1 where an index of [..., k] is that of the last axis.
Value oneHotPicks(ir::Builder& b, Value indices, int64_t count) {
  const Value column = b.reshape(indices, endingIn(shapeOf(indices), {shapeOf(indices).back(), 1}));
  return b.cast(b.equal(column, b.index(count)), DType::F32);
}

/// The scores, with -inf outside the `kept` groups whose two best have the largest sum.
Value withinBestGroups(ir::Builder& b, Value scores, int64_t groups, int64_t size, int64_t kept) {
  const llvm::ArrayRef<Extent> shape = shapeOf(scores);
  const Value grouped = b.reshape(scores, endingIn(shape, {groups, size}));
  const Value sums = b.sum(bestAlongLastAxis(b, grouped, std::min<int64_t>(size, 2)).getValues(), lastAxisOf(grouped));
  const Value best = bestAlongLastAxis(b, b.reshape(sums, endingIn(shape, Extent(groups))), kept).getIndices();
  const Value chosen = b.reshape(b.sum(oneHotPicks(b, best, groups), lastAxisOf(best)), endingIn(shape, {groups, 1}));
  return b.reshape(b.select(b.less(0, chosen), grouped, -std::numeric_limits<double>::infinity()), shape);
}

Value routeLayer(Context& c) {
  c.checkRank(0, 1, frontend::kMaxModelRank - 1, "[tokens..., experts]");
  const int64_t experts = c.width(), k = c.count("k"), groups = c.count("groups", 1);
  const int64_t kept = c.count("top_groups", groups), size = experts / groups;
  if (experts % groups != 0) c.fail(fmt::format("{} experts do not make {} equal groups", experts, groups), {0});
  if (kept > groups) c.fail(fmt::format("cannot pick {} of {} groups", kept, groups));
  if (k > kept * size) c.fail(fmt::format("cannot pick {} of {} experts", k, kept * size), {0});
  Value scores = c.floats();
  if (c.operandCount() > 1)
    scores = c.b.add(scores, c.asFloat(operandShaped(c, 1, Extent(experts), "a bias for each expert")));
  if (kept < groups) scores = withinBestGroups(c.b, scores, groups, size, kept);
  return bestAlongLastAxis(c.b, scores, k).getIndices();
}

Value routeWeights(Context& c) {
  const Value picks = picksOfTokens(c);
  guardPicks(c, picks, c.width());
  Value weights = gathered(c.b, c.floats(), lastAxisOf(picks), picks);
  const double eps = c.nonNegative("eps", 0), scale = c.nonNegative("scale", 1);
  if (c.flag("normalize", false)) weights = c.b.div(weights, c.b.add(c.b.sum(weights, lastAxisOf(picks)), eps));
  return scale == 1 ? weights : c.b.mul(weights, scale);
}

int64_t expertCount(const Context& c) {
  return frontend::readSize(c.layer.spec.required("experts"), *c.layer.sizes, 1, plan::kMaxExperts);
}

std::string routingKey(const std::string& layer) { return "the routing of " + layer; }

Value dispatchLayer(Context& c) {
  ir::Builder& b = c.b;
  const Value x = c.floats(), picks = picksOfTokens(c);
  const int64_t experts = expertCount(c);
  guardPicks(c, picks, experts);
  const Shape rows = {Extent::routed(c.layer.path, typeOf(picks).elements()), c.width()};
  c.checkLimits(rows);
  const Value positions = c.once(routingKey(c.layer.path), [&]() -> Value {
    return b
        .make<ir::SortByExpertOp>(picks.getType(), b.tensor(Extent(experts), DType::I64), picks, rows[0], Extent(0),
                                  comesFromTopK(picks, experts))
        .getPositions();
  });
  return b.make<ir::DispatchOp>(b.tensor(rows), x, positions, false, ir::ExtentAttr());
}

/// What made the order of the first operand's rows.
ir::SortByExpertOp sortOfRows(Context& c) {
  const ir::Atom* routing = ir::routingOf(c.floats());
  if (!routing || typeOf(c.operand()).rank() != 2) {
    c.fail(fmt::format("found shape {}, expected [rows, features] whose rows come from a 'dispatch' layer",
                       shapeText(c.operand())),
           {0});
  }
  return c.once(routingKey(routing->name), {}).getDefiningOp<ir::SortByExpertOp>();
}

/// `weight` is [experts, out, in].
Value multiplyByExpert(ir::Builder& b, Value rows, Value weight, Value offsets) {
  const ir::TensorType type = b.tensor({shapeOf(rows)[0], shapeOf(weight)[1]});
  auto turned = weight.getDefiningOp<ir::TransposeOp>();
  const bool storedInByOut = turned && turned.getPermutation().equals({0, 2, 1});
  if (storedInByOut) weight = turned.getInput();
  return b.make<ir::GroupedMatmulOp>(type, rows, weight, offsets, !storedInByOut, ir::ExtentAttr());
}

/// The weight, and the bias or null.
std::pair<Value, Value> groupedParameters(Context& c, int64_t experts, int64_t in) {
  if (c.operandCount() == 1) {
    const int64_t out = c.count("out_features");
    const plan::Initializer uniform{plan::Initializer::Kind::Uniform, 1 / std::sqrt(static_cast<double>(in))};
    const Value weight = c.parameter("weight", {experts, out, in}, uniform);
    return {weight, c.flag("bias", true) ? c.parameter("bias", {experts, out}, uniform) : Value()};
  }
  for (const char* key : {"out_features", "bias", "init"})
    if (c.find(key)) c.fail(fmt::format("'{}' cannot go with a weight that is an operand", key));
  c.checkRank(1, 3, 3, "[experts, out, in]");
  const Extent out = shapeOf(c.floats(1))[1];
  const Value weight = operandShaped(c, 1, {experts, out, in}, "a matrix for each expert");
  if (c.operandCount() == 2) return {weight, {}};
  return {weight, c.asFloat(operandShaped(c, 2, {experts, out}, "a bias for each expert"))};
}

Value groupedLinear(Context& c) {
  ir::Builder& b = c.b;
  const Value offsets = sortOfRows(c).getOffsets();
  const auto [weight, bias] = groupedParameters(c, *shapeOf(offsets)[0].asConstant(), c.width());
  const Extent rows = shapeOf(c.operand())[0];
  c.checkLimits({rows, shapeOf(weight)[1]});
  const Value product = multiplyByExpert(b, c.operand(), weight, offsets);
  if (!bias) return product;
  // A bias is the weight of one more feature, which is always 1.
  const Value ones = b.broadcast(b.constant(1), {rows, 1});
  return b.add(product, multiplyByExpert(b, ones, b.reshape(bias, endingIn(shapeOf(weight), Extent(1))), offsets));
}

Value combineLayer(Context& c) {
  ir::Builder& b = c.b;
  const Value positions = sortOfRows(c).getPositions();
  Value rows = c.operand();
  if (c.operandCount() > 1) {
    const Value weights = c.asFloat(operandShaped(c, 1, shapeOf(positions), "a weight for each pick"));
    const Value column =
        b.make<ir::DispatchOp>(b.tensor({shapeOf(rows)[0], 1}), weights, positions, true, ir::ExtentAttr());
    rows = b.mul(rows, column);
  }
  return b.make<ir::CombineOp>(b.tensor(endingIn(shapeOf(positions), shapeOf(rows)[1])), rows, positions, false,
                               ir::ExtentAttr());
}

/// The operand `index`, if the layer has it, as floats for the tokens of the first operand.
Value tokenMask(const Context& c, size_t index) {
  if (index >= c.operandCount()) return {};
  return c.asFloat(operandShaped(c, index, shapeOf(c.operand()).drop_back(), "a mask for each token"));
}

/// [1, experts]: the sum of [tokens..., ..., experts] over the tokens, by their `mask` unless that is null.
Value sumForEachExpert(ir::Builder& b, Value x, Value mask) {
  if (mask) {
    Shape shape = shapeOf(mask);
    shape.resize(typeOf(x).rank(), 1);
    x = b.mul(x, b.reshape(mask, shape));
  }
  std::vector<int32_t> leading(lastAxisOf(x));
  std::iota(leading.begin(), leading.end(), 0);
  return b.reshape(b.sum(x, leading), {1, shapeOf(x).back()});
}

Value expertLoad(Context& c) {
  c.checkRank(0, 1, frontend::kMaxModelRank - 1, "[tokens..., k]");
  const int64_t experts = expertCount(c);
  guardPicks(c, c.integers(), experts);
  return c.b.reshape(sumForEachExpert(c.b, oneHotPicks(c.b, c.operand(), experts), tokenMask(c, 1)), Extent(experts));
}

Value routerStatistics(Context& c) {
  ir::Builder& b = c.b;
  const Value picks = picksOfTokens(c), mask = tokenMask(c, 2);
  guardPicks(c, picks, c.width());
  const Value load = sumForEachExpert(b, oneHotPicks(b, picks, c.width()), mask);
  const Value sums = b.concat({load, sumForEachExpert(b, c.floats(), mask)}, 0);
  return b.div(sums, mask ? b.total(mask) : b.number(product(shapeOf(picks).drop_back())));
}

Value balancingLoss(Context& c) {
  ir::Builder& b = c.b;
  const int64_t experts = c.width();
  Value sum;
  for (size_t layer = 0; layer < c.operandCount(); ++layer) {
    const Value statistics = c.asFloat(operandShaped(c, layer, {2, experts}, "the result of 'router_statistics'"));
    sum = sum ? b.add(sum, statistics) : statistics;
  }
  const auto rows = b.split(b.div(sum, static_cast<double>(c.operandCount())), 0, {1, 1});
  return b.mul(b.total(b.mul(rows[0], rows[1])), static_cast<double>(experts));
}

}  // namespace

Family expertLayers() {
  return {
      {{"route", 1, 2, {"k", "groups", "top_groups"}}, routeLayer},
      {{"route_weights", 2, 2, {"normalize", "eps", "scale"}}, routeWeights},
      {{"dispatch", 2, 2, {"experts"}}, dispatchLayer},
      {{"grouped_linear", 1, 3, {"out_features", "bias", "init"}}, groupedLinear},
      {{"combine", 1, 2}, combineLayer},
      {{"expert_load", 1, 2, {"experts"}}, expertLoad},
      {{"router_statistics", 2, 3}, routerStatistics},
      {{"balancing_loss", 1, frontend::kMaxOperands}, balancingLoss},
  };
}

}  // namespace plait::layers
