#include <fmt/core.h>

#include <algorithm>

#include "plait/compiler.h"
#include "support/text.h"
#include "tools/plait/checker.h"
#include "tools/plait/random_batch.h"
#include "tools/plait/self_test.h"

namespace plait::cli {
namespace {

using Outcome = Verdict::Outcome;

constexpr int64_t kHeads = 8;
constexpr int64_t kDepth = 4;

constexpr auto kTransformer = R"({
  "plait": 1,
  "sizes": {"batch": 8, "seq": 32, "vocab": 256, "width": 128, "heads": 8, "depth": 4},
  "inputs": {"tokens": {"shape": ["batch", "seq"], "dtype": "i64"}, "next": {"shape": ["batch", "seq"], "dtype": "i64"}},
  "modules": {"block": {"inputs": ["x"], "layers": [
    {"name": "norm", "op": "layer_norm"},
    {"name": "q", "op": "linear", "in": "norm", "out_features": "width"},
    {"name": "k", "op": "linear", "in": "norm", "out_features": "width"},
    {"name": "v", "op": "linear", "in": "norm", "out_features": "width"},
    {"name": "mix", "op": "attention", "in": ["q", "k", "v"], "heads": "heads", "causal": true},
    {"name": "act", "op": "gelu"},
    {"name": "proj", "op": "linear", "out_features": "width"},
    {"name": "out", "op": "add", "in": ["x", "proj"]}]}},
  "layers": [
    {"name": "words", "op": "embedding", "num_embeddings": "vocab", "embedding_dim": "width"},
    {"name": "blocks", "op": "block", "repeat": "depth"},
    {"name": "logits", "op": "linear", "out_features": "vocab"},
    {"name": "loss", "op": "cross_entropy", "in": ["logits", "next"]}],
  "entries": {"train": {"loss": "loss", "optimizer": {"type": "adamw", "lr": 0.003, "clip_grad_norm": 1.0}}}})";

/// Causal attention with grouped queries, and then attention with a padding mask and smaller heads. The gradients of
/// `q`, `k` and `v` show each of its three results.
constexpr auto kAttention = R"({
  "plait": 1,
  "sizes": {"batch": 2, "seq": 200},
  "inputs": {"x": {"shape": ["batch", "seq", 64]}, "mask": {"shape": ["batch", "seq"], "dtype": "i64"}},
  "layers": [
    {"name": "in", "op": "layer_norm", "in": "x"},
    {"name": "causal.q", "op": "linear", "in": "in", "out_features": 512},
    {"name": "causal.k", "op": "linear", "in": "in", "out_features": 256},
    {"name": "causal.v", "op": "linear", "in": "in", "out_features": 256},
    {"name": "causal.mix", "op": "attention", "in": ["causal.q", "causal.k", "causal.v"], "heads": 4, "kv_heads": 2,
     "causal": true},
    {"name": "masked.q", "op": "linear", "in": "in", "out_features": 512},
    {"name": "masked.k", "op": "linear", "in": "in", "out_features": 512},
    {"name": "masked.v", "op": "linear", "in": "in", "out_features": 512},
    {"name": "masked.mix", "op": "attention", "in": ["masked.q", "masked.k", "masked.v", "mask"], "heads": 8},
    {"name": "loss", "op": "mse_loss", "in": ["causal.mix", "masked.mix"]}],
  "entries": {"train": {"loss": "loss", "outputs": ["causal.mix", "masked.mix"], "optimizer": {"type": "sgd", "lr": 0.1}}}})";

Plan planOf(const char* model, const CompileOptions& options) {
  return Plan::fromBytes(compile(Source::fromText(model), options).plan);
}

/// The worst first. The second step has a short batch.
std::vector<Finding> trainBoth(Executor& tested, Executor& reference, Tolerance tolerance) {
  Checker checker(tested, reference, tolerance);
  checker.compareStart();
  const EntryInfo& entry = tested.plan().entry("train");
  for (const int step : {0, 1}) {
    if (checker.compareCall(entry, RandomBatch(entry, step, /*shortened=*/step == 1).batch())) continue;
    throw RunError("the reference's loss is not finite");
  }
  return checker.findings();
}

Verdict judge(const std::string& subject, const std::vector<Finding>& findings) {
  const Finding& worst = findings.front();
  return {subject, worst.fails() ? Outcome::Failed : Outcome::Passed,
          fmt::format("worst of {} tensors: {:.1e} of {:.1e} allowed, in {}", findings.size(), worst.relative,
                      worst.allowed, printable(worst.tensor))};
}

int64_t largestDivisor(int64_t number, int64_t limit) {
  while (number % limit != 0) --limit;
  return limit;
}

/// Each uses all devices, since every process must hold some.
std::vector<CompileOptions> strategiesFor(int64_t devices) {
  if (devices == 1) return {{}, {.precision = "bf16"}};
  const int64_t shards = largestDivisor(devices, kHeads);
  const int64_t stages = largestDivisor(devices, kDepth);
  std::vector<CompileOptions> all{
      {.flags = {.dp = devices}},
      {.flags = {.dp = devices, .microbatches = 2, .zero = 3}, .precision = "bf16"},
  };
  if (shards > 1) {
    all.push_back({.flags = {.dp = devices / shards, .tp = shards}, .precision = "bf16"});
    all.push_back({.flags = {.dp = devices / shards, .tp = shards, .sequenceParallel = true}});
  }
  if (stages > 1) all.push_back({.flags = {.dp = devices / stages, .pp = stages, .microbatches = 4}});
  if (devices % 4 == 0) all.push_back({.flags = {.dp = devices / 4, .tp = 2, .pp = 2, .microbatches = 2, .zero = 1}});
  return all;
}

std::string describe(const CompileOptions& options) {
  const StrategyFlags& flags = options.flags;
  std::string text;
  for (const auto& [name, count] : {std::pair("dp", flags.dp), {"tp", flags.tp}, {"pp", flags.pp}}) {
    if (count.value_or(1) > 1) text += fmt::format("{} {}, ", name, *count);
  }
  if (flags.zero) text += fmt::format("zero {}, ", *flags.zero);
  if (flags.sequenceParallel) text += "sequence parallel, ";
  return (text.empty() ? "one device, " : text) + options.precision;
}

}  // namespace

std::vector<SelfTest> testsOfPlans(const Rig& rig) {
  std::vector<SelfTest> tests;
  for (CompileOptions& options : strategiesFor(rig.devices)) {
    options.sizes = {{"batch", std::max<int64_t>(8, rig.devices)}, {"heads", kHeads}, {"depth", kDepth}};
    const auto run = [=]() -> std::vector<Verdict> {
      Executor tested(planOf(kTransformer, options), rig.options);
      Executor reference(planOf(kTransformer, {.sizes = options.sizes, .precision = options.precision}),
                         {.backend = BackendKind::Cpu, .threads = rig.options.threads});
      return {judge(describe(options), trainBoth(tested, reference, toleranceOf(options.precision)))};
    };
    tests.push_back({describe(options), run});
  }
  return tests;
}

SelfTest testOfAttention(const Rig& rig) {
  const std::string name = "cuDNN's attention";
  const auto run = [=]() -> std::vector<Verdict> {
    if (rig.options.backend != BackendKind::Cuda) return {{name, Outcome::Skipped, "it needs a GPU"}};
    if (!rig.options.cudnn) return {{name, Outcome::Skipped, "--no-cudnn was given"}};
    const Plan plan =
        planOf(kAttention, {.flags = {.dp = rig.devices}, .sizes = {{"batch", 2 * rig.devices}}, .precision = "bf16"});
    ExecutorOptions options = rig.options;
    options.matmuls = MatmulKernels::Cublas;  // Otherwise a Hopper GPU prefers Plait's own attention.
    Executor withCudnn(plan, options);
    options.cudnn = false;
    Executor without(plan, options);
    // Only attention differs between the two, so they are closer than two strategies are.
    const std::vector<Finding> findings = trainBoth(withCudnn, without, {.values = 1e-2, .gradients = 5e-2});
    if (std::ranges::all_of(findings, [](const Finding& finding) { return finding.largest == 0; })) {
      return {{name, Outcome::Skipped, "cuDNN was not used: both runs have the same bits"}};
    }
    return {judge(name, findings)};
  };
  return {name, run};
}

}  // namespace plait::cli
