// The positions of tokens, the documents that they mark, and rotary embeddings.
#include <fmt/core.h>
#include <fmt/ranges.h>

#include <cmath>

#include "ir/frontend/json/limits.h"
#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

std::vector<double> listedFrequencies(const json::Field& list, int64_t half) {
  std::vector<double> frequencies;
  for (const json::Field& item : list.list()) frequencies.push_back(item.number());
  if (std::ssize(frequencies) != half) list.expected(fmt::format("{} numbers, half the size of a head", half));
  return frequencies;
}

std::vector<double> ropeFrequencies(const Context& c, int64_t half) {
  const std::optional<json::Field> listed = c.find("frequencies"), theta = c.find("theta");
  if (listed && theta) theta->fail("cannot go with 'frequencies'");
  if (listed) return listedFrequencies(*listed, half);
  const double base = theta ? theta->numberAbove(0) : 10000;
  std::vector<double> frequencies(half);
  for (int64_t i = 0; i < half; ++i)
    frequencies[i] = std::pow(base, -static_cast<double>(i) / static_cast<double>(half));
  return frequencies;
}

/// The cosines and sines by which a `rope` layer turns, as [rows or 1, positions, 1, 1, half].
class Waves {
 public:
  Waves(Context& c, int64_t half)
      : c_(c), half_(half), length_(shapeOf(c.operand())[1]), frequencies_(ropeFrequencies(c, half)) {
    if (const auto scale = c.find("scale")) scale_ = scale->numberAbove(0);
    if (c.find("long_frequencies") || c.find("long_from")) {
      longFrequencies_ = listedFrequencies(c.layer.spec.required("long_frequencies"), half);
      longFrom_ = c.count("long_from");
    }
  }

  Value get(Fn wave) const {
    if (c_.operandCount() == 1 && longFrequencies_.empty()) return scaled(fromTable(wave));
    // All of a model's blocks turn by the same angles, which are therefore computed once.
    const Value positions = givenPositions();
    const frontend::Operand source = positions ? c_.layer.operands[1] : frontend::Operand{.index = -1};
    const std::string key =
        fmt::format("rope {} {} {} {} {} {}", static_cast<int>(source.kind), source.index,
                    positions ? shapeText(positions) : length_.str(), frequencies_, longFrequencies_, longFrom_);
    const Value angles = c_.once(key, [&] { return anglesAt(positions ? positions : c_.b.index(length_, 1, 2)); });
    return c_.once(fmt::format("{} {} {}", key, static_cast<int>(wave), scale_),
                   [&] { return scaled(c_.b.map(wave, {angles})); });
  }

 private:
  Value scaled(Value wave) const { return scale_ == 1 ? wave : c_.b.mul(wave, scale_); }

  /// The host fills it in double precision, since an angle in f32 loses digits as positions grow.
  Value fromTable(Fn wave) const {
    const int64_t rows = length_.upperBound();
    if (rows * half_ > frontend::kMaxRopeAngles) {
      c_.fail(fmt::format("{} positions with {} angles each are more than the limit of {} angles", rows, half_,
                          frontend::kMaxRopeAngles));
    }
    const auto kind = wave == Fn::Cos ? plan::Initializer::Kind::Cosines : plan::Initializer::Kind::Sines;
    const Value table =
        c_.table(wave == Fn::Cos ? "cos" : "sin", {rows, half_}, {.kind = kind, .values = frequencies_});
    return c_.b.reshape(c_.b.slice(table, 0, 0, length_), {1, length_, 1, 1, half_});
  }

  /// The second operand as [rows or 1, positions], or null.
  Value givenPositions() const {
    if (c_.operandCount() == 1) return {};
    c_.checkRank(1, 1, 2, "[batch, positions] or [positions]");
    Value given = c_.integers(1);
    if (typeOf(given).rank() == 1) given = c_.b.reshape(given, {1, shapeOf(given)[0]});
    const Value conformed = c_.conform(given, {shapeOf(given)[0] == 1 ? 1 : shapeOf(c_.operand())[0], length_});
    if (!conformed) {
      c_.fail(fmt::format("positions of shape {} do not fit {}", shapeText(c_.operand(1)), shapeText(c_.operand())),
              {0, 1});
    }
    return conformed;
  }

  /// In f32, as `transformers` computes them.
  Value anglesAt(Value positions) const {
    ir::Builder& b = c_.b;
    const auto listed = [&](const char* name, const std::vector<double>& values) {
      return c_.table(name, {1, 1, 1, 1, half_}, {.kind = plan::Initializer::Kind::Values, .values = values});
    };
    positions = b.reshape(positions, {shapeOf(positions)[0], length_, 1, 1, 1});
    Value frequencies = listed("frequencies", frequencies_);
    if (!longFrequencies_.empty()) {
      const Value isShort = b.less(b.reduce(ir::Reduction::Max, positions, {0, 1}), b.integer(longFrom_));
      frequencies = b.select(isShort, frequencies, listed("long_frequencies", longFrequencies_));
    }
    return b.mul(c_.asFloat(positions), frequencies);
  }

  Context& c_;
  int64_t half_;
  Extent length_;
  std::vector<double> frequencies_;
  std::vector<double> longFrequencies_;  ///< For a batch in which some position is `longFrom_` or more.
  int64_t longFrom_ = 0;
  double scale_ = 1;
};

/// Turns the first half of each of the `heads` in `x` against the second.
Value rotated(Context& c, Value x, int64_t heads, int64_t half) {
  ir::Builder& b = c.b;
  const Waves waves(c, half);
  const Value cos = waves.get(Fn::Cos), sin = waves.get(Fn::Sin);
  const llvm::SmallVector<Value> halves =
      b.split(b.reshape(x, {shapeOf(x)[0], shapeOf(x)[1], heads, 2, half}), 3, {1, 1});
  const auto turn = [&](Fn combine, Value own, Value other) {
    const Value kept = b.mul(own, cos);
    return b.map(combine, {kept, b.mul(other, sin)});
  };
  return b.reshape(b.concat({turn(Fn::Sub, halves[0], halves[1]), turn(Fn::Add, halves[1], halves[0])}, 3), shapeOf(x));
}

Value rope(Context& c) {
  ir::Builder& b = c.b;
  c.checkRank(0, 3, 3, "[batch, positions, heads * head size]");
  const int64_t heads = c.count("heads"), size = c.width() / heads;
  if (c.width() % heads != 0) {
    c.fail(fmt::format("{} heads do not divide the last axis of {}", heads, shapeText(c.operand())), {0});
  }
  const int64_t part = c.count("rotary_dim", size);
  if (const auto field = c.find("rotary_dim"); field && (part % 2 != 0 || part > size))
    field->expected(fmt::format("an even number up to {}, the size of a head", size));
  if (part % 2 != 0) c.fail(fmt::format("each of {} heads has size {}, expected an even size", heads, size), {0});
  if (part / 2 > frontend::kMaxRopeAngles)
    c.fail(fmt::format("a head has more than the limit of {} angles", frontend::kMaxRopeAngles));
  const Value x = c.floats();
  if (part == size) return rotated(c, x, heads, part / 2);
  const llvm::SmallVector<Value> parts =
      b.split(b.reshape(x, {shapeOf(x)[0], shapeOf(x)[1], heads, size}), 3, {part, size - part});
  return b.reshape(b.concat({rotated(c, parts[0], heads, part / 2), parts[1]}, 3), shapeOf(x));
}

/// Numbers each row's documents from 0. A new one begins at each position that is not one more than the last.
Value documents(Context& c) {
  ir::Builder& b = c.b;
  c.checkRank(0, 2, 2, "[batch, positions]");
  const Value given = c.integers(), index = b.index(shapeOf(given)[1]);
  const Value previous = gathered(b, given, 1, b.map(Fn::Max, {b.sub(index, 1), 0}));
  const Value begins = b.select(b.equal(b.sub(given, previous), 1), 0, b.less(0, alongAxis(b, index, 1, 2)));
  return b.make<ir::ScanOp>(begins.getType(), begins, 1, /*reverse=*/false);
}

/// Refuses each call that has more than `limit` positions, unless it brings positions of its own.
void limitLength(const Context& c, const Extent& length) {
  const int64_t limit = c.count("limit");
  std::string text = fmt::format("{} must be at most {}", length.str(), limit);
  mlir::StringAttr exempt;
  if (const auto input = c.find("unless_given")) {
    std::vector<std::string> names;
    names.reserve(c.model.inputs.size());
    for (const frontend::Input& known : c.model.inputs) names.push_back(known.name);
    exempt = c.b.getStringAttr(names[input->choice(names)]);
    text += fmt::format(", the model's number of positions, unless the data has {}", input->string());
  }
  if (length.upperBound() > limit)
    c.b.make<ir::RequireOp>(min(length, limit), length, fmt::format("{}: {}", c.title(), text), exempt);
}

Value positions(Context& c) {
  c.checkRank(0, 2, frontend::kMaxModelRank, "at least two axes: [batch, positions, ...]");
  const Extent length = shapeOf(c.operand())[1];
  if (c.find("limit") || c.find("unless_given")) limitLength(c, length);
  return c.b.index(length);
}

}  // namespace

Family positionLayers() {
  return {
      {{"rope", 1, 2, {"heads", "theta", "frequencies", "rotary_dim", "scale", "long_frequencies", "long_from"}}, rope},
      {{"documents"}, documents},
      {{"positions", 1, 1, {"limit", "unless_given"}}, positions},
  };
}

}  // namespace plait::layers
