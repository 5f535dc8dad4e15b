// Gradients and the verifier, on the plans that the compiler makes.
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "plait/compiler.h"
#include "plait/data.h"
#include "plait/executor.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/verify.h"
#include "tests/support/refusal.h"

namespace plait {
namespace {

std::string fixture(const std::string& name) {
  const char* root = std::getenv("PLAIT_SOURCE_DIR");
  return std::string(root != nullptr ? root : ".") + "/tests/compatibility/v1/" + name;
}

Plan compiled(const CompileOptions& options) {
  return Plan::fromBytes(compile(Source::fromFile(fixture("model.json")), options).plan);
}

/// An executor after one step.
Executor stepped(const Plan& plan) {
  Executor executor(plan, {.backend = BackendKind::Cpu, .threads = 2, .stressSeed = 1});
  executor.call("train", Loader(DataSet(plan, {"train"}, {{fixture("data.csv")}})).next().arguments);
  return executor;
}

std::vector<CompileOptions> strategies() {
  return {{.strategy = Source::fromFile(fixture("strategy.json"))},
          {.flags = {.dp = 3, .microbatches = 2, .zero = 3}},
          {.flags = {.dp = 2, .tp = 2, .pp = 2, .microbatches = 2, .schedule = "zero-bubble"}},
          {.flags = {.tp = 4}}};
}

TEST(CompiledPlans, KeepTheirBuffersWhenAnIndexIsOutOfRange) {
  const Source model = Source::fromText(R"({"plait": 1, "sizes": {"batch": 4},
    "inputs": {"x": {"shape": ["batch", 2]}},
    "layers": [{"name": "calls", "op": "buffer", "shape": [1]},
               {"name": "more", "op": "add", "in": ["calls", 1]},
               {"name": "count", "op": "assign", "in": ["calls", "more"]},
               {"name": "first", "op": "linear", "in": "x", "out_features": 3},
               {"name": "second", "op": "linear", "out_features": 3},
               {"name": "ids", "op": "cast", "in": "x", "dtype": "i64"},
               {"name": "rows", "op": "embedding", "num_embeddings": 3, "embedding_dim": 2}],
    "entries": {"run": {"outputs": ["second", "rows"], "updates": "count"}}})");
  const Source lookupLast = Source::fromText(R"({"plait": 1, "microbatches": 2, "place": [
    {"layers": ["ids", "rows"], "devices": [1]}, {"layers": ["*"], "devices": [0]}]})");
  for (const CompileOptions& options :
       std::vector<CompileOptions>{{}, {.flags = {.dp = 2, .microbatches = 2}}, {.strategy = lookupLast}}) {
    Executor executor(Plan::fromBytes(compile(model, options).plan), {.backend = BackendKind::Cpu, .threads = 2});
    const auto run = [&](float last) {
      const std::vector<float> x{0, 1, 2, 0, 1, 2, 0, last};
      executor.call("run", {{"x", TensorView::of(x, {4, 2})}});
    };
    run(2);
    EXPECT_THAT(refusal([&] { run(3); }), testing::HasSubstr("outside 0 to 2"));
    run(1);
    EXPECT_EQ(executor.read("calls").item(), 2);
  }
}

TEST(CompiledPlans, GiveTheGradientsOfOneDevice) {
  Executor reference = stepped(compiled({}));
  for (const CompileOptions& options : strategies()) {
    Executor executor = stepped(compiled(options));
    for (const WeightInfo& weight : executor.plan().weights()) {
      const Tensor expected = reference.gradient(weight.name);
      const Tensor found = executor.gradient(weight.name);
      EXPECT_THAT(
          std::vector(found.floats().begin(), found.floats().end()),
          testing::Pointwise(testing::FloatNear(1e-5), std::vector(expected.floats().begin(), expected.floats().end())))
          << weight.name << " under " << executor.plan().strategy();
    }
  }
}

TEST(CompiledPlans, SaveTheBaseWeightsThatWereWritten) {
  const Source model = Source::fromText(R"({"plait": 1, "inputs": {"x": {"shape": [1, 2]}},
    "layers": [{"name": "fc", "op": "linear", "out_features": 2, "lora": {"rank": 1}}],
    "entries": {"predict": {"outputs": ["fc"]}}})",
                                        "model");
  const std::string folder = testing::TempDir() + "/base-weights-" + std::to_string(::getpid());
  const std::string base = folder + "/base.safetensors", run = folder + "/run";
  std::filesystem::create_directories(folder);
  Executor executor(Plan::fromBytes(compile(model, {}).plan), {.backend = BackendKind::Cpu});
  const auto saved = [&] {
    executor.saveCheckpoint(run);
    return io::openSafetensors(run).names();
  };
  executor.saveWeights(base);
  executor.loadWeights(base);
  EXPECT_THAT(saved(), testing::ElementsAre("fc.lora_A.weight", "fc.lora_B.weight"));
  EXPECT_THAT(refusal([&] { executor.saveWeights(base); }), testing::HasSubstr("the file of the base weights"));

  Tensor bias(DType::F32, {2});
  std::ranges::fill(bias.floats(), 7);
  executor.write("fc.bias", bias);
  EXPECT_THAT(saved(), testing::ElementsAre("fc.bias", "fc.lora_A.weight", "fc.lora_B.weight"));
  executor.initialize();
  executor.loadCheckpoint(run);
  EXPECT_EQ(executor.read("fc.bias").floats()[1], 7);
  executor.initialize();
  EXPECT_THAT(saved(), testing::Contains("fc.weight"));
  std::filesystem::remove_all(folder);
}

TEST(CompiledPlans, OpenOnlyTheEntriesAskedFor) {
  const Plan plan = compiled({});
  EXPECT_THROW(Executor(plan, {.backend = BackendKind::Cpu, .entries = {"trian"}}), InputError);
  Executor executor(plan, {.backend = BackendKind::Cpu, .entries = {"predict"}});
  Loader loader(DataSet(plan, {"train"}, {{fixture("data.csv")}}));
  const Batch batch = loader.next();
  EXPECT_THROW(executor.call("train", batch.arguments), InputError);
  EXPECT_FALSE(executor.call("predict", batch.arguments).outputs.empty());
}

TEST(CompiledPlans, GiveGradientsBeforeClipping) {
  const Plan plan = compiled({});
  Executor executor(plan, {.backend = BackendKind::Cpu});
  const std::vector<float> x{30, -20, 10};
  const std::vector<int64_t> label{2};
  const Result result =
      executor.call("train", {{"x", TensorView::of(x, {1, 3})}, {"label", TensorView::of(label, {1})}});
  double squares = 0;
  for (const WeightInfo& weight : plan.weights()) {
    const Tensor gradient = executor.gradient(weight.name);
    for (const double element : gradient.floats()) squares += element * element;
  }
  ASSERT_GT(result.gradNorm, 2);  // The model clips at 1.
  EXPECT_NEAR(squares / (result.gradNorm * result.gradNorm), 1, 1e-5);
}

TEST(CompiledPlans, FailToVerifyWithoutTheirWaits) {
  for (const CompileOptions& options : strategies()) {
    const Plan good = compiled(options);
    const auto raceIn = [&](const auto& damage) {
      plan::Plan plan = good.contents();
      damage(plan.entries[0]);
      return refusal([&] { plan::verify(plan); }).ends_with("no event orders them");
    };
    const bool fragments = raceIn([](plan::Entry& entry) {
      for (plan::Fragment& fragment : entry.fragments) {
        for (plan::Instruction& instruction : fragment.instructions) instruction.after.clear();
      }
    });
    const bool steps = raceIn([](plan::Entry& entry) {
      for (plan::DeviceSchedule::Step& step : entry.schedules.back().steps) step.after.clear();
    });
    EXPECT_TRUE(fragments) << good.strategy();
    EXPECT_EQ(steps, !good.contents().entries[0].transfers.empty()) << good.strategy();
  }
}

}  // namespace
}  // namespace plait
