// Writes a model file layer by layer, and knows the shape of each value so that only valid layers are added.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/property/dice.h"

namespace plait::testing {

/// An extent: a number times some of the sizes that a call brings.
struct Axis {
  int64_t count = 1;
  std::vector<std::string> sizes;

  static Axis of(std::string size) { return {1, {std::move(size)}}; }
  bool fixed() const { return sizes.empty(); }
  bool countsRows() const;
  std::string json() const;
  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;

struct Value {
  std::string name;
  Axes shape;
  int64_t limit = 0;  ///< Not 0 for integers, which are below it and not negative.
  bool trains = false;
  bool used = false;

  int64_t rank() const { return std::ssize(shape); }
  bool isFloat() const { return limit == 0; }
  bool hasRows() const;
  /// Whether it is a float whose last axis can be a layer's features.
  bool hasFeatures() const { return isFloat() && !shape.empty() && shape.back().fixed(); }
};

std::string shapeJson(const Axes& shape);
/// Whether an input may have this shape.
bool suitsInput(const Axes& shape);

class ModelBuilder {
 public:
  struct Linear {
    std::string name;
    int64_t in;
    int64_t out;
    bool bias;
  };

  /// Starts a few layers that belong together, named after `step`.
  void begin(uint64_t seed, const std::string& step);

  /// Its name tells `Batch` what to fill it with: "x", "ids", "mask" or "label".
  Value input(const std::string& role, const Axes& shape, int64_t limit = 0);
  /// `attributes` are JSON members. An operand that is not a value's name is a number.
  Value layer(const std::string& op, const std::vector<Value>& operands, Axes shape, const std::string& attributes = "",
              int64_t limit = 0);
  Value same(const std::string& op, const Value& operand, const std::string& attributes = "");
  /// The same with parameters of its own, which are sometimes frozen.
  Value weighted(const std::string& op, const std::vector<Value>& operands, Axes shape, const std::string& attributes);
  Value linear(const Value& x, int64_t features);
  Value parameter(const Axes& shape);
  static Value number(const std::string& text) { return {text}; }

  /// Mostly a recent one.
  std::optional<Value> pick(const std::function<bool(const Value&)>& suits);
  /// An axis that an op may work along. One that counts rows is chosen only where the model may mix rows.
  std::optional<int64_t> pickAxis(const Value& value);
  int64_t width() { return dice.oneIn(10) ? dice.among({1, 16, 19}) : dice.between(2, widest); }

  Dice dice{0, ""};
  bool mayMixRows = false;
  bool differentiable = false;  ///< No gradient is cut off.
  int64_t widest = 8;
  std::vector<std::string> inputs;  ///< JSON members.
  std::vector<std::string> layers;  ///< JSON objects.
  std::vector<std::string> layerNames;
  std::vector<Value> values;
  std::vector<Linear> linears;  ///< Embeddings too, whose weights a linear layer can share.

 private:
  std::string step_;
  int64_t named_ = 0;
};

}  // namespace plait::testing
