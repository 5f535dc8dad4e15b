#include "support/json_field.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace plait::json {
namespace {

std::string describe(const Value& value) {
  constexpr size_t kLongest = 80;
  if (const auto* list = std::get_if<List>(&value.data)) return fmt::format("a list of {}", list->size());
  if (std::holds_alternative<Object>(value.data)) return "an object";
  if (const auto* text = std::get_if<std::string>(&value.data)) {
    return "\"" + printable(std::string_view(*text).substr(0, kLongest)) + (text->size() > kLongest ? "...\"" : "\"");
  }
  std::string text = print(value);
  text.pop_back();
  return text;
}

}  // namespace

std::string listChoices(std::span<const std::string> choices) {
  std::string text;
  for (size_t i = 0; i < choices.size(); ++i) {
    text += (i == 0 ? "" : i + 1 == choices.size() ? " or " : ", ") + quote(choices[i]);
  }
  return text;
}

bool Field::boolean() const {
  if (!is<bool>()) expected("true or false");
  return std::get<bool>(value_->data);
}

int64_t Field::integer(int64_t least, int64_t most) const {
  // Beyond this a float does not say which integer was meant.
  constexpr double kLargestExact = 0x1p53;
  std::optional<int64_t> result;
  if (is<int64_t>()) result = std::get<int64_t>(value_->data);
  if (is<double>() && std::abs(number()) <= kLargestExact && std::trunc(number()) == number()) {
    result = static_cast<int64_t>(number());
  }
  if (result && *result >= least && *result <= most) return *result;
  if (most != INT64_MAX) expected(fmt::format("an integer from {} to {}", least, most));
  if (is<double>() && std::abs(number()) > kLargestExact)
    expected("an integer that fits in 64 bits, written without a point or an exponent");
  expected(least == INT64_MIN ? "an integer" : fmt::format("an integer of at least {}", least));
}

double Field::number() const {
  if (!isNumber()) expected("a number");
  return is<double>() ? std::get<double>(value_->data) : static_cast<double>(std::get<int64_t>(value_->data));
}

double Field::numberAtLeast(double least) const {
  if (!isNumber() || number() < least) expected(fmt::format("a number of at least {}", least));
  return number();
}

double Field::numberAbove(double bound) const {
  if (!isNumber() || number() <= bound) expected(fmt::format("a number above {}", bound));
  return number();
}

double Field::numberBetween(double least, double most) const {
  if (!isNumber() || number() < least || number() > most) expected(fmt::format("a number from {} to {}", least, most));
  return number();
}

const std::string& Field::string() const {
  if (!is<std::string>()) expected("a string");
  return std::get<std::string>(value_->data);
}

size_t Field::choice(const std::vector<std::string>& choices) const {
  if (!is<std::string>()) expected(listChoices(choices));
  const auto found = std::ranges::find(choices, string());
  if (found == choices.end()) expected(listChoices(choices) + suggestion(string(), choices));
  return found - choices.begin();
}

std::vector<Field> Field::list() const {
  if (!is<List>()) expected("a list");
  std::vector<Field> items;
  for (const Value& value : std::get<List>(value_->data)) {
    Field item = *this;
    item.value_ = &value;
    item.name_ += fmt::format("[{}]", items.size());
    items.push_back(std::move(item));
  }
  return items;
}

std::vector<Field> Field::oneOrList() const { return is<List>() ? list() : std::vector<Field>{*this}; }

const Object& Field::object() const {
  if (!is<Object>()) expected("an object");
  return std::get<Object>(value_->data);
}

Field Field::child(const Member& member) const {
  Field field(member.value, owner_);
  field.member_ = &member;
  field.name_ = name_.empty() ? member.key : name_ + "." + member.key;
  return field;
}

std::vector<Field> Field::members() const {
  std::vector<Field> fields;
  for (const Member& member : object()) fields.push_back(child(member));
  return fields;
}

std::optional<Field> Field::find(std::string_view key) const {
  const auto found = std::ranges::find(object(), key, &Member::key);
  return found == object().end() ? std::nullopt : std::optional(child(*found));
}

Field Field::required(std::string_view key) const {
  if (std::optional<Field> field = find(key)) return *field;
  const std::vector<std::string> wanted = {std::string(key)};
  for (const Member& member : object()) {
    if (const std::string hint = suggestion(member.key, wanted); !hint.empty()) {
      fail(fmt::format("the key {} is missing; found {}{}", quote(key), quote(member.key), hint));
    }
  }
  fail(fmt::format("the key {} is missing", quote(key)));
}

void Field::allowKeys(const std::vector<std::string>& keys) const {
  for (const Member& member : object()) {
    if (member.key == "$schema" || member.key == "description" || std::ranges::count(keys, member.key) > 0) continue;
    const std::string hint = suggestion(member.key, keys), start = subject();
    failAt(member.keyLocation, fmt::format("{}unknown key {}{}", start.empty() ? "" : start + ": ", quote(member.key),
                                           hint.empty() ? ", expected " + listChoices(keys) : hint));
  }
}

std::string Field::subject() const {
  if (name_.empty()) return owner_;
  return owner_.empty() ? quote(name_) : owner_ + ": " + quote(name_);
}

void Field::expected(std::string_view what) const {
  const std::string start = subject();
  failAt(location(),
         fmt::format("{} is {}, expected {}", start.empty() ? "the document" : start, describe(*value_), what));
}

void Field::fail(std::string_view text, std::span<const Note> notes) const {
  const std::string start = subject();
  failAt(location(), start.empty() ? std::string(text) : fmt::format("{}: {}", start, text), notes);
}

}  // namespace plait::json
