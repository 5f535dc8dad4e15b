// Scaled dot-product attention.
#include <fmt/core.h>

#include <map>

#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

int64_t headSize(const Context& c, int64_t heads) {
  c.checkRank(0, 3, 3, "[batch, positions, heads * head size]");
  if (c.width() % heads != 0) {
    c.fail(fmt::format("{} heads do not divide the last axis of {}", heads, shapeText(c.operand())), {0});
  }
  return c.width() / heads;
}

/// Operand `index` with `shape`. One row serves the whole batch.
Value attentionOperand(const Context& c, size_t index, Shape shape, std::string_view role) {
  const Value x = index < 3 ? c.floats(index) : c.operand(index);
  const Extent rows = shape[0];
  if (!shapeOf(x).empty() && shapeOf(x)[0] == 1) shape[0] = 1;
  const Value conformed = c.conform(x, shape);
  shape[0] = rows;
  if (!conformed)
    c.fail(fmt::format("{} has shape {}, expected {}", role, shapeText(x), ir::formatShape(shape)), {index});
  c.checkLimits(shape);
  return c.b.broadcast(conformed, shape);
}

/// The operands after the query, key and value, by their names in `given`.
std::map<std::string, size_t> givenOperands(const Context& c) {
  const std::optional<json::Field> given = c.find("given");
  if (!given && c.operandCount() <= 4) {
    if (c.operandCount() == 3) return {};
    return {{"mask", 3}};
  }
  std::map<std::string, size_t> indices;
  for (const json::Field& field : given ? given->list() : std::vector<json::Field>()) {
    field.choice({"mask", "documents", "bias"});
    const std::string& name = field.string();
    if (!indices.emplace(name, 3 + indices.size()).second) c.fail(fmt::format("'given' names '{}' twice", name));
  }
  if (indices.size() + 3 != c.operandCount()) {
    c.fail(fmt::format("it has {} operands after the query, key and value, but 'given' names {}", c.operandCount() - 3,
                       indices.size()));
  }
  return indices;
}

/// With four axes, and still 1 along those in which it repeats.
Value biasOperand(const Context& c, size_t index, const Shape& scores) {
  const Value x = c.floats(index);
  Value conformed;
  if (shapeOf(x).size() <= scores.size()) {
    Shape own(scores.size() - shapeOf(x).size(), 1);
    llvm::append_range(own, shapeOf(x));
    Shape wanted = own;
    for (auto [extent, ofScores] : llvm::zip(wanted, scores)) {
      if (extent != 1) extent = ofScores;
    }
    conformed = c.conform(c.b.reshape(x, own), wanted);
  }
  if (!conformed) {
    c.fail(fmt::format("the bias has shape {}, which does not broadcast to the scores' {}", shapeText(x),
                       ir::formatShape(scores)),
           {index});
  }
  return conformed;
}

/// 24 random bits in each half of an integer.
Value dropoutSeeds(ir::Builder& b, llvm::ArrayRef<Extent> shape) {
  const auto half = [&](int64_t draw) { return b.cast(b.mul(b.random(shape, draw), 0x1p24), DType::I64); };
  const Value low = half(0);
  return b.add(low, b.mul(half(1), 0x1p32));
}

Value attention(Context& c) {
  const int64_t heads = c.count("heads"), kvHeads = c.count("kv_heads", heads), size = headSize(c, heads);
  if (heads % kvHeads != 0) c.fail(fmt::format("'kv_heads' is {}, which does not divide the {} heads", kvHeads, heads));
  c.checkRank(1, 3, 3, "[batch, keys, kv_heads * head size]");
  const llvm::ArrayRef<Extent> queries = shapeOf(c.operand(0)), keys = shapeOf(c.operand(1));
  const Extent rows = queries[0] == 1 ? keys[0] : queries[0];
  const int64_t valueSize = c.count("value_size", size);
  const Value q = attentionOperand(c, 0, {rows, queries[1], queries[2]}, "the query");
  const Value k = attentionOperand(c, 1, {rows, keys[1], kvHeads * size}, "the key");
  const Value v = attentionOperand(c, 2, {rows, keys[1], Extent(kvHeads) * valueSize}, "the value");
  const Shape result{rows, queries[1], Extent(heads) * valueSize}, statistics{rows, heads, queries[1]};
  c.checkLimits(result);

  Value mask, queryDocuments, keyDocuments, bias;
  for (const auto& [name, index] : givenOperands(c)) {
    if (name == "mask") mask = attentionOperand(c, index, {rows, keys[1]}, "the mask");
    if (name == "bias") bias = biasOperand(c, index, {rows, heads, queries[1], keys[1]});
    if (name == "documents") {
      c.integers(index);
      queryDocuments = attentionOperand(c, index, {rows, queries[1]}, "the tensor of documents");
      keyDocuments = attentionOperand(c, index, {rows, keys[1]}, "the tensor of documents");
    }
  }
  const double dropout = c.fraction("dropout", 0);
  const Value seeds = c.training && dropout > 0 ? dropoutSeeds(c.b, statistics) : Value();

  auto op = c.b.make<ir::AttentionOp>(c.b.tensor(result), c.b.tensor(statistics), q, k, v, mask, queryDocuments,
                                      keyDocuments, bias, seeds, size, heads / kvHeads, c.flag("causal", false),
                                      Extent(0), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  if (valueSize != size) op.setValueSize(valueSize);
  if (c.find("window")) op.setWindow(c.count("window"));
  if (const auto scale = c.find("scale")) op.setScale(llvm::APFloat(scale->number()));
  if (const auto cap = c.find("soft_cap")) op.setSoftCap(llvm::APFloat(cap->numberAbove(0)));
  if (seeds) op.setDropout(llvm::APFloat(dropout));
  return op.getOut();
}

}  // namespace

Family attentionLayers() {
  return {
      {{"attention",
        3,
        6,
        {"heads", "kv_heads", "value_size", "causal", "window", "scale", "soft_cap", "dropout", "given"}},
       attention},
  };
}

}  // namespace plait::layers
