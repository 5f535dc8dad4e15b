// Layers that are their parameters: linear, embedding and parameter. Also matmul.
#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "ir/frontend/json/limits.h"
#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/lora.h"
#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

/// Labels for the axes of a matmul that are not multiplied.
constexpr std::string_view kLeadingLabels = "abcdefgh";

Value linear(Context& c) {
  const Value x = c.floats();
  const int64_t in = c.width(), out = c.count("out_features");
  Shape result = shapeOf(x).vec();
  result.back() = out;
  c.checkLimits(result);
  const plan::Initializer uniform{plan::Initializer::Kind::Uniform, 1 / std::sqrt(static_cast<double>(in))};
  const Value weight = c.parameter("weight", {out, in}, uniform);
  return addAdapter(c, x, c.addBias(projected(c.b, x, weight), out, uniform));
}

std::optional<int64_t> paddingRow(const Context& c) {
  const auto field = c.find("padding_idx");
  if (!field || field->is<std::monostate>()) return std::nullopt;
  const int64_t rows = c.count("num_embeddings");
  return (frontend::readSize(*field, *c.layer.sizes, -rows, rows - 1) + rows) % rows;
}

Value embedding(Context& c) {
  const Value ids = c.integers();
  const int64_t rows = c.count("num_embeddings"), width = c.count("embedding_dim");
  Shape result = shapeOf(ids).vec();
  result.emplace_back(width);
  c.checkLimits(result);
  const std::optional<int64_t> padding = paddingRow(c);
  c.guardIndices(ids, rows);
  const plan::Initializer normal{plan::Initializer::Kind::Normal, 1, {}, padding.value_or(-1)};
  return c.b.gatherRows(c.parameter("weight", {rows, width}, normal), ids, padding);
}

/// The ids along the last axis are one bag. Padding does not count, and an empty bag gives zeros.
Value embeddingBag(Context& c) {
  enum Mode : uint8_t { kMean, kSum, kMax };
  ir::Builder& b = c.b;
  c.checkRank(0, 1, frontend::kMaxModelRank, "[..., ids of a bag]");
  const auto named = c.find("mode");
  const size_t mode = named ? named->choice({"mean", "sum", "max"}) : size_t{kMean};
  const Value rows = embedding(c);
  const int32_t axis = typeOf(rows).rank() - 2;
  Shape shape = shapeOf(rows);
  shape.back() = 1;
  const Value padding = b.integer(paddingRow(c).value_or(-1)), absent = b.equal(b.reshape(c.operand(), shape), padding);
  Value result = b.select(absent, 0, rows);
  if (mode == kMax) {
    result = gathered(b, result, axis,
                      firstLargest(b, b.select(absent, -std::numeric_limits<double>::infinity(), rows), axis));
  } else {
    result = b.sum(result, {axis});
  }
  if (mode == kMean) result = b.div(result, c.asFloat(b.map(Fn::Max, {b.sum(b.sub(1, absent), {axis}), 1})));
  shape = shapeOf(rows);
  shape.erase(shape.begin() + axis);
  return b.reshape(result, shape);
}

Value parameter(Context& c) {
  plan::State state;
  if (const auto dtype = c.find("dtype")) {
    std::vector<std::string> names;
    for (const DTypeInfo& info : kDTypes)
      if (!isFloat8(info.dtype)) names.emplace_back(info.name);
    state.dtype = *dtypeNamed(names[dtype->choice(names)]);
  }
  return c.declaredState(std::move(state));
}

/// One operand of a matmul, without the leading axes along which it is broadcast.
struct MatrixOperand {
  Shape shape;
  std::string labels;

  void add(const Extent& extent, char label) {
    shape.push_back(extent);
    labels += label;
  }
};

Value matmul(Context& c) {
  for (const size_t i : {0, 1}) c.checkRank(i, 2, frontend::kMaxModelRank, "at least two axes");
  const Value x = c.asFloat(c.operand(0)), y = typeOf(c.operand(0)).isFloat() ? c.asFloat(c.operand(1)) : c.floats(1);
  const llvm::ArrayRef<Extent> p = shapeOf(x), q = shapeOf(y);
  const auto mismatch = [&](std::string_view why) {
    c.fail(fmt::format("shapes {} and {} cannot be multiplied: {}", shapeText(x), shapeText(y), why), {0, 1});
  };
  MatrixOperand left, right, result;
  const size_t rank = std::max(p.size(), q.size());
  for (size_t back = rank; back > 2; --back) {
    const char label = kLeadingLabels[rank - back];
    const Extent first = back <= p.size() ? p[p.size() - back] : 1, second = back <= q.size() ? q[q.size() - back] : 1;
    if (first != 1 && second != 1 && !c.agree(first, second)) mismatch("their leading axes do not broadcast");
    result.add(first != 1 ? first : second, label);
    if (first != 1 || second == 1) left.add(result.shape.back(), label);
    if (second != 1) right.add(result.shape.back(), label);
  }
  const Extent &rows = p[p.size() - 2], &columns = q.back();
  if (!c.agree(p.back(), q[q.size() - 2])) {
    mismatch(fmt::format("{} columns meet {} rows", p.back().str(), q[q.size() - 2].str()));
  }
  left.add(rows, 'm');
  left.add(p.back(), 'k');
  right.add(p.back(), 'k');
  right.add(columns, 'n');
  result.add(rows, 'm');
  result.add(columns, 'n');
  c.checkLimits(result.shape);
  const Value lhs = c.b.reshape(x, left.shape), rhs = c.b.reshape(y, right.shape);
  return c.b.contract(lhs, left.labels, rhs, right.labels, result.labels);
}

}  // namespace

Family weightedLayers() {
  return {
      {{"linear", 1, 1, {"out_features", "bias", "init", "lora"}}, linear},
      {{"embedding", 1, 1, {"num_embeddings", "embedding_dim", "padding_idx", "init"}}, embedding},
      {{"embedding_bag", 1, 1, {"num_embeddings", "embedding_dim", "mode", "padding_idx", "init"}}, embeddingBag},
      {{"parameter", 0, 0, {"shape", "dtype", "init"}}, parameter},
      {{"matmul", 2, 2}, matmul},
  };
}

}  // namespace plait::layers
