#include "ir/frontend/json/strategy.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "ir/frontend/json/common.h"
#include "ir/frontend/json/limits.h"
#include "ir/frontend/json/place_rules.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

using json::Field;

std::string readPrecision(const Field& field) {
  return kPrecisions[field.choice(std::vector<std::string>(kPrecisions.begin(), kPrecisions.end()))];
}

std::string readSchedule(const Field& field) {
  return kSchedules[field.choice(std::vector<std::string>(kSchedules.begin(), kSchedules.end()))];
}

double readBucket(const Field& field) {
  if (!(field.number() >= 0 && field.number() <= kMaxBucketMb)) {
    field.expected(fmt::format("a number from 0 to {}", kMaxBucketMb));
  }
  return field.number();
}

void readIntegerFlag(const char* flag, std::optional<int64_t> given, int64_t least, int64_t most, int32_t& target) {
  if (given) target = static_cast<int32_t>(Field(json::Value{*given}, flag).integer(least, most));
}

void readFlags(const StrategyFlags& flags, Strategy& strategy) {
  if (!strategy.rules.empty() && (flags.dp || flags.cp || flags.tp || flags.pp || flags.ep || flags.virtualStages)) {
    failAt(
        strategy.rules[0].location,
        "the strategy file places the layers, so --dp, --cp, --tp, --ep, --pp and --virtual-stages cannot go with it");
  }
  readIntegerFlag("--dp", flags.dp, 1, kMaxDevices, strategy.dp);
  readIntegerFlag("--cp", flags.cp, 1, kMaxDevices, strategy.cp);
  readIntegerFlag("--tp", flags.tp, 1, kMaxDevices, strategy.tp);
  readIntegerFlag("--pp", flags.pp, 1, kMaxDevices, strategy.pp);
  readIntegerFlag("--virtual-stages", flags.virtualStages, 1, kMaxVirtualStages, strategy.virtualStages);
  readIntegerFlag("--microbatches", flags.microbatches, 1, kMaxMicrobatches, strategy.microbatches);
  readIntegerFlag("--zero", flags.zero, 0, 3, strategy.zero);
  readIntegerFlag("--zero-group", flags.zeroGroup, 1, kMaxDevices, strategy.zeroGroup);
  readIntegerFlag("--tp-chunks", flags.tpChunks, 1, kMaxTpChunks, strategy.tpChunks);
  readIntegerFlag("--loss-chunks", flags.lossChunks, 1, kMaxLossChunks, strategy.lossChunks);
  if (const int64_t devices = int64_t{strategy.dp} * strategy.tp * strategy.pp; devices > kMaxDevices) {
    failAt({}, fmt::format("--dp {} --tp {} --pp {} needs {} devices, more than the limit of {}", strategy.dp,
                           strategy.tp, strategy.pp, devices, kMaxDevices));
  }
  if (const int64_t others = int64_t{strategy.dp} * strategy.tp * strategy.pp; others * strategy.cp > kMaxDevices) {
    failAt({}, fmt::format("--cp {} with the other axes needs {} devices, more than the limit of {}", strategy.cp,
                           others * strategy.cp, kMaxDevices));
  }
  readIntegerFlag("--ep", flags.ep, 1, kMaxDevices, strategy.ep);
  if (const int32_t devices = strategy.dp * strategy.cp * strategy.tp; devices % strategy.ep != 0) {
    failAt({}, fmt::format("--ep {} must divide the {} that --dp, --cp and --tp give a stage; it adds none",
                           strategy.ep, formatCount(devices, "device")));
  }
  if (flags.schedule) strategy.schedule = readSchedule(Field(json::Value{*flags.schedule}, "--schedule"));
  if (flags.bucketMb) strategy.bucketMb = readBucket(Field(json::Value{*flags.bucketMb}, "--bucket-mb"));
  if (flags.precision) strategy.precision = readPrecision(Field(json::Value{*flags.precision}, "--precision"));
  strategy.sequenceParallel |= flags.sequenceParallel;
  strategy.recomputeCheap |= flags.recomputeCheap;
}

/// Settings that have nothing to act on are dropped, so that no summary claims them and no pass makes room for them.
void dropIdleSettings(Strategy& strategy, const Model& model) {
  // All replicas of a group, and how many of them share each sequence.
  std::set<std::pair<int64_t, int64_t>> replicaCounts = {{strategy.dp * strategy.cp, strategy.cp}};
  bool shards = strategy.tp > 1;
  for (const PlaceRule& rule : strategy.rules) {
    replicaCounts.emplace(std::ssize(rule.devices) / rule.shards, rule.contextShards);
    shards |= rule.shards > 1;
  }
  const int64_t mostReplicas = replicaCounts.rbegin()->first;
  const auto drop = [&](auto& setting, auto off, const char* text) {
    if (std::exchange(setting, off) != off) strategy.warnings.push_back(formatMessage({}, "warning", text));
  };
  if (strategy.pp == 1) drop(strategy.virtualStages, 1, "virtual stages have no effect without pipeline stages");
  if (mostReplicas == 1) drop(strategy.zero, 0, "ZeRO has no effect without replicas");
  if (strategy.zero == 0) drop(strategy.zeroGroup, 0, "a ZeRO group has no effect without ZeRO");
  if (strategy.zeroGroup >= mostReplicas) strategy.zeroGroup = 0;
  for (const auto& [replicas, contextShards] : replicaCounts) {
    const int64_t members = strategy.zeroGroupAmong(replicas, contextShards);
    if (strategy.zeroGroup == 0 || replicas <= strategy.zeroGroup || members == strategy.zeroGroup) continue;
    const std::string sets = contextShards > 1 ? fmt::format(" in sets of {} context shards", contextShards) : "";
    strategy.warnings.push_back(
        formatMessage({}, "warning",
                      fmt::format("{} replicas{} do not make groups of {}, so ZeRO shards among {}", replicas, sets,
                                  strategy.zeroGroup, members)));
  }
  if (!shards) drop(strategy.sequenceParallel, false, "sequence parallelism has no effect without tensor shards");
  if (!shards && strategy.tpChunks > 1) drop(strategy.tpChunks, 0, "tp_chunks has no effect without tensor shards");
  const auto dispatches = [](const Layer& layer) { return layer.spec.required("op").string() == "dispatch"; };
  if (std::ranges::any_of(model.layers, dispatches)) return;
  for (PlaceRule& rule : strategy.rules) strategy.ep = std::max(strategy.ep, std::exchange(rule.expertShards, 1));
  drop(strategy.ep, 1, "expert parallelism has no effect without a 'dispatch' layer");
}

}  // namespace

int64_t Strategy::zeroGroupAmong(int64_t replicas, int64_t contextShards) const {
  int64_t sets = std::max<int64_t>((zeroGroup > 0 ? zeroGroup : replicas) / contextShards, 1);
  while (replicas % (sets * contextShards) != 0) --sets;
  return sets * contextShards;
}

bool Strategy::hasContextShards() const {
  return cp > 1 || std::ranges::any_of(rules, [](const PlaceRule& rule) { return rule.contextShards > 1; });
}

std::string Strategy::summary() const {
  std::string text;
  const auto mention = [&](bool applies, std::string_view separator, const std::string& part) {
    if (applies) text += (text.empty() ? "" : std::string(separator)) + part;
  };
  std::set<int32_t> placed;
  for (const PlaceRule& rule : rules) placed.insert(rule.devices.begin(), rule.devices.end());
  mention(!rules.empty(), "",
          formatCount(std::ssize(rules), "rule") + " on " + formatCount(std::ssize(placed), "device"));
  mention(dp > 1, " x ", fmt::format("{} replicas", dp));
  mention(cp > 1, " x ", fmt::format("{} context shards", cp));
  mention(tp > 1, " x ", fmt::format("{} tensor shards", tp));
  mention(pp > 1, " x ", fmt::format("{} pipeline stages", pp));
  mention(text.empty(), "", "one device");
  mention(ep > 1, ", ", fmt::format("{} expert shards", ep));
  mention(virtualStages > 1, ", ", fmt::format("{} virtual stages", virtualStages));
  mention(microbatches > 1, ", ", fmt::format("{} micro-batches ({})", microbatches, schedule));
  mention(zero > 0, ", ", fmt::format("ZeRO {}", zero));
  mention(zeroGroup > 0, " ",
          fmt::format("in groups of {}", rules.empty() ? zeroGroupAmong(int64_t{dp} * cp, cp) : zeroGroup));
  mention(sequenceParallel, ", ", "sequence parallel");
  mention(recomputeBlocks || !recompute.empty(), ", ", "recomputation");
  mention(recomputeCheap, ", ", "cheap ops recomputed");
  return text;
}

Strategy readStrategy(const json::Value* file, const StrategyFlags& flags, const Model& model) {
  std::vector<std::string> paths;
  paths.reserve(model.layers.size() + model.calls.size());
  for (const Layer& layer : model.layers) paths.push_back(layer.path);
  for (const Call& call : model.calls) paths.push_back(call.path);

  Strategy strategy;
  std::vector<LocatedPattern>& recompute = strategy.recompute;
  if (flags.virtualStages.value_or(1) > 1) strategy.schedule = "interleaved";
  if (file) {
    const Field root(*file);
    checkVersion(root, "strategy");
    if (root.find("entries")) root.fail("this is a model file, expected a strategy");
    root.allowKeys({"plait", "place", "microbatches", "schedule", "zero", "zero_group", "recompute",
                    "sequence_parallel", "bucket_mb", "recompute_cheap", "tp_chunks", "loss_chunks", "precision"});
    if (const auto place = root.find("place")) strategy.rules = readPlaceRules(*place, paths);
    if (const auto count = root.find("microbatches")) {
      strategy.microbatches = static_cast<int32_t>(readSize(*count, model.sizes, 1, kMaxMicrobatches));
    }
    if (const auto schedule = root.find("schedule")) strategy.schedule = readSchedule(*schedule);
    if (const auto zero = root.find("zero")) strategy.zero = static_cast<int32_t>(readSize(*zero, model.sizes, 0, 3));
    if (const auto members = root.find("zero_group"))
      strategy.zeroGroup = static_cast<int32_t>(readSize(*members, model.sizes, 1, kMaxDevices));
    if (const auto patterns = root.find("recompute")) recompute = readPatterns(*patterns);
    if (const auto cheap = root.find("recompute_cheap")) strategy.recomputeCheap = cheap->boolean();
    if (const auto count = root.find("tp_chunks"))
      strategy.tpChunks = static_cast<int32_t>(readSize(*count, model.sizes, 1, kMaxTpChunks));
    if (const auto count = root.find("loss_chunks"))
      strategy.lossChunks = static_cast<int32_t>(readSize(*count, model.sizes, 1, kMaxLossChunks));
    if (const auto sequence = root.find("sequence_parallel")) strategy.sequenceParallel = sequence->boolean();
    if (const auto bucket = root.find("bucket_mb")) strategy.bucketMb = readBucket(*bucket);
    if (const auto precision = root.find("precision")) strategy.precision = readPrecision(*precision);
  }
  readFlags(flags, strategy);
  dropIdleSettings(strategy, model);

  if (flags.recompute) {
    const Location flag{std::make_shared<const std::string>("--recompute")};
    recompute.clear();
    for (const std::string& text : *flags.recompute) recompute.push_back(makePattern(text, flag));
  }
  requireMatches(recompute, paths, "layer");
  strategy.recomputeBlocks = flags.recompute && recompute.empty();
  return strategy;
}

}  // namespace plait::frontend
