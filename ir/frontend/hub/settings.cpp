#include "ir/frontend/hub/settings.h"

#include <fmt/core.h>

#include <algorithm>

namespace plait::hub {
namespace {

enum class Type : uint8_t { Size, Integer, Integers, Number, Positive, Probability, Flag, Choice, Any };

/// `choices` is a list of strings, or an object that says what each string stands for.
json::Value readChoice(const json::Field& given, const json::Field& choices) {
  if (choices.is<json::Object>()) {
    if (const auto meaning = choices.find(given.string())) return meaning->value();
  } else if (std::ranges::count(choices.list(), given.string(), &json::Field::string) > 0) {
    return given.value();
  }
  unsupported(given);
}

json::Field itemOfLayer(const json::Field& list, Scope& scope) {
  const std::vector<json::Field> items = list.list();
  const int64_t depth = json::Field(scope.get("num_hidden_layers")).integer();
  if (std::ssize(items) != depth) list.expected(fmt::format("a list of {}, one for each layer", depth));
  return items[json::Field(scope.get("layer")).integer(0, depth - 1)];
}

}  // namespace

json::Value readSetting(const json::Field& declaration, const Config& config, Scope& scope) {
  const json::Field first = declaration.members().at(0);
  const json::Value typeName{first.key(), first.keyLocation()};
  const auto type = static_cast<Type>(json::Field(typeName).choice(
      {"size", "integer", "integers", "number", "positive", "probability", "flag", "choice", "any"}));
  declaration.allowKeys({first.key(), "key", "of", "if_null", "per_layer"});

  const std::string key = declaration.find("key") ? declaration.required("key").string() : declaration.key();
  std::optional<json::Field> given = config.find(key);
  if (const auto meaning = declaration.find("if_null"); meaning && !given && config.root().find(key))
    return scope.fill(meaning->value());
  if (given && declaration.find("per_layer")) given = itemOfLayer(*given, scope);
  json::Value fallback = given ? json::Value() : scope.fill(first.value());
  if (!given && (type != Type::Choice || isNull(fallback))) return fallback;
  const json::Field field = given.value_or(json::Field(fallback));
  switch (type) {
    case Type::Size: return {field.integer(1, kLargestSetting)};
    case Type::Integer: return {field.integer(-kLargestSetting, kLargestSetting)};
    case Type::Integers:
      for (const json::Field& item : field.list()) item.integer();
      break;
    case Type::Number: return {field.numberAtLeast(0)};
    case Type::Positive: return {field.numberAbove(0)};
    case Type::Probability: return {field.numberBetween(0, 1)};
    case Type::Flag: return {field.boolean()};
    case Type::Choice: return readChoice(field, json::Field(scope.fill(declaration.required("of").value())));
    case Type::Any: break;
  }
  return field.value();
}

}  // namespace plait::hub
