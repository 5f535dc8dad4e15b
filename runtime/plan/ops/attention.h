// softmax(scale × q kᵀ + bias) v for each head, and its gradients. ir/attention_ops.td has the meaning.
//
// Tensors have the axes [batch, position, head × size]. Local query head h reads local key-value head
// (first_head + h) / heads_per_kv. A query that sees no key gives zeros, and no gradient. The meaning of the statistics
// is the back end's own. Local query i stands at position first_query + i among the keys. The gradients are written
// whole: `dk` and `dv` are zeros for a head that no local query head reads, and `d_bias` for a hidden pair.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "runtime/plan/schema.h"

namespace plait::plan {

/// The random bits that decide whether a key's probability is dropped, in the row that has `seed`. Seeds come from
/// Philox, which would cost more than the attention itself if it ran for each pair. This is MurmurHash3's finaliser,
/// with one half of the seed going in before each multiplication.
constexpr uint32_t dropoutBits(int64_t seed, int64_t key) {
  uint32_t bits = static_cast<uint32_t>(seed) + static_cast<uint32_t>(key) * 0x9e3779b9U;
  bits = (bits ^ bits >> 16) * 0x85ebca6bU + static_cast<uint32_t>(seed >> 32);
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return bits ^ bits >> 16;
}

/// The operands and attributes of a call of either op as fields.
struct Attention {
  struct Gradients {
    View dOut;
    View dq;
    View dk;
    View dv;
    std::optional<Address> dBias;
  };
  struct Documents {
    View ofQueries;
    View ofKeys;
  };
  /// Query i may see the keys from i - `before` to i + `after`. With a `firstQuery`, `before` can be negative.
  struct Band {
    int64_t before;
    int64_t after;
  };
  Extent batch = Extent::One;
  Extent queries = Extent::One;
  Extent keys = Extent::One;
  Extent heads = Extent::One;
  Extent keyWidth = Extent::One;  ///< The key-value heads times `headSize`.
  Extent firstHead = Extent::Zero;
  Extent firstQuery = Extent::Zero;
  int64_t headsPerKv = 1;
  int64_t headSize = 1;
  int64_t valueSize = 1;
  bool causal = false;
  int64_t window = 0;  ///< 0 for none; `softCap` likewise.
  double scale = 1;
  double softCap = 0;
  double dropout = 0;
  View q;
  View k;
  View v;
  std::optional<View> mask;
  std::optional<Documents> documents;
  std::optional<Operand> bias;
  std::optional<Address> seeds;
  View out;  ///< Read where there are `gradients`, else written; `statistics` likewise.
  Address statistics;
  std::optional<Gradients> gradients;
  bool tf32 = false;  ///< The factors of its f32 matmuls may be rounded to TF32.

  static Attention of(const Call& call) {
    const Operand& q = call["q"];
    const Operand& k = call["k"];
    Attention op{.batch = q.shape[0],
                 .queries = q.shape[1],
                 .keys = k.shape[1],
                 .heads = call["statistics"].shape[1],
                 .keyWidth = k.shape[2],
                 .firstHead = call.attribute<Extent>("first_head"),
                 .firstQuery = call.attribute<Extent>("first_query", Extent::Zero),
                 .headsPerKv = call.attribute<int64_t>("heads_per_kv", 1),
                 .headSize = call.attribute<int64_t>("head_size"),
                 .causal = call.flag("causal"),
                 .window = call.attribute<int64_t>("window"),
                 .softCap = call.attribute<double>("soft_cap"),
                 .dropout = call.attribute<double>("dropout"),
                 .q = q.view,
                 .k = k.view,
                 .v = call["v"].view,
                 .out = call["out"].view,
                 .statistics = call["statistics"].view.address};
    op.tf32 = call.flag("tf32");
    op.valueSize = call.attribute<int64_t>("value_size", op.headSize);
    op.scale = call.attribute<double>("scale", 1 / std::sqrt(static_cast<double>(op.headSize)));
    if (const Operand* mask = call.find("mask")) op.mask = mask->view;
    if (const Operand* ofKeys = call.find("key_documents")) op.documents = {call["query_documents"].view, ofKeys->view};
    if (const Operand* bias = call.find("bias")) op.bias = *bias;
    if (const Operand* seeds = call.find("seeds")) op.seeds = seeds->view.address;
    if (const Operand* dOut = call.find("d_out")) {
      op.gradients = {dOut->view, call["dq"].view, call["dk"].view, call["dv"].view};
      if (const Operand* dBias = call.find("d_bias")) op.gradients->dBias = dBias->view.address;
    }
    return op;
  }

  /// q, k, v and out, and then any gradients in the order of their fields.
  std::vector<const View*> sequences() const {
    std::vector<const View*> views{&q, &k, &v, &out};
    if (gradients) views.insert(views.end(), {&gradients->dOut, &gradients->dq, &gradients->dk, &gradients->dv});
    return views;
  }

  int64_t kvHeads(const ExtentValues& values) const { return values[keyWidth] / headSize; }

  Band band(const ExtentValues& values) const {
    const int64_t first = values[firstQuery];
    const int64_t all = std::max(first + values[queries], values[keys]);
    const int64_t reach = window == 0 ? all : std::min(window - 1, all);
    return {reach - first, (causal ? 0 : reach) + first};
  }

  /// Along batch, heads, queries and keys; 0 where it repeats.
  std::array<int64_t, 4> biasStrides(const ExtentValues& values) const {
    std::array<int64_t, 4> strides{};
    for (size_t axis = 0; bias && axis < strides.size(); ++axis)
      strides[axis] = values[bias->shape[axis]] == 1 ? 0 : values[bias->view.strides[axis]];
    return strides;
  }

  /// A probability is dropped if its `dropoutBits` are below this, and is else multiplied by `keptScale`.
  uint32_t droppedBelow() const { return static_cast<uint32_t>(std::min(dropout * 0x1p32, 0x1p32 - 1)); }
  float keptScale() const { return dropout == 1 ? 0 : static_cast<float>(1 / (1 - dropout)); }
  /// Whether its inputs, and not only positions, say which keys a query sees.
  bool hidesByData() const { return mask || documents; }

  static void check(const Call& call) {
    const auto has = [&](std::string_view operand) { return call.find(operand) != nullptr; };
    require(has("query_documents") == has("key_documents"), "it has documents on one side only");
    const Attention op = of(call);
    require(op.headsPerKv >= 1 && op.headSize >= 1 && op.valueSize >= 1, "its heads are empty");
    require(op.window >= 0 && op.softCap >= 0, "its window or cap is negative");
    require(op.dropout >= 0 && op.dropout <= 1 && has("seeds") == (op.dropout > 0), "its dropout is impossible");
    require(op.bias ? op.bias->shape.size() == 4 : !has("d_bias"), "it needs a bias with four axes");
  }

  static void checkSizes(const Call& call, const ExtentValues& values) {
    const Attention op = of(call);
    const __int128 heads = values[op.heads];
    const __int128 kvHeads = op.kvHeads(values);
    const auto width = [&](std::string_view operand) { return values[call[operand].shape[2]]; };
    require(heads * op.headSize == width("q") && kvHeads * op.headSize == width("k") &&
                kvHeads * op.valueSize == width("v") && heads * op.valueSize == width("out"),
            "its operands do not consist of its heads");
    const int64_t first = values[op.firstHead];
    require(heads == 0 || (first >= 0 && (first + heads - 1) / op.headsPerKv < kvHeads),
            "a query head has no key-value head");
    constexpr int64_t kMaxPosition = int64_t{1} << 48;
    require(values[op.firstQuery] >= 0 && values[op.firstQuery] <= kMaxPosition, "its first query is impossible");
    const std::array scores{op.batch, op.heads, op.queries, op.keys};
    for (size_t axis = 0; op.bias && axis < scores.size(); ++axis) {
      const int64_t size = values[op.bias->shape[axis]];
      require(size == 1 || size == values[scores[axis]], "its bias does not fit its scores");
    }
  }
};

struct AttentionShape {
  double batch = 1;
  double heads = 1;
  double kvHeads = 1;
  double queries = 1;
  double keys = 1;
  double headSize = 1;  ///< The mean of the keys' and the values'.
  bool causal = false;
  bool backward = false;
  Precision precision = Precision::F32;
  double window = 0;
  std::optional<double> firstQuery = {};  ///< Only where the call has a part of the queries.

  static AttentionShape of(const SizedCall& call) {
    const std::vector<double>& q = call["q"].shape;
    const std::vector<double>& k = call["k"].shape;
    const double headSize = call.attribute("head_size");
    const double valueSize = call.attribute("value_size");
    const bool isPart =
        std::ranges::any_of(call.attributes, [](const auto& own) { return own.first == "first_query"; });
    return {.batch = q[0],
            .heads = q[2] / headSize,
            .kvHeads = k[2] / headSize,
            .queries = q[1],
            .keys = k[1],
            .headSize = valueSize == 0 ? headSize : (headSize + valueSize) / 2,
            .causal = call.attribute("causal") != 0,
            .backward = call.op == "attention_grad",
            .precision = call.precisionOf("q"),
            .window = call.attribute("window"),
            .firstQuery = isPart ? std::optional(call.attribute("first_query")) : std::nullopt};
  }

  /// The share of the scores that causality and the window leave. Masks and documents are not known before a call.
  double seenShare() const {
    if (firstQuery && keys > 0) {
      const double middle = std::min(*firstQuery + queries / 2, keys);
      const double farthest = window == 0 ? keys : window;
      return (std::min(middle, farthest) + (causal ? 0 : std::min(keys - middle, farthest))) / keys;
    }
    const double reach = window == 0 || window >= keys ? 1 : window / keys;
    return (causal ? 1 : 2) * (reach - reach * reach / 2);
  }

  double scores() const { return batch * heads * queries * keys; }
  /// Two matmuls over all keys, and four for the gradients. Computing the scores again is a machine's own choice.
  double flops() const { return (backward ? 8 : 4) * scores() * headSize; }
  double bytes() const {
    return (backward ? 4 : 2) * batch * (heads * queries + kvHeads * keys) * headSize * operandWidth(precision);
  }
};

namespace ops {

inline std::vector<OpSchema> attention() {
  using Kind = AttributeSchema::Kind;
  const auto sequences = [](std::string_view name, std::string_view positions, std::string_view width) {
    return OperandSchema{name, TypeRule::Narrow, Layout::DenseRows, {"batch", positions, width}};
  };
  const auto like = [](OperandSchema other, std::string_view name) {
    other.name = name;
    return other;
  };
  const OperandSchema q = sequences("q", "queries", "query width");
  const OperandSchema k = sequences("k", "keys", "key width");
  const OperandSchema v = sequences("v", "keys", "value width");
  const OperandSchema out = sequences("out", "queries", "result width");
  const OperandSchema statistics{"statistics", TypeRule::F32, Layout::Dense, {"batch", "heads", "queries"}};
  const auto withExtras = [&](std::vector<OperandSchema> inputs) {
    inputs.insert(inputs.end(), {{"mask", TypeRule::Any, Layout::Strided, {"batch", "keys"}, true},
                                 {"query_documents", TypeRule::I64, Layout::Strided, {"batch", "queries"}, true},
                                 {"key_documents", TypeRule::I64, Layout::Strided, {"batch", "keys"}, true},
                                 {"bias", TypeRule::F32, Layout::Strided, {}, true},
                                 {"seeds", TypeRule::I64, Layout::Dense, statistics.axes, true}});
    return inputs;
  };
  const OpSchema forward{.name = "attention",
                         .category = "attention",
                         .label = "attention",
                         .inputs = withExtras({q, k, v}),
                         .results = {out, statistics},
                         .attributes = {{"head_size"},
                                        {"heads_per_kv"},
                                        {"causal"},
                                        {"first_head", Kind::Extent},
                                        {"value_size"},
                                        {"window"},
                                        {"scale", Kind::Real},
                                        {"soft_cap", Kind::Real},
                                        {"dropout", Kind::Real},
                                        {"first_query", Kind::Extent},
                                        {"tf32"}},
                         .check = Attention::check,
                         .checkSizes = Attention::checkSizes,
                         .cost =
                             [](const SizedCall& call) {
                               const AttentionShape shape = AttentionShape::of(call);
                               return Cost{shape.flops(), shape.flops() * (1 - shape.seenShare()), shape.bytes()};
                             },
                         .seconds = [](const SizedCall& call,
                                       const Machine& machine) { return machine.attention(AttentionShape::of(call)); }};
  OpSchema backward = forward;
  backward.name = "attention_grad";
  backward.inputs = withExtras({q, k, v, out, statistics, like(out, "d_out")});
  backward.results = {like(q, "dq"),
                      like(k, "dk"),
                      like(v, "dv"),
                      {"d_bias", TypeRule::F32, Layout::Dense, {"batch", "heads", "queries", "keys"}, true}};
  return {forward, backward};
}

}  // namespace ops
}  // namespace plait::plan
