#include "tests/property/random_layers.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace plait::testing {

const char* const kModules = R"({"block": {"inputs": ["x"], "layers": [
  {"name": "norm", "op": "layer_norm", "eps": 0.05},
  {"name": "up", "op": "linear", "out_features": "2*width+1"},
  {"name": "act", "op": "gelu"},
  {"name": "down", "op": "linear", "out_features": "width"},
  {"name": "out", "op": "add", "in": ["x", "down"]}]}})";

namespace {

using fmt::format;
using Model = ModelBuilder;
using Op = const std::string&;

constexpr int64_t kMaxModelRank = 4;

bool isFloat(const Value& value) { return value.isFloat(); }
bool isFloatTensor(const Value& value) { return value.isFloat() && value.rank() > 0; }
bool isTensor(const Value& value) { return value.rank() > 0; }
bool hasFeatures(const Value& value) { return value.hasFeatures(); }
bool isSequence(const Value& value) { return value.hasFeatures() && value.rank() == 3 && !value.shape[1].countsRows(); }

/// Counted from the end, half of the time.
int64_t spell(Model& m, int64_t axis, int64_t rank) { return m.dice.oneIn(2) ? axis : axis - rank; }

Axes without(Axes shape, int64_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

/// Between 0.5 and 1.5.
Value positive(Model& m, const Value& x) {
  return m.layer("add", {m.same("sigmoid", x), Model::number("0.5")}, x.shape);
}

void linear(Model& m, Op /*op*/) {
  if (auto x = m.pick(hasFeatures)) m.linear(*x, m.width());
}

void sharedLinear(Model& m, Op /*op*/) {
  if (m.linears.empty()) return;
  Model::Linear owner = m.linears[m.dice.below(std::ssize(m.linears))];
  auto x = m.pick(hasFeatures);
  if (!x) return;
  if (x->shape.back().count != owner.in) x = m.linear(*x, owner.in);
  x->shape.back() = {owner.out};
  m.layer("linear", {*x}, x->shape,
          format(R"("out_features": {}, "bias": {}, "share": "{}")", owner.out, owner.bias, owner.name));
}

void embed(Model& m, const Value& ids) {
  Axes shape = ids.shape;
  shape.push_back({m.width()});
  std::string padding =
      !m.differentiable && m.dice.oneIn(3) ? format(R"(, "padding_idx": {})", m.dice.below(ids.limit)) : "";
  Value result =
      m.weighted("embedding", {ids}, shape,
                 format(R"("num_embeddings": {}, "embedding_dim": {}{})", ids.limit, shape.back().count, padding));
  m.linears.push_back({result.name, shape.back().count, ids.limit, false});
}

void embedding(Model& m, Op /*op*/) {
  auto ids = m.pick([](const Value& value) {
    return !value.isFloat() && !value.name.starts_with("mask") && value.rank() < kMaxModelRank;
  });
  embed(m, ids ? *ids : m.input("ids", {Axis::of("batch")}, m.width()));
}

void positions(Model& m, Op op) {
  auto x = m.pick([](const Value& value) { return isSequence(value) && suitsInput({value.shape[1]}); });
  if (!x) return;
  constexpr int64_t kLongestSequence = 7;
  int64_t limit = x->shape[1].fixed() ? x->shape[1].count : kLongestSequence;
  Value table = m.weighted("embedding", {m.layer(op, {*x}, {x->shape[1]}, "", limit)}, {x->shape[1], x->shape[2]},
                           format(R"("num_embeddings": {}, "embedding_dim": {})", limit, x->shape[2].count));
  m.layer("add", {*x, table}, x->shape);
}

/// A large epsilon keeps narrow norms from amplifying rounding.
void norm(Model& m, Op op) {
  auto x = m.pick([&](const Value& value) {
    return value.hasFeatures() && (op != "batch_norm" || (m.mayMixRows && value.rank() == 2 && value.hasRows()));
  });
  if (!x) return;
  m.weighted(op, {*x}, x->shape,
             op == "layer_norm" && m.dice.oneIn(3) ? R"("eps": 0.05, "bias": false)" : R"("eps": 0.05)");
}

void unary(Model& m, Op op) {
  auto x = m.pick(isFloat);
  if (!x || (op == "detach" && m.differentiable)) return;
  if (op == "log" || op == "sqrt") x = positive(m, *x);
  if (op == "exp") x = m.same("tanh", *x);
  m.same(op, *x, op == "dropout" ? R"("p": 0.3)" : op == "gelu" && m.dice.oneIn(2) ? R"("approximate": "tanh")" : "");
}

/// Integers from 1 to 4.
Value quantized(Model& m, const Value& x) {
  Value scaled = m.layer("mul", {positive(m, x), Model::number("3")}, x.shape);
  return m.layer("cast", {scaled}, x.shape, R"("dtype": "i64")", 5);
}

/// Each on a range in which it is smooth.
void smoothFunction(Model& m, Op op) {
  auto x = m.pick(isFloat);
  if (!x) return;
  const Value inside = m.layer("mul", {m.same("tanh", *x), Model::number("0.7")}, x->shape);
  const bool above = op == "acosh" || op == "rsqrt" || op == "log2" || op == "log10";
  m.same(op, above ? m.layer("add", {inside, Model::number("2")}, x->shape) : inside);
}

/// Functions that jump get exact operands, so that rounding cannot move them across a jump.
void stepFunction(Model& m, Op op) {
  auto x = m.pick(isFloat);
  // Finite differences must not cross one either.
  if (!x || (m.differentiable && !suitsInput(x->shape))) return;
  const Value whole = m.differentiable ? m.input("ids", x->shape, 5) : quantized(m, *x);
  const Value centered = m.layer("sub", {whole, Model::number("2.5")}, x->shape);
  const bool unary = op == "sign" || op == "floor" || op == "ceil" || op == "round" || op == "trunc";
  const Value steps = unary ? m.same(op, centered) : m.layer(op, {centered, Model::number("-0.5")}, x->shape);
  m.layer("mul", {*x, steps}, x->shape);
}

void cast(Model& m, Op op) {
  auto x = m.pick([](const Value&) { return true; });
  if (x->isFloat() && m.dice.oneIn(2)) x = quantized(m, *x);
  m.same(op, *x, R"("dtype": "f32")");
}

bool broadcastsTo(const Axes& part, const Axes& whole) {
  return part.size() <= whole.size() && std::equal(part.rbegin(), part.rend(), whole.rbegin(),
                                                   [](const Axis& a, const Axis& b) { return a == b || a == Axis{}; });
}

/// A value that broadcasts to `x`: an old one, a new input, or a new parameter.
Value partner(Model& m, const Value& x) {
  auto old = m.pick([&](const Value& value) { return value.name != x.name && broadcastsTo(value.shape, x.shape); });
  if (old && !m.dice.oneIn(3)) return *old;
  Axes shape(x.shape.begin() + m.dice.below(std::max<int64_t>(x.rank(), 1)), x.shape.end());
  for (Axis& axis : shape) axis = m.dice.oneIn(4) ? Axis{} : axis;
  if (m.dice.oneIn(2) && suitsInput(shape) && (shape.size() == x.shape.size() || !shape[0].countsRows()))
    return m.input("x", shape);
  for (Axis& axis : shape) axis = axis.fixed() ? axis : Axis{};
  return m.parameter(shape);
}

void binary(Model& m, Op op) {
  auto x = m.pick(isFloat);
  if (!x) return;
  Axes shape = x->shape;
  Value a = *x;
  bool number = m.dice.oneIn(6);
  Value b = number ? Model::number(m.dice.among({"2", "0.75", "-1.5"})) : partner(m, a);
  if (m.dice.oneIn(2) && (op != "div" || number || !b.isFloat())) {
    if (op == "div") a = positive(m, a);
    m.layer(op, {b, a}, shape);
    return;
  }
  if (op == "div" && !number) b = positive(m, b.isFloat() ? b : m.same("cast", b, R"("dtype": "f32")"));
  m.layer(op, {a, b}, shape);
}

void ofTwoPositives(Model& m, Op op) {
  auto x = m.pick(isFloat);
  if (!x) return;
  const Value other = partner(m, *x), second = positive(m, other.isFloat() ? other : *x);
  const Value first = m.layer("add", {positive(m, *x), Model::number("0.03")}, x->shape);
  if (op == "clamp") {
    m.layer(op, {first, second, Model::number("1.2")}, x->shape);
  } else if (op == "remainder" || op == "fmod") {
    // The quotient is always 1.
    const Value large = m.layer("add", {first, Model::number("5")}, first.shape);
    m.layer(op, {large, m.layer("add", {second, Model::number("3")}, second.shape)}, x->shape);
  } else {
    m.layer(op, {first, op == "pow" && m.dice.oneIn(2) ? Model::number("3") : second}, x->shape);
  }
}

void equal(Model& m, Op op) {
  if (auto x = m.pick([](const Value& value) { return !value.isFloat(); })) {
    m.layer(op, {*x, suitsInput(x->shape) && m.dice.oneIn(2) ? m.input("mask", x->shape, 2) : Model::number("1")},
            x->shape);
  }
}

void where(Model& m, Op op) {
  auto x = m.pick([](const Value& value) { return value.isFloat() && suitsInput(value.shape); });
  if (x) m.layer(op, {m.input("mask", x->shape, 2), *x, partner(m, *x)}, x->shape);
}

void straightThrough(Model& m, Op op) {
  auto x = m.pick(isFloat);
  if (x) m.layer(op, {*x, m.differentiable ? *x : m.same("tanh", *x)}, x->shape);
}

/// A buffer that counts the steps, or follows the mean of a value.
void assign(Model& m, Op op) {
  auto x = m.pick([](const Value& value) { return value.hasFeatures(); });
  if (!x) return;
  const Axes features = {x->shape.back()};
  const Value buffer = m.layer("buffer", {}, features, R"("shape": )" + shapeJson(features));
  const Value change = m.differentiable ? Model::number("0")
                       : m.mayMixRows   ? m.layer("mean", {*x}, {})
                                        : Model::number("0.25");
  m.layer("add", {*x, m.layer(op, {buffer, m.layer("add", {buffer, change}, features)}, features)}, x->shape);
}

/// A frozen weight that is stored in bf16, in a matmul or beside it.
void narrow(Model& m, Op) {
  auto x = m.pick([](const Value& value) { return value.hasFeatures() && value.rank() >= 2; });
  if (!x) return;
  const Axes shape = m.dice.oneIn(2) ? Axes{x->shape.back(), x->shape.back()} : Axes{x->shape.back()};
  const std::string keys = R"("dtype": "bf16", "trainable": false, "init": {"uniform": 1}, "shape": )";
  const Value weight = m.differentiable ? m.parameter(shape) : m.layer("parameter", {}, shape, keys + shapeJson(shape));
  m.layer(shape.size() == 2 ? "matmul" : "mul", {*x, weight}, x->shape);
}

Value transposed(Model& m, const Value& x, int64_t first, int64_t second) {
  Axes shape = x.shape;
  std::swap(shape[first], shape[second]);
  return m.layer("transpose", {x}, shape,
                 format(R"("dim0": {}, "dim1": {})", spell(m, first, x.rank()), spell(m, second, x.rank())), x.limit);
}

void matmul(Model& m, Op op) {
  auto a = m.pick([](const Value& value) { return value.hasFeatures() && value.rank() >= 2; });
  if (!a) return;
  Axes shape = a->shape;
  int64_t last = a->rank() - 1;
  if (m.dice.oneIn(2) || (shape[last - 1].countsRows() && !m.mayMixRows)) {
    Axes weight = {shape[last], {m.width()}};
    if (last >= 2 && m.dice.oneIn(2)) weight.insert(weight.begin(), shape[last - 2].fixed() ? shape[last - 2] : Axis{});
    shape[last] = weight.back();
    const bool turned = m.dice.oneIn(2);
    const int64_t columns = std::ssize(weight) - 1;
    if (turned) std::swap(weight[columns - 1], weight[columns]);
    const Value parameter = m.parameter(weight);
    m.layer(op, {*a, turned ? transposed(m, parameter, columns - 1, columns) : parameter}, shape);
    return;
  }
  // Attention by hand.
  Value b = *m.pick([&](const Value& value) { return value.isFloat() && value.shape == a->shape; });
  shape[last] = shape[last - 1];
  Value scores = m.layer(op, {*a, transposed(m, b, last - 1, last)}, shape);
  m.layer(op, {m.same("softmax", scores), b}, a->shape);
}

/// A model may make the elements along an axis equal in theory, and then rounding, which a strategy may change, would
/// choose the largest. These scores tie exactly, as small integers, or are set apart by a random offset each.
Value scoresForArgmax(Model& m, const Value& x, int64_t axis) {
  if (m.dice.oneIn(2)) return m.layer("cast", {quantized(m, x)}, x.shape, R"("dtype": "f32")");
  Axes offsets(x.rank() - axis);
  offsets.front() = x.shape[axis];
  return m.layer("add", {x, m.parameter(offsets)}, x.shape);
}

void alongAxis(Model& m, Op op) {
  auto x = m.pick(isFloatTensor);
  auto axis = x ? m.pickAxis(*x) : std::nullopt;
  if (!axis) return;
  std::string dim = format(R"("dim": {})", spell(m, *axis, x->rank()));
  if (op == "argmax" || op == "argmin") {
    if (!x->shape[*axis].fixed()) return;
    m.layer(op, {scoresForArgmax(m, *x, *axis)}, without(x->shape, *axis), dim, x->shape[*axis].count);
  } else if (op == "top_k") {
    if (!x->shape[*axis].fixed()) return;
    Axes shape = x->shape;
    shape[*axis] = {m.dice.between(1, shape[*axis].count)};
    const bool indices = !m.differentiable && m.dice.oneIn(3);
    m.layer(op, {scoresForArgmax(m, *x, *axis)}, shape,
            format(R"({}, "k": {}, "indices": {})", dim, shape[*axis].count, indices),
            indices ? x->shape[*axis].count : 0);
  } else if (op == "sort" || op == "amax" || op == "amin" || op == "prod") {
    if (!x->shape[*axis].fixed() || (op == "prod" && x->shape[*axis].count > 8)) return;
    const Value operand = op == "prod" ? positive(m, *x) : scoresForArgmax(m, *x, *axis);
    m.layer(op, {operand}, op == "sort" ? x->shape : without(x->shape, *axis), dim);
  } else if (op == "select") {
    int64_t count = x->shape[*axis].count;
    m.layer(op, {*x}, without(x->shape, *axis), format(R"({}, "index": {})", dim, m.dice.between(-count, count - 1)));
  } else if (op != "sum" && op != "mean") {
    m.same(op, *x, dim);
  } else if (m.mayMixRows && m.dice.oneIn(4)) {
    m.layer(op, {*x}, {});
  } else if (m.dice.oneIn(2)) {
    m.layer(op, {*x}, without(x->shape, *axis), dim);
  } else {
    Axes shape = x->shape;
    shape[*axis] = {};
    m.layer(op, {*x}, shape, dim + R"(, "keepdim": true)");
  }
}

Value sliced(Model& m, const Value& x, int64_t axis, int64_t start, int64_t end) {
  Axes shape = x.shape;
  int64_t count = std::exchange(shape[axis].count, end - start);
  return m.layer(
      "slice", {x}, shape,
      format(R"("dim": {}, "start": {}{})", spell(m, axis, x.rank()), m.dice.oneIn(3) ? start - count : start,
             end == count && m.dice.oneIn(2) ? "" : format(R"(, "end": {})", end)),
      x.limit);
}

Value rotated(Model& m, const Value& x, int64_t heads) {
  return m.same("rope", x, format(R"("heads": {}, "theta": 50)", heads));
}

void rope(Model& m, Op /*op*/) {
  constexpr int64_t kMaxDocuments = 64;
  int64_t heads = m.dice.between(1, 3);
  auto x = m.pick(isSequence);
  if (!x) return;
  int64_t part = 2 * m.dice.between(1, 2);
  std::vector<Value> operands = {m.linear(*x, heads * (part + m.dice.among({0, 0, 1})))};
  if (Axes places = without(x->shape, 2); suitsInput(places) && m.dice.oneIn(2)) {
    Value given = m.input("ids", places, 3);
    operands.push_back(m.dice.oneIn(2) ? given : m.layer("documents", {given}, places, "", kMaxDocuments));
  }
  m.layer("rope", operands, operands[0].shape, format(R"("heads": {}, "theta": 50, "rotary_dim": {})", heads, part));
}

/// [rows, heads, 1, keys]
Value trainedBias(Model& m, const Value& memory, int64_t heads) {
  const Value byHead = transposed(m, m.linear(memory, heads), 1, 2);
  return m.layer("unsqueeze", {byHead}, {byHead.shape[0], byHead.shape[1], Axis{}, byHead.shape[2]}, R"("dim": 2)");
}

void attention(Model& m, Op op) {
  auto x = m.pick(isSequence);
  if (!x) return;
  Value memory = m.dice.oneIn(4)
                     ? *m.pick([&](const Value& value) { return isSequence(value) && value.shape[0] == x->shape[0]; })
                     : *x;
  int64_t kvHeads = m.dice.between(1, 3);
  int64_t heads = kvHeads * m.dice.among({1, 1, 2, 3});
  int64_t size = m.dice.between(1, 4);
  std::vector<Value> operands;
  if (memory.name == x->name && m.dice.oneIn(2)) {
    Value packed = m.linear(*x, (heads + 2 * kvHeads) * size);
    for (int64_t start = 0; int64_t count : {heads * size, kvHeads * size, kvHeads * size}) {
      operands.push_back(sliced(m, packed, 2, start, start + count));
      start += count;
    }
  } else {
    operands = {m.linear(*x, heads * size), m.linear(memory, kvHeads * size), m.linear(memory, kvHeads * size)};
  }
  if (size % 2 == 0 && m.dice.oneIn(2))
    operands = {rotated(m, operands[0], heads), rotated(m, operands[1], kvHeads), operands[2]};
  std::string given;
  const auto give = [&](const char* name, const Value& value) {
    given += format(R"({}"{}")", given.empty() ? "" : ", ", name);
    operands.push_back(value);
  };
  const Axes keys = without(memory.shape, 2);
  if (suitsInput(keys) && m.dice.oneIn(2)) give("mask", m.input("mask", keys, m.dice.among({0, 2})));
  if (suitsInput(keys) && memory.name == x->name && m.dice.oneIn(3)) give("documents", m.input("documents", keys, 3));
  if (m.dice.oneIn(4)) give("bias", trainedBias(m, memory, m.dice.oneIn(2) ? heads : 1));
  std::string settings =
      format(R"("heads": {}, "kv_heads": {}, "causal": {}, "given": [{}])", heads, kvHeads, m.dice.oneIn(2), given);
  for (const char* setting : {R"("window": 2)", R"("scale": 0.4)", R"("soft_cap": 0.7)", R"("dropout": 0.25)"}) {
    if (m.dice.oneIn(4)) settings += format(", {}", setting);
  }
  Value result = m.layer(op, operands, operands[0].shape, settings);
  if (m.dice.oneIn(2)) m.layer("add", {*x, m.linear(result, x->shape[2].count)}, x->shape);
}

/// Joins two axes, or cuts one in two.
void reshape(Model& m, Op op) {
  auto x = m.pick(isTensor);
  if (!x) return;
  Axes shape = x->shape;
  int64_t at = m.dice.below(x->rank());
  Axis& axis = shape[at];
  if (at + 1 < x->rank() && (x->rank() == kMaxModelRank || m.dice.oneIn(2))) {
    if (shape[at + 1].countsRows() && !m.mayMixRows) return;
    axis.count *= shape[at + 1].count;
    axis.sizes.insert(axis.sizes.end(), shape[at + 1].sizes.begin(), shape[at + 1].sizes.end());
    shape = without(shape, at + 1);
  } else {
    if (x->rank() == kMaxModelRank) return;
    Axis outer = axis.fixed() ? Axis{m.dice.between(1, axis.count)} : Axis::of(axis.sizes[0]);
    while (axis.count % outer.count != 0) --outer.count;
    axis.count /= outer.count;
    if (!axis.fixed()) axis.sizes.erase(axis.sizes.begin());
    shape.insert(shape.begin() + at, outer);
  }
  Axes written = shape;
  if (m.dice.oneIn(2)) written[m.dice.below(std::ssize(shape))] = {-1};
  m.layer(op, {*x}, shape, R"("shape": )" + shapeJson(written), x->limit);
}

void transpose(Model& m, Op /*op*/) {
  if (auto x = m.pick([](const Value& value) { return value.rank() >= 2; })) {
    int64_t first = m.dice.below(x->rank());
    transposed(m, *x, first, (first + m.dice.between(1, x->rank() - 1)) % x->rank());
  }
}

void unsqueeze(Model& m, Op op) {
  auto x = m.pick([](const Value& value) { return value.rank() < kMaxModelRank; });
  if (!x) return;
  int64_t axis = m.dice.between(0, x->rank());
  Axes shape = x->shape;
  shape.insert(shape.begin() + axis, Axis{});
  m.layer(op, {*x}, shape, format(R"("dim": {})", spell(m, axis, x->rank() + 1)), x->limit);
}

void slice(Model& m, Op /*op*/) {
  auto x = m.pick(isTensor);
  int64_t axis = x ? m.dice.below(x->rank()) : 0;
  if (!x || !x->shape[axis].fixed()) return;
  int64_t count = x->shape[axis].count;
  if (x->isFloat() && count % 2 == 0 && m.dice.oneIn(2)) {
    Value gate = m.same("silu", sliced(m, *x, axis, 0, count / 2));
    m.layer("mul", {gate, sliced(m, *x, axis, count / 2, count)}, gate.shape);
    return;
  }
  for (int64_t siblings = m.dice.between(1, 2); siblings > 0; --siblings) {
    int64_t start = m.dice.below(count);
    sliced(m, *x, axis, start, m.dice.between(start + 1, count));
  }
}

/// Neighbours along an axis whose size each call brings.
void neighbours(Model& m, Op /*op*/) {
  auto x = m.pick(isFloatTensor);
  auto axis = x ? m.pickAxis(*x) : std::nullopt;
  if (!axis || x->shape[*axis].fixed()) return;
  std::string dim = format(R"("dim": {})", *axis);
  // An axis that is empty even at the bounds would be refused.
  Value padded = m.layer("concat", {*x, m.same("slice", *x, dim + R"(, "end": 1)")}, x->shape, dim);
  Value earlier = m.same("slice", padded, dim + R"(, "end": -1)");
  Value later = m.same("slice", padded, dim + R"(, "start": 1)");
  bool joins = m.dice.oneIn(2);
  Value result = m.layer(joins ? "concat" : "mul", {earlier, m.same("tanh", later)}, x->shape, joins ? dim : "");
  m.layer("sum", {result}, without(x->shape, *axis), dim);
  // No later layer may take these for values of the shape of `x`.
  m.values.erase(m.values.end() - 7, m.values.end() - 1);
}

void concat(Model& m, Op op) {
  auto x = m.pick(isFloatTensor);
  auto axis = x ? m.pickAxis(*x) : std::nullopt;
  if (!axis) return;
  std::vector<Value> parts = {*x};
  Axes shape = x->shape;
  for (int64_t more = m.dice.between(0, 2); more > 0; --more) {
    parts.push_back(*m.pick([&](const Value& value) {
      return value.isFloat() && value.rank() == x->rank() && value.shape[*axis].sizes == shape[*axis].sizes &&
             without(value.shape, *axis) == without(shape, *axis);
    }));
    shape[*axis].count += parts.back().shape[*axis].count;
  }
  m.layer(op, parts, shape, format(R"("dim": {})", spell(m, *axis, x->rank())));
}

void block(Model& m, Op op) {
  auto x = m.pick(hasFeatures);
  if (!x) return;
  std::string keys = format(R"("repeat": {}, "sizes": {{"width": {}}})", m.dice.between(1, 3), x->shape.back().count);
  Value first = m.weighted(op, {*x}, x->shape, keys);
  if (m.dice.oneIn(3)) m.same(op, first, format(R"({}, "share": "{}")", keys, first.name));
}

/// Where a loss is not the end, later layers see all rows through it.
void loss(Model& m, Op op) {
  auto x = m.pick(isFloatTensor);
  if (!x || !m.mayMixRows) return;
  addLoss(m, *x, op);
}

void source(Model& m, Op /*op*/) { addSource(m, m.dice.oneIn(2) ? "batch" : "other"); }

constexpr RandomLayer kLayers[] = {{"linear", 14, linear},
                                   {"share", 4, sharedLinear},
                                   {"embedding", 2, embedding},
                                   {"positions", 2, positions},
                                   {"layer_norm", 3, norm},
                                   {"rms_norm", 2, norm},
                                   {"batch_norm", 3, norm},
                                   {"relu", 2, unary},
                                   {"silu", 1, unary},
                                   {"tanh", 1, unary},
                                   {"sigmoid", 1, unary},
                                   {"exp", 1, unary},
                                   {"log", 1, unary},
                                   {"sqrt", 1, unary},
                                   {"neg", 1, unary},
                                   {"abs", 1, unary},
                                   {"softplus", 1, unary},
                                   {"rsqrt", 1, smoothFunction},
                                   {"expm1", 1, smoothFunction},
                                   {"log1p", 1, smoothFunction},
                                   {"log2", 1, smoothFunction},
                                   {"log10", 1, smoothFunction},
                                   {"erf", 1, smoothFunction},
                                   {"sin", 1, smoothFunction},
                                   {"cos", 1, smoothFunction},
                                   {"tan", 1, smoothFunction},
                                   {"asin", 1, smoothFunction},
                                   {"acos", 1, smoothFunction},
                                   {"atan", 1, smoothFunction},
                                   {"sinh", 1, smoothFunction},
                                   {"cosh", 1, smoothFunction},
                                   {"asinh", 1, smoothFunction},
                                   {"acosh", 1, smoothFunction},
                                   {"atanh", 1, smoothFunction},
                                   {"sign", 1, stepFunction},
                                   {"floor", 1, stepFunction},
                                   {"ceil", 1, stepFunction},
                                   {"round", 1, stepFunction},
                                   {"trunc", 1, stepFunction},
                                   {"floor_divide", 1, stepFunction},
                                   {"trunc_divide", 1, stepFunction},
                                   {"not_equal", 1, stepFunction},
                                   {"less", 1, stepFunction},
                                   {"less_equal", 1, stepFunction},
                                   {"greater", 1, stepFunction},
                                   {"greater_equal", 1, stepFunction},
                                   {"maximum", 1, ofTwoPositives},
                                   {"minimum", 1, ofTwoPositives},
                                   {"clamp", 1, ofTwoPositives},
                                   {"clamp_min", 1, ofTwoPositives},
                                   {"clamp_max", 1, ofTwoPositives},
                                   {"pow", 1, ofTwoPositives},
                                   {"atan2", 1, ofTwoPositives},
                                   {"remainder", 1, ofTwoPositives},
                                   {"fmod", 1, ofTwoPositives},
                                   {"argmin", 1, alongAxis},
                                   {"sort", 1, alongAxis},
                                   {"amax", 1, alongAxis},
                                   {"amin", 1, alongAxis},
                                   {"prod", 1, alongAxis},
                                   {"detach", 1, unary},
                                   {"gelu", 2, unary},
                                   {"dropout", 3, unary},
                                   {"cast", 1, cast},
                                   {"add", 4, binary},
                                   {"sub", 2, binary},
                                   {"mul", 4, binary},
                                   {"div", 2, binary},
                                   {"equal", 1, equal},
                                   {"where", 2, where},
                                   {"straight_through", 1, straightThrough},
                                   {"assign", 2, assign},
                                   {"narrow", 2, narrow},
                                   {"matmul", 4, matmul},
                                   {"softmax", 2, alongAxis},
                                   {"log_softmax", 1, alongAxis},
                                   {"argmax", 1, alongAxis},
                                   {"cumsum", 2, alongAxis},
                                   {"top_k", 2, alongAxis},
                                   {"sum", 2, alongAxis},
                                   {"mean", 2, alongAxis},
                                   {"select", 2, alongAxis},
                                   {"attention", 8, attention},
                                   {"rope", 1, rope},
                                   {"reshape", 5, reshape},
                                   {"transpose", 3, transpose},
                                   {"unsqueeze", 1, unsqueeze},
                                   {"slice", 4, slice},
                                   {"concat", 3, concat},
                                   {"block", 3, block},
                                   {"source", 2, source},
                                   {"neighbours", 2, neighbours},
                                   {"cross_entropy", 1, loss},
                                   {"mse_loss", 1, loss},
                                   {"bce_with_logits", 1, loss}};

}  // namespace

std::span<const RandomLayer> randomLayers() {
  static const std::vector<RandomLayer> kAll = [] {
    std::vector all(std::begin(kLayers), std::end(kLayers));
    std::ranges::copy(randomPositionLayers(), std::back_inserter(all));
    std::ranges::copy(randomExpertLayers(), std::back_inserter(all));
    return all;
  }();
  return kAll;
}

void addSource(ModelBuilder& m, const std::string& batch) {
  Axes shape = {Axis::of(batch)};
  if (!m.dice.oneIn(3)) shape.push_back(m.dice.oneIn(2) ? Axis::of("seq") : Axis{m.dice.between(2, 6)});
  if (m.dice.oneIn(3)) return embed(m, m.input("ids", shape, m.dice.between(2, 11)));
  shape.push_back({m.width()});
  m.linear(m.input("x", shape), m.width());
}

Value addLoss(ModelBuilder& m, const Value& value, std::string op) {
  if (op.empty()) op = m.dice.among({"cross_entropy", "cross_entropy", "mse_loss", "bce_with_logits", "mean", "sum"});
  if (op == "cross_entropy" && value.hasFeatures() && suitsInput(without(value.shape, value.rank() - 1))) {
    Value labels = m.input("label", without(value.shape, value.rank() - 1), value.shape.back().count);
    // No other layer may take the labels that are ignored.
    labels.name = '"' + labels.name + '"';
    m.values.pop_back();
    std::vector operands = {value, labels};
    if (m.dice.oneIn(4)) {
      // Whole weights have the same sum in any order.
      const Value weights = m.parameter({value.shape.back()});
      operands.push_back(m.differentiable ? positive(m, weights)
                                          : m.same("cast", quantized(m, weights), R"("dtype": "f32")"));
    }
    return m.layer(op, operands, {}, m.dice.oneIn(3) ? R"("label_smoothing": 0.1)" : "");
  }
  if (op == "sum") return m.layer("mul", {m.layer(op, {m.same("tanh", value)}, {}), Model::number("0.02")}, {});
  if (op == "mean") return m.layer(op, {m.same("tanh", value)}, {});
  Value target = suitsInput(value.shape) && !m.dice.oneIn(4) ? m.input("x", value.shape) : Model::number("0.25");
  return m.layer(op == "cross_entropy" ? "mse_loss" : op, {value, target}, {});
}

}  // namespace plait::testing
