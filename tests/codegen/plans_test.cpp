// What the plans of common models must not waste. That they compute the right thing is tested by running them.
#include <gmock/gmock.h>

#include <algorithm>

#include "plait/compiler.h"
#include "runtime/cuda/copies.h"
#include "runtime/plan/file.h"

namespace plait {
namespace {

using plan::Instruction;
using testing::ElementsAre;
using testing::IsEmpty;

/// With a tied vocabulary of an odd size.
std::string languageModel(const std::string& block) {
  return R"({"plait": 1, "sizes": {"batch": 8, "depth": 2},
    "inputs": {"tokens": {"shape": ["batch", 16], "dtype": "i64"}, "labels": {"shape": ["batch", 16], "dtype": "i64"}},
    "modules": {"block": {"inputs": ["x"], "layers": [)" +
         block + R"(]}},
    "layers": [
      {"name": "embed", "op": "embedding", "in": "tokens", "num_embeddings": 1001, "embedding_dim": 32},
      {"name": "h", "op": "block", "repeat": "depth"},
      {"name": "norm", "op": "layer_norm"},
      {"name": "logits", "op": "linear", "out_features": 1001, "bias": false, "share": "embed"},
      {"name": "loss", "op": "cross_entropy", "in": ["logits", "labels"]}],
    "entries": {"train": {"loss": "loss", "optimizer": {"type": "adamw", "lr": 0.1, "clip_grad_norm": 1}}}})";
}

const char* const kGptBlock = R"(
  {"name": "ln_1", "op": "layer_norm"},
  {"name": "qkv", "op": "linear", "out_features": 96},
  {"name": "q", "op": "slice", "in": "qkv", "end": 32},
  {"name": "k", "op": "slice", "in": "qkv", "start": 32, "end": 64},
  {"name": "v", "op": "slice", "in": "qkv", "start": 64},
  {"name": "attend", "op": "attention", "in": ["q", "k", "v"], "heads": 4, "causal": true},
  {"name": "proj", "op": "linear", "out_features": 32},
  {"name": "mid", "op": "add", "in": ["x", "proj"]},
  {"name": "ln_2", "op": "layer_norm"},
  {"name": "up", "op": "linear", "out_features": 128},
  {"name": "act", "op": "gelu"},
  {"name": "down", "op": "linear", "out_features": 32},
  {"name": "drop", "op": "dropout", "p": 0.1},
  {"name": "out", "op": "add", "in": ["mid", "drop"]})";

const char* const kRotaryBlock = R"(
  {"name": "norm", "op": "rms_norm"},
  {"name": "q", "op": "linear", "out_features": 32, "bias": false},
  {"name": "k", "op": "linear", "in": "norm", "out_features": 16, "bias": false},
  {"name": "v", "op": "linear", "in": "norm", "out_features": 16, "bias": false},
  {"name": "q_turned", "op": "rope", "in": "q", "heads": 4},
  {"name": "k_turned", "op": "rope", "in": "k", "heads": 2},
  {"name": "attend", "op": "attention", "in": ["q_turned", "k_turned", "v"], "heads": 4, "kv_heads": 2},
  {"name": "out", "op": "add", "in": ["x", "attend"]})";

plan::Plan planOf(const std::string& model, CompileOptions options = {}) {
  options.precision = "bf16";
  const std::string bytes = compile(Source::fromText(model), options).plan;
  return plan::deserialize(std::as_bytes(std::span(bytes)), "plan");
}

std::vector<Instruction> labelled(const plan::Plan& plan, const std::string& part) {
  std::vector<Instruction> found;
  for (const plan::Fragment& fragment : plan.entries[0].fragments)
    for (const Instruction& instruction : fragment.instructions)
      if (instruction.label.find(part) != std::string::npos) found.push_back(instruction);
  return found;
}

std::vector<std::string> labels(const plan::Plan& plan, const std::string& part) {
  std::vector<std::string> found;
  for (const Instruction& instruction : labelled(plan, part)) found.push_back(instruction.label);
  return found;
}

int64_t scratchBytes(const plan::Plan& plan) {
  const plan::DeviceSchedule& schedule = plan.entries[0].schedules[0];
  return schedule.arenaBytes - schedule.outputs.start - schedule.outputs.bytes;
}

TEST(Plans, NormsAndActivationsAreOneKernelEachWay) {
  const plan::Plan plan = planOf(languageModel(kGptBlock));
  EXPECT_THAT(labels(plan, "h.1.ln_2"),
              ElementsAre("h.1.mid + h.1.ln_2: reduction", "h.1.ln_2 + h.1.mid + h.1.proj: reduction (backward)"));
  EXPECT_THAT(labels(plan, "h.1.act"), ElementsAre("h.1.act: elementwise", "h.1.act + h.1.up: reduction (backward)"));
  EXPECT_THAT(labels(plan, "copy"), IsEmpty());
}

TEST(Plans, ActivationsAreEpiloguesEachWay) {
  std::vector<std::string> announcing;
  for (const Instruction& instruction : labelled(planOf(languageModel(kGptBlock)), "h.1.")) {
    const auto* call = std::get_if<plan::Call>(&instruction.operation);
    if (call != nullptr && call->attribute<int64_t>("epilogue_kernel", -1) >= 0)
      announcing.push_back(instruction.label + (call->flag("temporary") ? ", temporary" : ""));
  }
  EXPECT_THAT(announcing, ElementsAre("h.1.up: matmul", "h.1.down: matmul (backward), temporary"));
}

const char* const kResidualNetwork = R"({"plait": 1, "sizes": {"batch": 8},
  "inputs": {"x": {"shape": ["batch", 3, 32, 32]}},
  "layers": [
    {"name": "stem", "op": "conv", "out_channels": 16, "kernel_size": 3, "padding": 1, "bias": false},
    {"name": "norm", "op": "batch_norm"},
    {"name": "act", "op": "relu"},
    {"name": "pool", "op": "max_pool", "kernel_size": 3, "stride": 2, "padding": 1},
    {"name": "mix", "op": "conv", "out_channels": 16, "kernel_size": 1, "bias": false},
    {"name": "inner", "op": "batch_norm"},
    {"op": "relu"},
    {"name": "patches", "op": "conv", "out_channels": 16, "kernel_size": 2, "stride": 2, "bias": false},
    {"name": "loss", "op": "mean"}],
  "entries": {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 0.1}}}})";

/// For each kernel with that in its label, how many tensors with an element for each point it reads or writes.
std::vector<int64_t> passesOf(const plan::Plan& plan, const std::string& part) {
  std::vector<int64_t> passes;
  for (const Instruction& instruction : labelled(plan, part)) {
    const auto isFull = [](const plan::View& view) {
      return view.strides.size() > 1 && std::ranges::count(view.strides, plan::Extent::Zero) == 0;
    };
    const auto* kernel = std::get_if<plan::Kernel>(&instruction.operation);
    const bool hasRows = kernel != nullptr && plan.extents[kernel->parts[0].shape[0]].upperBound > 1;
    const int64_t count = hasRows ? std::ranges::count_if(kernel->parts[0].operands, isFull) : 0;
    if (count > 0) passes.push_back(count);
  }
  return passes;
}

TEST(Plans, BatchNormAndReluMoveNoMoreThanTheyMust) {
  // The third kernel also writes the activation again, which the next convolution's gradient reads.
  for (const int64_t replicas : {1, 2})
    EXPECT_THAT(passesOf(planOf(kResidualNetwork, {.flags = {.dp = replicas}}), "inner"), ElementsAre(1, 2, 3, 3));
}

TEST(Plans, MaxPoolingIsOneCallEachWayOnBf16) {
  const std::vector<Instruction> calls = labelled(planOf(kResidualNetwork), "pool");
  ASSERT_EQ(calls.size(), 2);
  for (const Instruction& instruction : calls) {
    const auto& call = std::get<plan::Call>(instruction.operation);
    EXPECT_EQ(call["image"].dtype(), DType::BF16);
    EXPECT_EQ(call.attribute<int64_t>("dim"), 1);
  }
}

TEST(Plans, ConvolutionsThatTileTheirImageAreMatmuls) {
  const plan::Plan plan = planOf(kResidualNetwork);
  EXPECT_THAT(labels(plan, "mix"),
              ElementsAre("mix: matmul", "mix: matmul (backward)", "mix: matmul (weight gradient)"));
  EXPECT_THAT(labels(plan, ": convolution"), ElementsAre("stem: convolution", "stem: convolution (weight gradient)"));
}

TEST(Plans, APackedProjectionIsPermutedAndUnboundWithoutCopies) {
  std::string block = R"(
    {"name": "qkv", "op": "linear", "out_features": 96},
    {"op": "reshape", "shape": ["batch", 16, 3, 4, 8]},
    {"op": "transpose", "dim0": 0, "dim1": 2},
    {"name": "packed", "op": "transpose", "dim0": 1, "dim1": 3},)";
  for (const std::string index : {"0", "1", "2"}) {
    block += R"({"op": "select", "in": "packed", "dim": 0, "index": )" + index;
    block += R"(},
      {"op": "transpose", "dim0": 0, "dim1": 1},
      {"op": "transpose", "dim0": 1, "dim1": 2},
      {"op": "reshape", "shape": ["batch", 16, 32], "name": "part)";
    block += index + R"("},)";
  }
  block += R"({"op": "attention", "in": ["part0", "part1", "part2"], "heads": 4})";
  EXPECT_THAT(labels(planOf(languageModel(block)), "copy"), IsEmpty());
}

TEST(Plans, ReplicasComputeCopiesOnlyOfWhatHasNoSamples) {
  const auto copies = [](const std::string& operand) {
    const std::string model = R"({"plait": 1, "sizes": {"batch": 4}, "inputs": {"x": {"shape": ["batch", 6, 16]}},
      "layers": [{"name": "s", "op": "parameter", "shape": [6, 16]}, {"name": "sum", "op": "add", "in": ["x", "s"]},
        {"name": "y", "op": "linear", "in": ")" +
                              operand + R"(", "out_features": 16}, {"op": "mul", "in": ["y", "sum"]},
        {"name": "loss", "op": "mean"}], "entries": {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 1}}}})";
    const plan::Plan plan = planOf(model, {.flags = {.dp = 2}});
    return cuda::mayComputeCopies(plan, plan.entries[0]);
  };
  EXPECT_FALSE(copies("x"));
  EXPECT_TRUE(copies("s"));
}

// The tests below look for these words, so they must be the ones that the compiler uses.
TEST(Plans, CopiesAreLabelled) {
  const std::string model = R"({"plait": 1, "sizes": {"batch": 8}, "inputs": {"x": {"shape": ["batch", 4, 3]}},
    "layers": [{"name": "y", "op": "cumsum", "dim": 1}, {"name": "turned", "op": "transpose", "dim0": 1, "dim1": 2}],
    "entries": {"run": {"outputs": ["y", "turned"]}}})";
  EXPECT_THAT(labels(planOf(model), "copy"), testing::Not(IsEmpty()));
}

TEST(Plans, WarnOfARuleThatEarlierOnesHide) {
  const std::string rules = R"({"plait": 1, "place": [{"layers": "*", "devices": 0}, {"layers": "h", "devices": 1}]})";
  EXPECT_THAT(planOf(languageModel(kGptBlock), {Source::fromText(rules, "s.json")}).warnings,
              ElementsAre(testing::StartsWith("s.json:1:55: warning: this rule places no layer")));
}

TEST(Plans, WarnOfALossThatNoGradientLeaves) {
  const std::string model = R"({"plait": 1, "sizes": {"batch": 8}, "inputs": {"x": {"shape": ["batch", 4]}},
    "layers": [{"op": "linear", "out_features": 2}, {"op": "detach"}, {"name": "loss", "op": "mean"}],
    "entries": {"train": {"loss": "loss", "optimizer": {"type": "sgd", "lr": 1}}}})";
  EXPECT_THAT(planOf(model).warnings, ElementsAre(testing::HasSubstr("this entry trains nothing")));
}

TEST(Plans, LayersShareTheirPrograms) {
  EXPECT_EQ(planOf(languageModel(kGptBlock), {.sizes = {{"depth", 6}}}).programs.size(),
            planOf(languageModel(kGptBlock), {.sizes = {{"depth", 3}}}).programs.size());
}

TEST(Plans, TheLossOverwritesPaddedLogitsWithTheirGradient) {
  const plan::Plan plan = planOf(languageModel(kGptBlock));
  const std::vector<Instruction> matmuls = labelled(plan, "logits: matmul");
  ASSERT_EQ(matmuls.size(), 3);
  const plan::View logits = std::get<plan::Call>(matmuls[0].operation)["c"].view;
  EXPECT_EQ(plan.extents.asConstant(logits.strides[1]), 1008);
  EXPECT_EQ(std::get<plan::Call>(matmuls[1].operation)["a"].view, logits);
  EXPECT_EQ(labelled(plan, "loss + logits").size(), 1);
}

TEST(Plans, AShardedLossReadsItsLogitsOnceEachWay) {
  int passes = 0;
  for (const Instruction& instruction : labelled(planOf(languageModel(kGptBlock), {.flags = {.tp = 2}}), "loss"))
    if (const auto* kernel = std::get_if<plan::Kernel>(&instruction.operation))
      passes += kernel->parts[0].shape.size() > 1 ? 1 : 0;
  EXPECT_EQ(passes, 2);
}

TEST(Plans, SiblingProjectionsAndRopeCopyNothing) {
  const plan::Plan plan = planOf(languageModel(kRotaryBlock), {.flags = {.microbatches = 2}});
  EXPECT_THAT(labels(plan, "h.0.q:"),
              ElementsAre("h.0.q: matmul", "h.0.q: matmul (backward)", "h.0.q: matmul (weight gradient)"));
  EXPECT_THAT(labels(plan, "h.0.q_turned"),
              ElementsAre("h.0.q_turned: elementwise", "h.0.q_turned: elementwise (backward)"));
  EXPECT_THAT(labels(plan, "copy"), IsEmpty());
  EXPECT_THAT(labels(plan, "accumulate"), IsEmpty());
}

TEST(Plans, SavedValuesDoNotKeepALargePackedProjectionAlive) {
  const CompileOptions large{.sizes = {{"batch", 2048}}};
  EXPECT_EQ(labels(planOf(languageModel(kRotaryBlock), large), "copy").size(), 2);
  // Without rotation, all of it is saved.
  EXPECT_THAT(labels(planOf(languageModel(kGptBlock), large), "copy"), IsEmpty());
}

TEST(Plans, WeightGradientsThatFillAGpuStayOnItsComputeStream) {
  const auto streamAt = [](int64_t batch) {
    const plan::Plan plan = planOf(languageModel(kGptBlock), {.sizes = {{"batch", batch}}});
    return labelled(plan, "h.1.up: matmul (weight gradient)").at(0).stream;
  };
  EXPECT_EQ(streamAt(8), plan::Stream::Side);
  EXPECT_EQ(streamAt(65536), plan::Stream::Compute);
}

TEST(Plans, RopeStoresItsFrequenciesAndNoTable) {
  const std::string model = R"({"plait": 1, "sizes": {"batch": 1}, "inputs": {"x": {"shape": ["batch", 131072, 128]}},
    "layers": [{"name": "y", "op": "rope", "heads": 1}], "entries": {"run": {"outputs": ["y"]}}})";
  EXPECT_LT(compile(Source::fromText(model), {}).plan.size(), 100'000);
}

TEST(Plans, SequenceParallelismTransposesNothingInABlock) {
  const plan::Plan plan = planOf(languageModel(kGptBlock), {.flags = {.tp = 2, .sequenceParallel = true}});
  EXPECT_THAT(labels(plan, "h.1"), testing::Contains(testing::HasSubstr("reduce-scatter")));
  EXPECT_THAT(labels(plan, "h.1"), testing::Each(testing::Not(testing::HasSubstr("copy"))));
}

TEST(Plans, BothUsesOfATiedTableAddToOneGradient) {
  const plan::Plan plan = planOf(languageModel(kGptBlock), {.flags = {.microbatches = 2}});
  const auto head = std::get<plan::Call>(labelled(plan, "logits: matmul (weight").at(0).operation)["c"];
  const auto lookup = std::get<plan::Call>(labelled(plan, "embed: scatter").at(0).operation)["table"];
  EXPECT_EQ(head.accumulate, plan::Accumulate::AfterFirstMicrobatch);
  EXPECT_EQ(lookup.accumulate, plan::Accumulate::Always);
  EXPECT_EQ(lookup.view.address, head.view.address);
}

TEST(Plans, OnlyTheUpdateWaitsForGradientBuckets) {
  const plan::Plan plan = planOf(languageModel(kGptBlock), {.flags = {.dp = 2, .bucketMb = 0.01}});
  const std::vector<Instruction>& all = plan.entries[0].fragments.at(0).instructions;
  const auto isBucket = [](const Instruction& instruction) {
    return instruction.stream == plan::Stream::Replica && instruction.label.ends_with("(weight gradient)");
  };
  EXPECT_GE(std::ranges::count_if(all, isBucket), 4);
  for (const Instruction& instruction : all)
    for (const int32_t earlier : instruction.after)
      EXPECT_TRUE(!isBucket(all[earlier]) || instruction.label.ends_with("(update)")) << instruction.label;
}

TEST(Plans, MoreMicroBatchesCostMemoryOnlyUnderGPipe) {
  const auto bytes = [](int64_t microbatches, const char* schedule) {
    return scratchBytes(
        planOf(languageModel(kGptBlock), {.flags = {.pp = 2, .microbatches = microbatches, .schedule = schedule},
                                          .sizes = {{"batch", 4 * microbatches}}}));
  };
  EXPECT_EQ(bytes(32, "1f1b"), bytes(8, "1f1b"));
  EXPECT_GT(bytes(32, "gpipe"), 2 * bytes(8, "gpipe"));
}

}  // namespace
}  // namespace plait
