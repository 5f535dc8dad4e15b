#include "ir/frontend/json/sizes.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "ir/frontend/json/limits.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

using Kind = SizeStep::Kind;

bool isDigit(char c) { return c >= '0' && c <= '9'; }

/// Bytes past ASCII are letters of other scripts.
bool isNamePart(char c) { return isDigit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80); }

bool isSizeName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameLength && !isDigit(name[0]) && std::ranges::all_of(name, isNamePart);
}

/// Recursive descent; the limit on an expression's length bounds the depth.
class Parser {
 public:
  explicit Parser(const json::Field& field) : field_(field), rest_(field.string()) {}

  std::vector<SizeStep> parse() {
    sum();
    if (!rest_.empty()) expected("one of + - * /");
    return std::move(steps_);
  }

 private:
  bool take(char c) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void sum() {
    product();
    for (bool adds = false; (adds = take('+')) || take('-');) {
      product();
      steps_.push_back({adds ? Kind::Add : Kind::Subtract});
    }
  }

  void product() {
    factor();
    for (bool multiplies = false; (multiplies = take('*')) || take('/');) {
      factor();
      steps_.push_back({multiplies ? Kind::Multiply : Kind::Divide});
    }
  }

  void factor() {
    if (take('-')) {
      steps_.push_back({Kind::Number, 0});
      factor();
      steps_.push_back({Kind::Subtract});
    } else if (take('(')) {
      sum();
      if (!take(')')) expected("')'");
    } else if (!rest_.empty() && isDigit(rest_[0])) {
      int64_t number = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
      if (error != std::errc()) expected("a number that fits in 64 bits");
      rest_.remove_prefix(end - rest_.data());
      steps_.push_back({Kind::Number, number});
    } else {
      const size_t length = std::ranges::find_if_not(rest_, isNamePart) - rest_.begin();
      if (length == 0) expected("a number, a size's name or '('");
      steps_.push_back({Kind::Name, 0, std::string(rest_.substr(0, length))});
      rest_.remove_prefix(length);
    }
  }

  [[noreturn]] void expected(std::string_view what) const {
    field_.fail(fmt::format("in {}, found {}, expected {}", quote(field_.string()),
                            rest_.empty() ? "the end" : quote(rest_), what));
  }

  const json::Field& field_;
  std::string_view rest_;
  std::vector<SizeStep> steps_;
};

int64_t applyChecked(const json::Field& field, Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (kind == Kind::Add) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (kind == Kind::Subtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (kind == Kind::Multiply || b == -1) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (b == 0 || a % b != 0) {
    field.fail(fmt::format("in {}, {} does not divide {} exactly", quote(field.string()), b, a));
  } else {
    result = a / b;
  }
  if (overflows) field.fail(fmt::format("{} does not fit in 64 bits", quote(field.string())));
  return result;
}

}  // namespace

const std::string& definedSizeName(const json::Field& field) {
  if (!isSizeName(field.key())) {
    failAt(field.keyLocation(),
           fmt::format("{} cannot name a size: use letters, digits and '_', and no digit first", quote(field.key())));
  }
  return field.key();
}

std::vector<SizeStep> parseSize(const json::Field& field) {
  if (field.isNumber()) return {{Kind::Number, field.integer()}};
  if (!field.is<std::string>()) field.expected("an integer, or an expression over the sizes");
  if (field.string().size() > kMaxNameLength) field.expected(fmt::format("at most {} characters", kMaxNameLength));
  return Parser(field).parse();
}

int64_t readSize(const json::Field& field, const Sizes& sizes, int64_t least, int64_t most) {
  if (field.isNumber()) return field.integer(least, most);
  const auto leaf = [&](const SizeStep& step) {
    if (step.kind == Kind::Number) return step.number;
    const auto found = sizes.find(step.name);
    if (found == sizes.end()) {
      field.fail(fmt::format("no size is named {}{}", quote(step.name), suggestion(step.name, namesIn(sizes))));
    }
    return found->second;
  };
  const int64_t value = foldSize(parseSize(field), leaf,
                                 [&](Kind kind, int64_t a, int64_t b) { return applyChecked(field, kind, a, b); });
  if (value < least || value > most) {
    field.fail(fmt::format("{} is {}, expected at {} {}", quote(field.string()), value,
                           value < least ? "least" : "most", value < least ? least : most));
  }
  return value;
}

}  // namespace plait::frontend
