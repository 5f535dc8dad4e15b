// Each op's gradient against finite differences of the loss.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/hash.h"
#include "tests/property/random_layers.h"
#include "tests/property/trial.h"

namespace plait::testing {
namespace {

constexpr int kModelsPerOp = 3;
constexpr int64_t kElementsPerWeight = 8;
constexpr float kStep = 0x1p-7F;

/// One step of SGD at rate 1 moves each weight by its gradient, and one at rate 0 only gives the loss.
void checkGradients(const std::string& text) {
  Trial trial = Trial::parse(text);
  Plan plan = compilePlan(trial.model, {});
  Executor executor(plan, {.backend = BackendKind::Cpu, .threads = 1, .seed = trial.seed});
  Batch batch(plan, Dice(trial.seed, "batch"), true);
  // Every call is step 1, and so has the same dropout.
  auto call = [&] { return executor.call("train", batch.arguments, {.step = 1}); };
  std::vector<Tensor> before;
  std::vector<Tensor> after;
  for (const WeightInfo& weight : plan.weights()) before.push_back(executor.read(weight.name));
  Result base = call();
  // One row for batch_norm.
  if (base.skipped && text.find("batch_norm") != std::string::npos) return;
  ASSERT_FALSE(base.skipped) << text;
  for (size_t i = 0; const WeightInfo& weight : plan.weights()) {
    after.push_back(executor.read(weight.name));
    executor.write(weight.name, before[i++]);
  }
  executor.setLearningRate("train", 0);

  Dice dice(trial.seed, "elements");
  for (size_t i = 0; i < before.size(); ++i) {
    const WeightInfo& weight = plan.weights()[i];
    for (int64_t count = weight.buffer ? 0 : std::min(kElementsPerWeight, before[i].size()); count > 0; --count) {
      int64_t index = dice.below(before[i].size());
      float& element = before[i].floats()[index];
      float original = element;
      auto slope = [&](float step) {
        element = original + step;
        executor.write(weight.name, before[i]);
        return (call().loss - base.loss) / step;
      };
      double above = slope(kStep);
      double below = slope(-kStep);
      element = original;
      executor.write(weight.name, before[i]);
      // The two slopes enclose the gradient, also where a kink lies between them.
      double gradient = original - after[i].floats()[index];
      double rounding = 4e-7 * std::max(std::abs(base.loss), 1.0) / kStep + 1e-3 * std::abs(gradient);
      ASSERT_NEAR(gradient, (above + below) / 2, std::abs(above - below) / 2 + rounding)
          << weight.name << "[" << index << "] in\n"
          << text;
    }
  }
}

TEST(Gradients, MatchFiniteDifferences) {
  for (const RandomLayer& layer : randomLayers()) {
    // Its gradient is zero by definition, not by calculus.
    if (layer.op == std::string("detach")) continue;
    int checked = 0;
    for (uint64_t seed = 0; seed < 100 && checked < kModelsPerOp; ++seed) {
      std::string trial = trialOfOp(seed + hashOf(layer.op) % 1000, layer.op);
      if (trial.empty()) continue;
      EXPECT_NO_THROW(checkGradients(trial)) << trial;
      ++checked;
    }
    EXPECT_EQ(checked, kModelsPerOp) << layer.op;
  }
}

}  // namespace
}  // namespace plait::testing
