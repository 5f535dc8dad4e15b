// Draws a model from the random layers, and a strategy for it.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "support/json.h"
#include "tests/property/random_layers.h"
#include "tests/property/trial.h"

namespace plait::testing {
namespace {

using fmt::format;
using Texts = std::vector<std::string>;

std::string join(const Texts& items, const char* quote = "") {
  std::string text;
  for (const std::string& item : items) text += format("{}{}{}{}", text.empty() ? "" : ", ", quote, item, quote);
  return text;
}

std::string names(const Texts& items) { return "[" + join(items, "\"") + "]"; }

/// It always has parameters to train.
Value firstLayer(const ModelBuilder& m) { return *std::ranges::find(m.values, m.layerNames[0], &Value::name); }

/// Logits that only their loss reads, so that they can be made in chunks.
void addLanguageHead(ModelBuilder& m, uint64_t seed) {
  m.begin(seed, "head");
  const std::optional<Value> x = m.pick([](const Value& value) { return value.hasFeatures(); });
  if (!x) return;
  const Value logits = m.linear(*x, m.width());
  addLoss(m, m.dice.oneIn(3) ? m.same("tanh", logits) : logits, "cross_entropy");
}

/// Sums a loss on each result that nothing has used. Unless `all`, some stay unused and so must stay untrained.
Value addTotalLoss(ModelBuilder& m, uint64_t seed, bool all, Texts& outputs) {
  std::optional<Value> total;
  auto include = [&](const Value& value) {
    Value loss = value.rank() == 0 ? value : addLoss(m, value);
    total = total ? m.layer("add", {*total, loss}, {}) : loss;
  };
  for (const Value& value : std::vector(m.values)) {
    if (value.used) continue;
    m.begin(seed, "end_" + value.name);
    outputs.push_back(value.name);
    if (value.isFloat() && (all || !m.dice.oneIn(8))) include(value);
  }
  if (!total || !total->trains) {
    m.begin(seed, "end");
    include(firstLayer(m));
  }
  return *total;
}

std::string modelJson(const ModelBuilder& m, uint64_t seed, const std::string& entries) {
  Dice dice(seed, "sizes");
  int64_t batch = dice.among({1, 2, 3, 5, 6, 8, 9, 12});
  int64_t other = dice.between(1, 7);
  int64_t seq = dice.between(1, 7);
  std::string inputs = join(m.inputs);
  auto present = [&](Texts sizes) {
    std::erase_if(sizes, [&](const std::string& size) { return inputs.find('"' + size + '"') == std::string::npos; });
    return names(sizes);
  };
  std::string layers = join(m.layers);
  return format(R"({{"plait": 1, "sizes": {{"batch": {}, "other": {}, "seq": {}}}, "batch_axes": {}, "variable": {},
                "inputs": {{{}}}, "modules": {}, "layers": [{}], "entries": {{{}}}}})",
                batch, other, seq, present({"batch", "other"}), present({"seq"}), inputs,
                layers.find("\"block\"") == std::string::npos ? "{}" : kModules, layers, entries);
}

class TrialWriter {
 public:
  TrialWriter(uint64_t seed, const std::set<std::string>& leftOut) : seed_(seed), leftOut_(leftOut) {}

  RandomTrial write() && {
    Texts members = {format(R"("seed": {})", seed_), R"("model": )" + model()};
    if (draws("bf16", 12)) members.emplace_back(R"("precision": "bf16")");
    if (draws("finer mesh", 3)) members.emplace_back(R"("finer_mesh": true)");
    Dice(seed_, "regular").oneIn(2) ? regular() : placed();
    members.push_back(format(R"("strategy": {{{}}}, "flags": {{{}}})", join(strategy_), join(flags_)));
    return {json::print(json::parse("{" + join(members) + "}", "trial")), std::move(parts_)};
  }

 private:
  /// Whether the trial has this part; `dice_` is then the part's own.
  bool draws(const std::string& part, int64_t odds = 1) {
    dice_ = Dice(seed_, "part " + part);
    if (!dice_.oneIn(odds) || leftOut_.contains(part)) return false;
    parts_.push_back(part);
    return true;
  }

  std::string model() {
    model_.mayMixRows = Dice(seed_, "mixing").oneIn(4);
    if (draws("wide", 8)) model_.widest = 70;
    model_.begin(seed_, "s0");
    addSource(model_, "batch");
    int total = 0;
    for (const RandomLayer& layer : randomLayers()) total += layer.weight;
    for (int64_t step = 1, steps = Dice(seed_, "steps").between(2, 14); step <= steps; ++step) {
      if (!draws(format("s{}", step))) continue;
      model_.begin(seed_, format("s{}", step));
      int64_t ticket = dice_.below(total);
      auto layer =
          std::ranges::find_if(randomLayers(), [&](const RandomLayer& each) { return (ticket -= each.weight) < 0; });
      layer->add(model_, layer->op);
    }
    if (draws("head", 3)) addLanguageHead(model_, seed_);
    if (draws("experts", 4)) {
      model_.begin(seed_, "experts");
      randomExpertLayers()[0].add(model_, "dispatch");
    }
    Texts outputs;
    Value loss = addTotalLoss(model_, seed_, false, outputs);
    std::optional<Value> second;
    if (draws("second entry", 4)) {
      model_.begin(seed_, "second");
      second = model_.layer("add", {addLoss(model_, firstLayer(model_)), loss}, {});
    }
    std::string entries = format(R"("train": {{"loss": "{}", "optimizer": {{{}}})", loss.name, optimizer());
    entries += draws("train outputs", 4) ? R"(, "outputs": )" + names(outputs) + "}" : "}";
    if (second) {
      entries += format(
          R"(, "tune": {{"loss": "{}", "parameters": ["{}"], "optimizer": {{"type": "sgd", "lr": 0.02, "momentum": 0.5{}}}}})",
          second->name, model_.layerNames[0], draws("shared state", 2) ? R"(, "share": "train")" : "");
    }
    if (std::ranges::count(outputs, loss.name) == 0) outputs.push_back(loss.name);
    if (draws("predict")) entries += R"(, "predict": {"outputs": )" + names(outputs) + "}";
    return modelJson(model_, seed_, entries);
  }

  /// AdamW's epsilon is large, or it would blow gradients that are only rounding up to full steps.
  std::string optimizer() {
    Texts keys = {draws("adamw", 3)      ? R"("type": "adamw", "lr": 0.01, "eps": 0.01)"
                  : draws("momentum", 2) ? R"("type": "sgd", "lr": 0.03, "momentum": 0.8)"
                                         : R"("type": "sgd", "lr": 0.05)"};
    if (draws("muon", 5))
      keys = {R"("type": "muon", "lr": 0.01, "eps": 0.01, "ns_steps": 2, "matrices": "*", "adamw": {"eps": 0.01})"};
    if (draws("parameter groups", 4)) {
      const char* own = draws("adam", 2) ? R"("type": "adam", "eps": 0.01, "amsgrad": true)"
                                         : R"("type": "sgd", "momentum": 0.7, "nesterov": true)";
      keys.push_back(format(R"("groups": [{{"parameters": {}, "lr": 0.02, {}}}])", names({model_.layerNames[0]}), own));
    }
    if (draws("decay", 2)) keys.emplace_back(R"("weight_decay": 0.1)");
    if (draws("no decay", 5)) keys.push_back(R"("no_decay": )" + names({model_.layerNames[0]}));
    if (draws("clip", 2)) keys.emplace_back(R"("clip_grad_norm": 0.3)");
    if (draws("rate schedule", 5)) keys.emplace_back(R"("schedule": {"type": "cosine", "warmup": 1, "steps": 5})");
    return join(keys);
  }

  /// Returns the schedule.
  std::string commonKeys() {
    if (draws("microbatches") && !dice_.oneIn(3))
      strategy_.push_back(format(R"("microbatches": {})", dice_.between(2, 5)));
    if (draws("zero", 2)) {
      strategy_.push_back(format(R"("zero": {})", dice_.between(1, 3)));
      if (draws("zero group", 3)) strategy_.push_back(format(R"("zero_group": {})", dice_.between(1, 2)));
    }
    if (draws("sequence parallel", 3)) strategy_.emplace_back(R"("sequence_parallel": true)");
    if (draws("buckets", 3)) strategy_.push_back(format(R"("bucket_mb": {})", dice_.among({0.00001, 0.0002})));
    if (draws("recompute", 3)) {
      Texts patterns;
      for (const std::string& name : model_.layerNames) {
        if (Dice(seed_, "recompute " + name).oneIn(3)) patterns.push_back(name);
      }
      if (patterns.empty() || dice_.oneIn(3)) {
        flags_.emplace_back(R"("recompute": true)");
      } else {
        strategy_.push_back(R"("recompute": )" + names(patterns));
      }
    }
    if (draws("recompute cheap", 3)) strategy_.emplace_back(R"("recompute_cheap": true)");
    if (draws("tp chunks", 2)) strategy_.push_back(format(R"("tp_chunks": {})", dice_.between(2, 4)));
    if (draws("loss chunks", 2)) strategy_.push_back(format(R"("loss_chunks": {})", dice_.between(2, 4)));
    std::string schedule = draws("schedule") ? dice_.among({"gpipe", "1f1b", "interleaved", "zero-bubble"}) : "1f1b";
    strategy_.push_back(format(R"("schedule": "{}")", schedule));
    return schedule;
  }

  /// Any number that divides `devices`, if the model has experts.
  int64_t expertShards(const std::string& part, int64_t devices) {
    if (join(model_.layers).find("\"dispatch\"") == std::string::npos || !draws(part) || dice_.oneIn(5)) return 1;
    int64_t shards = dice_.between(std::min<int64_t>(2, devices), std::min<int64_t>(devices, 12));
    while (devices % shards != 0) ++shards;
    return shards;
  }

  void regular() {
    bool interleaved = commonKeys() == "interleaved";
    int64_t devices = 1;
    const auto addAxis = [&](const char* name) {
      const int64_t members = dice_.between(2, 4);
      flags_.push_back(format(R"("{}": {})", name, members));
      devices *= members;
    };
    if (draws("dp") && !dice_.oneIn(3)) addAxis("dp");
    if (draws("cp", 2)) addAxis("cp");
    if (draws("tp") && !dice_.oneIn(3)) addAxis("tp");
    if (const int64_t shards = expertShards("ep", devices); shards > 1) flags_.push_back(format(R"("ep": {})", shards));
    if (!draws("pp", 2)) return;
    int64_t stages = dice_.between(2, 3);
    int64_t each = interleaved ? 2 : 1;
    if (stages * each > std::ssize(model_.layers)) return;
    flags_.push_back(format(R"("pp": {})", stages));
    if (interleaved) flags_.push_back(format(R"("virtual_stages": {})", each));
  }

  std::string rule(int64_t number, const Texts& layers) {
    int64_t replicas = draws(format("replicas {}", number)) ? dice_.between(1, 3) : 1;
    int64_t shards = draws(format("shards {}", number), 2) ? dice_.between(2, 3) : 1;
    bool splits = shards > 1 && draws(format("split {}", number), 2);
    std::string split = splits ? format(R"(, "split": "{}")", dice_.among({"column", "row"})) : "";
    if (draws(format("cp {}", number), 3)) {
      const int64_t contextShards = dice_.between(2, 3);
      replicas = std::min<int64_t>(replicas, 2) * contextShards;
      split += format(R"(, "cp": {})", contextShards);
    }
    if (const int64_t experts = expertShards(format("ep {}", number), replicas * shards); experts > 1)
      split += format(R"(, "ep": {})", experts);
    Dice dice(seed_, format("devices {}", number));
    std::vector<int> free(replicas * shards + dice.below(4));
    std::iota(free.begin(), free.end(), 0);
    Texts rows(replicas);
    for (std::string& row : rows) {
      Texts devices(shards);
      for (std::string& device : devices) {
        auto taken = free.begin() + dice.below(std::ssize(free));
        device = std::to_string(*taken);
        free.erase(taken);
      }
      row = shards > 1 ? "[" + join(devices) + "]" : devices[0];
    }
    return format(R"({{"layers": {}, "devices": [{}]{}}})", names(layers), join(rows), split);
  }

  /// Runs of layers go to one group, and may return to an earlier one.
  void placed() {
    commonKeys();
    std::vector<Texts> groups(Dice(seed_, "groups").between(2, 4));
    size_t current = 0;
    for (const std::string& name : model_.layerNames) {
      if (draws("move at " + name, 4)) current = dice_.below(std::ssize(groups));
      groups[current].push_back(name);
    }
    Texts rules;
    for (int64_t number = 0; number < std::ssize(groups); ++number) {
      if (!groups[number].empty()) rules.push_back(rule(number, groups[number]));
    }
    strategy_.push_back(format(R"("place": [{}])", join(rules)));
  }

  uint64_t seed_;
  const std::set<std::string>& leftOut_;
  Dice dice_{0, ""};
  Texts parts_;
  ModelBuilder model_;
  Texts strategy_ = {R"("plait": 1)"};
  Texts flags_;
};

}  // namespace

RandomTrial randomTrial(uint64_t seed, const std::set<std::string>& leftOut) {
  return TrialWriter(seed, leftOut).write();
}

std::string trialOfOp(uint64_t seed, const std::string& op) {
  ModelBuilder m;
  m.mayMixRows = m.differentiable = true;
  m.begin(seed, "first");
  addSource(m, "batch");
  size_t before = m.layers.size();
  m.begin(seed, op);
  std::ranges::find(randomLayers(), op, &RandomLayer::op)->add(m, op);
  if (m.layers.size() == before) return "";
  Texts outputs;
  Value loss = addTotalLoss(m, seed, true, outputs);
  std::string entry = format(R"("train": {{"loss": "{}", "optimizer": {{"type": "sgd", "lr": 1}}}})", loss.name);
  return json::print(json::parse(format(R"({{"seed": {}, "model": {}}})", seed, modelJson(m, seed, entry)), "trial"));
}

}  // namespace plait::testing
