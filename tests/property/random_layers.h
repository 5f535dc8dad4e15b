// For each op of the model format, a way to add it to a model at random.
#pragma once

#include <span>
#include <string>

#include "tests/property/model_builder.h"

namespace plait::testing {

struct RandomLayer {
  const char* op;
  int weight;  ///< How often it is drawn.
  /// Adds the op, with any layers that make its operands valid; or nothing, if no value suits.
  void (*add)(ModelBuilder& model, const std::string& op);
};

std::span<const RandomLayer> randomLayers();
/// Those of them that `random_positions.cpp` draws.
std::span<const RandomLayer> randomPositionLayers();

/// Those that `random_experts.cpp` draws.
std::span<const RandomLayer> randomExpertLayers();

/// A first layer with parameters, on a new input with this batch axis.
void addSource(ModelBuilder& model, const std::string& batch);

/// A scalar that depends on all of `value`. The op is one of the losses if that suits, or empty for any.
Value addLoss(ModelBuilder& model, const Value& value, std::string op = "");

/// The `modules` that the layers call.
extern const char* const kModules;

}  // namespace plait::testing
