#include "tests/frontend/models.h"

namespace plait::frontend {
namespace {

using testing::HasSubstr;

std::string repeatedModel() {
  return modelWith(R"({"name": "h", "op": "m", "repeat": 3}, {"name": "y", "op": "relu"})",
                   R"("m": {"inputs": ["a"], "layers": [{"name": "norm", "op": "rms_norm"}]})");
}

CompileOptions withFile(const std::string& members, StrategyFlags flags = {}) {
  return {Source::fromText(R"({"plait": 1, )" + members + "}", "s.json"), std::move(flags)};
}

TEST(Strategy, ListsDevicesReplicaByReplica) {
  const std::string text =
      importText(repeatedModel(),
                 withFile(R"("place": [{"layers": ["h.{0..1}"], "devices": [[3, "cuda:1"], [0, 2]], "split": "row"}],
                                   "microbatches": 2, "bucket_mb": 0.5)",
                          {.microbatches = 3}));
  EXPECT_THAT(text, HasSubstr(R"(devices = array<i32: 3, 1, 0, 2>, layers = ["h.{0..1}"], )"
                              "mesh = #plait.mesh<dp = data 2, tp = tensor 2>"));
  EXPECT_THAT(text, HasSubstr("bucket_bytes = 524288"));
  EXPECT_THAT(text, HasSubstr("1 rule on 4 devices, 3 micro-batches (1f1b)"));
  EXPECT_THAT(text, HasSubstr(R"(instance = "h.2", kind = "rms_norm", path = "h.2.norm", scopes = ["h", "h.2"])"));
}

TEST(Strategy, VirtualStagesChangeOnlyTheDefaultSchedule) {
  const StrategyFlags flags{.pp = 2, .virtualStages = 2, .microbatches = 2};
  EXPECT_THAT(importText(repeatedModel(), {.flags = flags}), HasSubstr("(interleaved)"));
  EXPECT_THAT(importText(repeatedModel(), withFile(R"("schedule": "gpipe")", flags)), HasSubstr("(gpipe)"));
}

TEST(Strategy, DropsSettingsThatHaveNothingToActOn) {
  const std::string text =
      importText(repeatedModel(), {.flags = {.virtualStages = 2, .zero = 2, .sequenceParallel = true}});
  EXPECT_THAT(text, HasSubstr(R"(summary = "one device")"));
  EXPECT_THAT(text, HasSubstr("warning: ZeRO has no effect without replicas"));
}

TEST(Strategy, ContextShardsCountAsReplicasForZero) {
  const std::string text = importText(repeatedModel(), {.flags = {.dp = 4, .zero = 1, .zeroGroup = 5, .cp = 2}});
  EXPECT_THAT(text, HasSubstr("<dp_replicate = data 2, dp = data 2, cp = data 2 context, tp = tensor 1>"));
  EXPECT_THAT(text,
              HasSubstr("8 replicas in sets of 2 context shards do not make groups of 5, so ZeRO shards among 4"));
}

TEST(Strategy, RefusesBadFiles) {
  for (const Case& item : std::vector<Case>{
           {R"("place": [{"layers": ["h.3"], "devices": [0]}])",
            "s.json:1:36: error: the pattern 'h.3' matches no layer"},
           {R"("place": [{"layers": ["h"], "devices": [1, "cuda:1"]}])", "device 1 appears twice"},
           {R"("place": [{"layers": ["h"], "devices": [[0, 1], [2]]}])",
            "expected a list of 2, like the first replica"},
           {R"("place": [{"layers": ["h"], "devices": [0, [1]]}])", "expected one device"},
           {R"("place": [{"layers": ["h"], "devices": [[]]}])", "expected at least one device"},
           {R"("place": [{"layers": ["h"], "devices": ["cpu:0"]}])", "'cpu:0' is reserved"},
           {R"("place": [{"layers": ["h"], "devices": ["cuda:"]}])", "expected a device"},
           {R"("place": [{"layers": ["h"], "devices": [65536]}])", "expected an integer from 0 to 65535"},
           {R"("place": [{"layers": ["h"], "devices": [0, 1, 2], "cp": 2}])", "divides the rule's 3 replicas"},
           {R"("recompute": ["norm"])", "did you mean '*.norm'?"},
           {R"("schedule": "zero_bubble")", "did you mean 'zero-bubble'?"},
           {R"("zero": 4)", "'zero' is 4, expected an integer from 0 to 3"},
           {R"("microbatch": 4)", "did you mean 'microbatches'?"},
       }) {
    EXPECT_THAT(importError(repeatedModel(), withFile(item.given)), HasSubstr(item.expected));
  }
}

TEST(Strategy, RefusesBadFlags) {
  const auto error = [](StrategyFlags flags) { return importError(repeatedModel(), {.flags = std::move(flags)}); };
  EXPECT_EQ(error({.dp = 0}), "error: --dp is 0, expected an integer from 1 to 65536");
  EXPECT_THAT(error({.dp = 65536, .tp = 65536}), HasSubstr("needs 4294967296 devices"));
  EXPECT_THAT(error({.bucketMb = -1}), HasSubstr("--bucket-mb is -1.0"));
  EXPECT_THAT(error({.recompute = std::vector<std::string>{"g"}}), HasSubstr("--recompute: error: the pattern 'g'"));
  EXPECT_THAT(importError(repeatedModel(), withFile(R"("place": [{"layers": "h", "devices": 0}])", {.dp = 2})),
              HasSubstr("cannot go with it"));
  EXPECT_THAT(importError(repeatedModel(), {.precision = "fp32"}), HasSubstr("did you mean 'f32'?"));
}

}  // namespace
}  // namespace plait::frontend
