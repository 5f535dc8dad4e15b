// Fills a family's description from a configuration.
#include <fmt/core.h>

#include <algorithm>

#include "ir/frontend/hub/expression.h"
#include "ir/frontend/hub/family.h"
#include "ir/frontend/hub/rotary.h"
#include "ir/frontend/hub/scope.h"
#include "ir/frontend/hub/settings.h"
#include "ir/frontend/json/limits.h"
#include "support/text.h"

namespace plait::hub {
namespace {

/// The members of `section` in all of the family's descriptions. A later one replaces an earlier one of its name.
std::map<std::string, json::Field> membersOf(const Family& family, std::string_view section) {
  std::map<std::string, json::Field> members;
  for (const json::Value& description : family.descriptions) {
    if (const auto object = json::Field(description).find(section)) {
      for (const json::Field& member : object->members()) members.insert_or_assign(member.key(), member);
    }
  }
  return members;
}

json::Object withLayer(size_t layer) { return {{"layer", {}, {static_cast<int64_t>(layer)}}}; }

/// The value of `name` in each of the model's blocks.
json::List inEachLayer(Scope& scope, const std::string& name) {
  const json::Value depth = scope.get("num_hidden_layers");
  json::List values(json::Field(depth, "the number of layers").integer(1, frontend::kMaxLayers));
  for (size_t layer = 0; layer < values.size(); ++layer) values[layer] = scope.get(name, withLayer(layer));
  return values;
}

std::vector<std::string> blockNames(Scope& scope) {
  std::vector<std::string> names;
  for (const json::Value& name : inEachLayer(scope, "block_name")) names.push_back(json::Field(name).string());
  return names;
}

/// One module for each kind of block, as the first layer of that kind has it.
json::Value blockModules(Scope& scope) {
  const std::vector<std::string> names = blockNames(scope);
  json::Object modules;
  for (size_t layer = 0; layer < names.size(); ++layer) {
    if (std::ranges::count(modules, names[layer], &json::Member::key) == 0)
      modules.push_back({names[layer], {}, scope.get("block", withLayer(layer))});
  }
  return {std::move(modules)};
}

/// The `op` of the call that repeats the blocks: one module, or the shortest list that gives all when taken in turn.
json::Value blockCycle(Scope& scope) {
  const std::vector<std::string> names = blockNames(scope);
  json::List cycle = {{names[0]}};
  while (!std::equal(names.begin() + std::ssize(cycle), names.end(), names.begin()))
    cycle.push_back({names[cycle.size()]});
  return cycle.size() == 1 ? cycle[0] : json::Value{std::move(cycle)};
}

/// It refers to `family` and `config`.
Scope scopeOf(const Family& family, const Config& config) {
  Scope scope;
  for (const json::Value& description : family.descriptions) {
    for (const json::Field& part : json::Field(description).members()) {
      if (part.key() == "settings") {
        for (const json::Field& setting : part.members())
          scope.define(setting.key(), [setting, &config](Scope& inner) { return readSetting(setting, config, inner); });
      } else if (part.key() == "define") {
        for (const json::Field& form : part.members())
          scope.define(form.key(), [form](Scope& inner) { return inner.fill(form.value()); });
      } else {
        scope.set(part.key(), part.value());
      }
    }
  }
  scope.define("modules", blockModules);
  scope.define("blocks", blockCycle);
  scope.define("each_layer", [](Scope& inner) {
    json::List values = inEachLayer(inner, json::Field(inner.get("of")).string());
    std::erase_if(values, isNull);
    return json::Value{std::move(values)};
  });
  scope.define("rope_attributes",
               [&config](Scope& inner) { return ropeAttributes(config, json::Field(inner.get("rotary"))); });
  scope.define("rope_score_factor", [&config](Scope& inner) {
    return json::Value{ropeScoreFactor(config, json::Field(inner.get("rotary")))};
  });
  scope.define("error",
               [&config](Scope& inner) -> json::Value { config.root().fail(json::Field(inner.get("text")).string()); });
  return scope;
}

/// Refuses what the section "unsupported" rules out, and returns the warnings of the section "warnings".
std::vector<std::string> checkSettings(const Family& family, const Config& config, Scope& scope) {
  const auto verdict = [&](const json::Field& rule) {
    const std::optional<json::Field> setting = config.find(rule.key());
    return setting ? scope.fill(rule.value(), {{"value", {}, setting->value()}}) : json::Value();
  };
  for (const auto& [key, rule] : membersOf(family, "unsupported")) {
    if (isTrue(verdict(rule))) unsupported(*config.find(key));
  }
  std::vector<std::string> warnings;
  for (const auto& [key, rule] : membersOf(family, "warnings")) {
    if (const json::Value text = verdict(rule); isTrue(text)) {
      warnings.push_back(
          formatMessage(config.find(key)->location(), "warning", quote(key) + " " + json::Field(text).string()));
    }
  }
  return warnings;
}

}  // namespace

bool Family::ties(const Config& config) const { return isTrue(scopeOf(*this, config).get("tie_word_embeddings")); }

void checkSupported(const Config& config) {
  Scope scope = scopeOf(familyOf(config), config);
  scope.set("has_weights", {true});
  checkSettings(familyOf(config), config, scope);
}

Description describe(const Family& family, const Config& config, const Request& request) {
  Scope scope = scopeOf(family, config);
  scope.set("head", {std::string(kHeadNames[static_cast<size_t>(request.head)])});
  scope.set("num_labels", {request.labels});
  scope.set("new_head", {request.newHead});
  scope.set("from_scratch", {request.fromScratch});
  scope.set("has_weights", {request.hasWeights});
  std::vector<std::string> warnings = checkSettings(family, config, scope);
  // Parsed as it will be saved, so that a message's line is that of model.json.
  return {json::parse(json::print(scope.get("model")), "model.json"), std::move(warnings)};
}

}  // namespace plait::hub
