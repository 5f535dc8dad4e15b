// Mixtures of experts, with every kind of routing.
#include <fmt/core.h>

#include "tests/property/random_layers.h"

namespace plait::testing {
namespace {

using fmt::format;

class Mixture {
 public:
  Mixture(ModelBuilder& model, Value tokens)
      : m_(model),
        tokens_(std::move(tokens)),
        experts_(m_.dice.oneIn(20) ? 1 : m_.dice.between(2, 7)),
        k_(m_.dice.between(1, std::min<int64_t>(experts_, 3))) {}

  void add() {
    const Value scores = m_.same(m_.dice.among({"softmax", "sigmoid"}), m_.linear(tokens_, experts_));
    const Value picks = route(scores);
    std::optional<Value> weights;
    if (!m_.dice.oneIn(6)) {
      weights = m_.layer("route_weights", {scores, picks}, picks.shape,
                         m_.dice.oneIn(2) ? R"("normalize": true, "eps": 0.1, "scale": 1.5)" : "");
    }
    if (m_.dice.oneIn(3)) addStatistics(scores, picks);

    const size_t first = m_.values.size();
    const Value rows = runExperts(m_.layer("dispatch", {tokens_, picks}, {{}, tokens_.shape.back()}, expertsKey()));
    Value mixed = m_.layer("combine", weights ? std::vector{rows, *weights} : std::vector{rows},
                           endingIn(rows.shape.back().count));
    // No other layer may take routed rows.
    m_.values.erase(m_.values.begin() + static_cast<int64_t>(first), m_.values.end() - 1);
    if (m_.dice.oneIn(3)) m_.layer("add", {mixed, m_.linear(tokens_, rows.shape.back().count)}, mixed.shape);
  }

 private:
  std::string expertsKey() const { return format(R"("experts": {})", experts_); }

  Axes endingIn(int64_t count) const {
    Axes shape = tokens_.shape;
    shape.back() = {count};
    return shape;
  }

  Value route(const Value& scores) {
    // Picks from the data may name an expert twice.
    if (suitsInput(endingIn(k_)) && m_.dice.oneIn(6)) return m_.input("ids", endingIn(k_), experts_);
    std::vector operands = {scores};
    std::string keys = format(R"("k": {})", k_);
    if (m_.dice.oneIn(3)) {
      // All tokens pick the same experts.
      const Value counted = m_.layer("arange", {}, {{experts_}}, format(R"("size": {})", experts_), experts_);
      operands.push_back(
          m_.layer("mul", {counted, ModelBuilder::number(m_.dice.among({"10.0", "-10.0"}))}, counted.shape));
    } else if (experts_ % 2 == 0 && 2 * k_ <= experts_) {
      keys += R"(, "groups": 2, "top_groups": 1)";
    }
    return m_.layer("route", operands, endingIn(k_), keys, experts_);
  }

  void addStatistics(const Value& scores, const Value& picks) {
    std::vector operands = {scores, picks};
    if (const Axes shape(tokens_.shape.begin(), tokens_.shape.end() - 1); suitsInput(shape) && m_.dice.oneIn(2)) {
      // Not all of it is 0.
      const Value mask = m_.input("mask", shape, 2);
      operands.push_back(m_.layer("add", {mask, ModelBuilder::number("0.25")}, shape));
    }
    m_.layer("balancing_loss", {m_.layer("router_statistics", operands, {{2}, {experts_}})}, {});
    m_.layer("expert_load", {operands.begin() + 1, operands.end()}, {{experts_}}, expertsKey());
  }

  Value groupedLinear(const Value& rows, int64_t out) {
    const Axes shape = {{}, {out}};
    if (!m_.dice.oneIn(4)) {
      return m_.weighted("grouped_linear", {rows}, shape,
                         format(R"("out_features": {}, "bias": {})", out, m_.dice.oneIn(3)));
    }
    const Axes stack = {{experts_}, {out}, rows.shape.back()};
    if (m_.dice.oneIn(2)) return m_.layer("grouped_linear", {rows, m_.parameter(stack)}, shape);
    const Value turned =
        m_.layer("transpose", {m_.parameter({stack[0], stack[2], stack[1]})}, stack, R"("dim0": 1, "dim1": 2)");
    return m_.layer("grouped_linear", {rows, turned, m_.parameter({stack[0], stack[1]})}, shape);
  }

  Value runExperts(Value rows) {
    for (int64_t layers = m_.dice.among({0, 1, 1, 1, 2}); layers > 0; --layers) {
      const int64_t hidden = m_.width();
      if (m_.dice.oneIn(2)) {
        rows = m_.same(m_.dice.among({"gelu", "tanh", "softmax"}), groupedLinear(rows, hidden));
        continue;
      }
      const Value packed = groupedLinear(rows, 2 * hidden);
      const Value gate = m_.same("silu", m_.layer("slice", {packed}, {{}, {hidden}}, format(R"("end": {})", hidden)));
      const Value up = m_.layer("slice", {packed}, gate.shape, format(R"("start": {})", hidden));
      rows = m_.layer("mul", {gate, up}, gate.shape);
    }
    return groupedLinear(rows, m_.width());
  }

  ModelBuilder& m_;
  Value tokens_;
  int64_t experts_;
  int64_t k_;
};

void mixture(ModelBuilder& m, const std::string& /*op*/) {
  if (auto x = m.pick([](const Value& value) { return value.hasFeatures() && value.rank() > 1; })) Mixture(m, *x).add();
}

constexpr RandomLayer kExpertLayers[] = {{"dispatch", 3, mixture}};

}  // namespace

std::span<const RandomLayer> randomExpertLayers() { return kExpertLayers; }

}  // namespace plait::testing
