// Attention and its gradients.
#include <limits>
#include <numeric>

#include "tests/runtime/backend/backend_test.h"

namespace plait::testing {
namespace {

using enum plan::DType;

enum class Mask : uint8_t { None, Scattered, RightPadded, LeftPadded };

struct Heads {
  int64_t batch, queries, keys, heads, size;
  plan::DType dtype = F32;
  bool causal = false;
  Mask mask = Mask::None;
  plan::DType maskType = I64;
  int64_t kvHeads = heads;
  int64_t perKv = 1;
  int64_t firstHead = 0;
  Layout layout = Layout::Dense;
  int64_t valueSize = size;
  int64_t window = 0;
  std::optional<double> scale;
  double softCap = 0;
  double dropout = 0;
  Fill documents;
  Shape bias;
  Fill biasFill = uniform(-2, 2);
  bool biasTrains = false;
  int64_t firstQuery = 0;
};

/// For rows of `length`. Sample s is cut into documents of `sizes[s]` positions.
Fill documentsOf(int64_t length, const Shape& sizes) {
  std::vector<double> values;
  for (int64_t size : sizes) {
    for (int64_t position = 0; position < length; ++position) values.push_back(static_cast<int>(position / size) - 1);
  }
  return cycle(values);
}

/// With padding, the first sample has no key at all and each later one has more.
Fill maskFill(const Heads& h) {
  if (h.mask == Mask::Scattered) return integers(0, 2);
  std::vector<double> values;
  for (int64_t sample = 0; sample < h.batch; ++sample) {
    for (int64_t key = 0; key < h.keys; ++key) {
      int64_t place = h.mask == Mask::RightPadded ? key : h.keys - 1 - key;
      values.push_back(place * h.batch < sample * (h.keys + 7) ? 1 : 0);
    }
  }
  return cycle(values);
}

/// Adds the forward pass, and its gradient.
void add(Rig& rig, const Heads& h) {
  rig.begin("attention " + describe({h.batch, h.queries, h.keys, h.heads, h.size}) + " " + describe(h.dtype) +
            (h.causal ? " causal" : "") + " mask " + std::to_string(static_cast<int>(h.mask)) + " kv " +
            describe({h.kvHeads, h.perKv, h.firstHead}) + " " + describe(h.layout) + " window " +
            std::to_string(h.window) + (h.documents ? " documents" : "") + " bias " + describe(h.bias) +
            (h.softCap > 0 ? " cap" : "") + (h.dropout > 0 ? " dropout" : "") + " from " +
            std::to_string(h.firstQuery));
  auto operand = [&](const char* name, plan::DType dtype, const Shape& shape, Layout layout, Fill fill) {
    return plan::Operand{name, rig.view(name, dtype, shape, layout, Form::Constant, std::move(fill)),
                         rig.extents(shape, Form::VariableRows)};
  };
  auto byQuery = [&](const char* name, int64_t size, Fill fill = {}) {
    return operand(name, h.dtype, {h.batch, h.queries, h.heads * size}, h.layout, std::move(fill));
  };
  auto byKey = [&](const char* name, int64_t size, Fill fill = {}) {
    return operand(name, h.dtype, {h.batch, h.keys, h.kvHeads * size}, h.layout, std::move(fill));
  };
  auto dense = [&](const char* name, plan::DType dtype, const Shape& shape, Fill fill = {}) {
    const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
    return plan::Operand{
        name, {rig.buffer(name, dtype, count, std::move(fill))}, rig.extents(shape, Form::VariableRows)};
  };
  const Shape rows{h.batch, h.heads, h.queries};
  std::vector<plan::Operand> operands{byQuery("q", h.size, uniform(-2, 2)), byKey("k", h.size, uniform(-2, 2)),
                                      byKey("v", h.valueSize, uniform()), byQuery("out", h.valueSize),
                                      dense("statistics", F32, rows)};
  if (h.mask != Mask::None)
    operands.push_back(operand("mask", h.maskType, {h.batch, h.keys}, Layout::Dense, maskFill(h)));
  if (h.documents) {
    operands.push_back(operand("query_documents", I64, {h.batch, h.queries}, Layout::Dense, h.documents));
    operands.push_back(operand("key_documents", I64, {h.batch, h.keys}, Layout::Dense, h.documents));
  }
  if (!h.bias.empty()) operands.push_back(operand("bias", F32, h.bias, Layout::Dense, h.biasFill));
  if (h.dropout > 0) operands.push_back(dense("seeds", I64, rows, integers(0, int64_t{1} << 52)));
  std::vector<plan::Attribute> attributes{{"head_size", h.size},         {"heads_per_kv", h.perKv},
                                          {"causal", int64_t{h.causal}}, {"first_head", rig.constant(h.firstHead)},
                                          {"value_size", h.valueSize},   {"window", h.window},
                                          {"soft_cap", h.softCap},       {"dropout", h.dropout}};
  if (h.firstQuery != 0) attributes.push_back({"first_query", rig.constant(h.firstQuery)});
  if (rig.plan.precision == plan::Precision::TF32) attributes.push_back({"tf32", int64_t{1}});
  if (h.scale) attributes.push_back({"scale", *h.scale});
  rig.add(plan::makeCall("attention", operands, attributes));
  operands.insert(operands.end(), {byQuery("d_out", h.valueSize, uniform()), byQuery("dq", h.size), byKey("dk", h.size),
                                   byKey("dv", h.valueSize)});
  if (h.biasTrains) operands.push_back(dense("d_bias", F32, {h.batch, h.heads, h.queries, h.keys}));
  rig.add(plan::makeCall("attention_grad", operands, attributes));
}

TEST_P(BackendTest, AttentionShapes) {
  Rig rig;
  for (plan::DType dtype : {F32, BF16}) {
    for (bool causal : {false, true}) {
      std::vector<Shape> shapes = {{1, 1, 1, 1, 1},      {2, 7, 7, 3, 5},   {2, 5, 40, 2, 8}, {1, 40, 5, 2, 8},
                                   {1, 150, 150, 1, 12}, {1, 6, 6, 1, 200}, {0, 4, 4, 2, 8},  {2, 0, 4, 2, 8},
                                   {2, 4, 0, 2, 8},      {2, 4, 4, 0, 8}};
      for (const Shape& s : shapes) add(rig, Heads{s[0], s[1], s[2], s[3], s[4], dtype, causal});
    }
    add(rig,
        Heads{.batch = 2, .queries = 9, .keys = 9, .heads = 2, .size = 8, .dtype = dtype, .layout = Layout::Padded});
  }
  check(rig);
}

TEST_P(BackendTest, AttentionMasks) {
  Rig rig;
  for (bool causal : {false, true}) {
    for (Mask mask : {Mask::Scattered, Mask::RightPadded, Mask::LeftPadded}) {
      for (plan::DType type : {I64, F32, BF16, I32, Bool})
        add(rig, Heads{3, 13, 13, 2, 6, type == BF16 ? BF16 : F32, causal, mask, type});
    }
    add(rig, Heads{2, 140, 140, 1, 4, F32, causal, Mask::LeftPadded});
  }
  check(rig);
}

TEST_P(BackendTest, AttentionGroupedHeads) {
  Rig rig;
  for (plan::DType dtype : {F32, BF16}) {
    // Heads, key-value heads, heads for each, first head. In the last two, a key-value head has no reader.
    for (const Shape& s :
         std::vector<Shape>{{4, 2, 2, 0}, {3, 1, 3, 0}, {3, 2, 4, 2}, {1, 1, 4, 3}, {2, 2, 4, 1}, {0, 1, 2, 0}}) {
      add(rig, Heads{2, 10, 10, s[0], 8, dtype, true, Mask::None, I64, s[1], s[2], s[3]});
    }
  }
  check(rig);
}

/// The shapes that a GPU gives to its fused library kernels.
TEST_P(BackendTest, AttentionOfTransformers) {
  Rig rig;
  add(rig, Heads{2, 128, 128, 2, 64, BF16, true, Mask::None, I64, 2, 1, 0, Layout::Aligned});
  add(rig, Heads{1, 72, 72, 4, 64, BF16, true, Mask::None, I64, 2, 2});
  add(rig, Heads{1, 33, 50, 1, 128, BF16});
  add(rig, Heads{3, 64, 64, 1, 64, BF16, false, Mask::RightPadded});
  add(rig, Heads{3, 45, 45, 1, 64, BF16, true, Mask::LeftPadded});
  add(rig, Heads{2, 200, 200, 2, 64, BF16, true, Mask::RightPadded, I64, 1, 2});
  add(rig, Heads{1, 256, 256, 1, 64, BF16, true});
  add(rig, Heads{2, 128, 128, 1, 64, BF16, false, Mask::Scattered});
  add(rig, Heads{1, 192, 192, 1, 64, BF16, false, Mask::Scattered});
  checkBothKernels(rig);
}

TEST_P(BackendTest, AttentionInTf32) {
  Rig rig;
  rig.plan.precision = plan::Precision::TF32;
  add(rig, Heads{2, 130, 130, 2, 64, F32, true, Mask::RightPadded, I64, 1, 2, 0, Layout::Aligned});
  add(rig, Heads{1, 33, 50, 1, 128});
  add(rig, Heads{.batch = 2,
                 .queries = 70,
                 .keys = 70,
                 .heads = 1,
                 .size = 12,
                 .valueSize = 20,
                 .softCap = 5,
                 .dropout = 0.25,
                 .bias = {1, 1, 70, 70},
                 .biasTrains = true});
  // These do not suit the tensor cores.
  add(rig, Heads{1, 9, 9, 2, 6});
  add(rig, Heads{1, 9, 9, 1, 132});
  add(rig, Heads{.batch = 2, .queries = 9, .keys = 9, .heads = 2, .size = 8, .layout = Layout::Padded});
  check(rig);
}

TEST_P(BackendTest, AttentionWindows) {
  Rig rig;
  for (plan::DType dtype : {F32, BF16}) {
    for (bool causal : {false, true}) {
      for (int64_t window : {1, 5, 130, 999})
        add(rig, Heads{.batch = 1,
                       .queries = 200,
                       .keys = 200,
                       .heads = 1,
                       .size = 8,
                       .dtype = dtype,
                       .causal = causal,
                       .window = window});
      add(rig, Heads{.batch = 1,
                     .queries = 140,
                     .keys = 30,
                     .heads = 1,
                     .size = 8,
                     .dtype = dtype,
                     .causal = causal,
                     .window = 9});
    }
  }
  // Padding that leaves the last queries no key, a few, and all.
  add(rig, Heads{.batch = 4,
                 .queries = 192,
                 .keys = 192,
                 .heads = 1,
                 .size = 64,
                 .dtype = BF16,
                 .causal = true,
                 .mask = Mask::RightPadded,
                 .window = 70});
  checkBothKernels(rig);
}

/// As a context shard has them: some of the queries, and all keys.
TEST_P(BackendTest, AttentionOfLaterQueries) {
  Rig rig;
  for (plan::DType dtype : {F32, BF16}) {
    for (auto [causal, window] : {std::pair{true, 0}, {true, 20}, {false, 20}}) {
      for (int64_t first : {3, 130, 250})
        add(rig, Heads{.batch = 1,
                       .queries = 70,
                       .keys = 200,
                       .heads = 1,
                       .size = 8,
                       .dtype = dtype,
                       .causal = causal,
                       .window = window,
                       .firstQuery = first});
    }
    add(rig, Heads{.batch = 2,
                   .queries = 40,
                   .keys = 140,
                   .heads = 1,
                   .size = 8,
                   .dtype = dtype,
                   .causal = true,
                   .mask = Mask::RightPadded,
                   .dropout = 0.2,
                   .documents = integers(0, 2),
                   .bias = {1, 1, 40, 140},
                   .biasTrains = true,
                   .firstQuery = 77});
  }
  // A GPU gives these to cuDNN, with only the keys that they see.
  for (auto [batch, first] : {std::pair{2, 64}, {1, 192}, {1, 37}})
    add(rig, Heads{.batch = batch,
                   .queries = 64,
                   .keys = 256,
                   .heads = 1,
                   .size = 64,
                   .dtype = BF16,
                   .causal = true,
                   .firstQuery = first});
  // Also with a window, and for the samples whose padding starts after the last query.
  for (auto [first, window] : {std::pair{0, 0}, {0, 40}, {100, 0}, {320, 0}, {64, 100}, {320, 70}})
    add(rig, Heads{.batch = 4,
                   .queries = 64,
                   .keys = 512,
                   .heads = 2,
                   .size = 64,
                   .dtype = BF16,
                   .causal = true,
                   .mask = first == 64 ? Mask::None : Mask::RightPadded,
                   .kvHeads = 1,
                   .perKv = 2,
                   .window = window,
                   .firstQuery = first});
  checkBothKernels(rig);
}

/// Compute capability 9.0 has kernels of its own for these. The reference takes too long to repeat it for other
/// targets.
TEST_P(BackendTest, AttentionForHopper) {
  if (GetParam() != Target::Cuda) GTEST_SKIP() << "only a GPU has these kernels";
  Rig rig;
  rig.matmuls = MatmulKernels::Own;
  for (const int64_t size : {64, 128}) {
    const auto with = [&](int64_t batch, int64_t queries, int64_t keys, const auto& change) {
      Heads heads{.batch = batch, .queries = queries, .keys = keys, .heads = 1, .size = size, .dtype = BF16};
      change(heads);
      add(rig, heads);
    };
    with(1, 1, 1, [](Heads&) {});
    with(1, 70, 389, [](Heads& h) { h.scale = 0.3; });
    with(2, 321, 321, [](Heads& h) { h.causal = true, h.layout = Layout::Aligned; });
    with(1, 65, 300, [](Heads& h) { h.causal = true, h.window = 50, h.firstQuery = 190; });
    // The last queries see no key.
    with(1, 400, 130, [](Heads& h) { h.window = 70; });
    for (const Mask mask : {Mask::Scattered, Mask::RightPadded, Mask::LeftPadded})
      with(3, 70, 330, [&](Heads& h) { h.mask = mask, h.causal = mask == Mask::LeftPadded, h.firstQuery = 200; });
    with(3, 300, 300, [](Heads& h) { h.causal = true, h.documents = documentsOf(300, {37, 300, 128}); });
    // Documents that come back, and ones that no key has.
    with(1, 200, 450, [](Heads& h) { h.documents = cycle({5, -1, 7, 5, 9, 5, 2}, 70); });
    with(1, 40, 140, [](Heads& h) { h.documents = integers(0, 40), h.mask = Mask::Scattered; });
    // A shard that begins inside a run of heads, and whose last key-value head has no reader.
    with(1, 140, 140, [](Heads& h) { h.heads = 3, h.kvHeads = 3, h.perKv = 4, h.firstHead = 2, h.causal = true; });
    // More items than multiprocessors, in several sections.
    with(5, 3, 130, [](Heads& h) { h.heads = h.kvHeads = 83; });
    with(2, 150, 270, [](Heads& h) { h.dropout = 0.3, h.mask = Mask::RightPadded; });
    with(1, 20, 20, [](Heads& h) { h.dropout = 1; });
  }
  // Heads that the kernels pad. Some queries see no key, and some keys no query.
  for (const int64_t size : {8, 40, 72, 96})
    add(rig, Heads{.batch = 3,
                   .queries = 70,
                   .keys = 260,
                   .heads = 2,
                   .size = size,
                   .dtype = BF16,
                   .mask = Mask::RightPadded,
                   .layout = Layout::Aligned});
  // More tiles than a warp looks at, at once.
  add(rig, Heads{.batch = 1,
                 .queries = 2200,
                 .keys = 2200,
                 .heads = 1,
                 .size = 64,
                 .dtype = BF16,
                 .documents = documentsOf(2200, {150})});
  check(rig);
}

TEST_P(BackendTest, AttentionDocuments) {
  Rig rig;
  for (plan::DType dtype : {F32, BF16}) {
    for (bool causal : {false, true}) {
      add(rig, Heads{.batch = 3,
                     .queries = 200,
                     .keys = 200,
                     .heads = 2,
                     .size = 16,
                     .dtype = dtype,
                     .causal = causal,
                     .kvHeads = 1,
                     .perKv = 2,
                     .documents = documentsOf(200, {37, 200, 64})});
    }
    add(rig, Heads{.batch = 2,
                   .queries = 70,
                   .keys = 90,
                   .heads = 1,
                   .size = 8,
                   .dtype = dtype,
                   .mask = Mask::Scattered,
                   .documents = integers(0, 40)});
  }
  add(rig, Heads{.batch = 3,
                 .queries = 128,
                 .keys = 128,
                 .heads = 1,
                 .size = 64,
                 .dtype = BF16,
                 .causal = true,
                 .mask = Mask::RightPadded,
                 .window = 100,
                 .documents = documentsOf(128, {128, 50, 128})});
  // More tiles than a warp tests at once.
  add(rig, Heads{.batch = 1,
                 .queries = 2200,
                 .keys = 2200,
                 .heads = 1,
                 .size = 8,
                 .dtype = BF16,
                 .documents = documentsOf(2200, {32})});
  checkBothKernels(rig);
}

TEST_P(BackendTest, AttentionBiases) {
  Rig rig;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (plan::DType dtype : {F32, BF16}) {
    for (const Shape& bias : std::vector<Shape>{{2, 2, 70, 75}, {1, 2, 1, 75}, {2, 1, 70, 75}, {1, 1, 70, 1}}) {
      add(rig, Heads{.batch = 2,
                     .queries = 70,
                     .keys = 75,
                     .heads = 2,
                     .size = 8,
                     .dtype = dtype,
                     .causal = bias[1] == 2,
                     .bias = bias,
                     .biasTrains = bias[0] == bias[3] / 37});
    }
    // Whole rows of -inf give zeros. Rows of the lowest float, as `transformers` makes them, weigh all keys alike.
    for (const Fill& fill :
         {cycle({-kInfinity, 0, 1}, 2), cycle({-kInfinity, 0, std::numeric_limits<float>::lowest()}, 9)})
      add(rig, Heads{.batch = 1,
                     .queries = 9,
                     .keys = 9,
                     .heads = 1,
                     .size = 8,
                     .dtype = dtype,
                     .bias = {1, 1, 9, 9},
                     .biasFill = fill,
                     .biasTrains = true});
  }
  check(rig);
}

TEST_P(BackendTest, AttentionScalesCapsAndDropout) {
  Rig rig;
  for (plan::DType dtype : {F32, BF16}) {
    for (double scale : {0.05, -0.4})
      add(rig, Heads{.batch = 1, .queries = 70, .keys = 70, .heads = 1, .size = 16, .dtype = dtype, .scale = scale});
    add(rig, Heads{.batch = 1,
                   .queries = 70,
                   .keys = 70,
                   .heads = 1,
                   .size = 16,
                   .dtype = dtype,
                   .causal = true,
                   .softCap = 1.5});
    for (double dropout : {0.3, 1.0})
      add(rig,
          Heads{.batch = 2, .queries = 70, .keys = 140, .heads = 2, .size = 16, .dtype = dtype, .dropout = dropout});
    add(rig, Heads{.batch = 2,
                   .queries = 80,
                   .keys = 80,
                   .heads = 2,
                   .size = 16,
                   .dtype = dtype,
                   .causal = true,
                   .mask = Mask::LeftPadded,
                   .kvHeads = 1,
                   .perKv = 2,
                   .window = 30,
                   .scale = 0.3,
                   .softCap = 2,
                   .dropout = 0.2,
                   .documents = documentsOf(80, {25, 70}),
                   .bias = {1, 2, 80, 80},
                   .biasTrains = true});
  }
  check(rig);
}

/// With a cap, a GPU computes them on Plait's own kernels.
TEST_P(BackendTest, AttentionHeadSizes) {
  Rig rig;
  for (auto [size, valueSize] : {std::pair{24, 40}, {80, 80}, {128, 128}, {192, 128}, {256, 256}, {264, 8}})
    add(rig, Heads{.batch = 1,
                   .queries = 70,
                   .keys = 70,
                   .heads = 1,
                   .size = size,
                   .dtype = BF16,
                   .causal = true,
                   .valueSize = valueSize,
                   .softCap = 50});
  add(rig, Heads{.batch = 2, .queries = 9, .keys = 7, .heads = 2, .size = 5, .valueSize = 150});
  check(rig);
}

}  // namespace
}  // namespace plait::testing
