// Reads a JSON value as what it should be, or throws an InputError that says where, what was found and what was
// expected.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/json.h"

namespace plait::json {

/// A value with the words that messages use for it. The value must outlive it.
class Field {
 public:
  /// `owner` starts each message: "layer 'fc1' (linear)".
  explicit Field(const Value& value, std::string owner = "") : value_(&value), owner_(std::move(owner)) {}

  const Value& value() const { return *value_; }
  const std::string& owner() const { return owner_; }
  const Location& location() const { return value_->location; }
  /// The last key on the way to this value, which must be a member or lie inside one.
  const std::string& key() const { return member_->key; }
  const Location& keyLocation() const { return member_->keyLocation; }

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(value_->data);
  }
  bool isNumber() const { return is<int64_t>() || is<double>(); }

  bool boolean() const;
  /// `512.0` counts as an integer.
  int64_t integer(int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  double number() const;
  double numberAtLeast(double least) const;
  double numberAbove(double bound) const;
  double numberBetween(double least, double most) const;
  const std::string& string() const;
  /// The index of this string among `choices`.
  size_t choice(const std::vector<std::string>& choices) const;

  std::vector<Field> list() const;
  /// A list's items, or else this value alone.
  std::vector<Field> oneOrList() const;

  std::vector<Field> members() const;
  std::optional<Field> find(std::string_view key) const;
  Field required(std::string_view key) const;
  /// Refuses all other keys but `$schema` and `description`.
  void allowKeys(const std::vector<std::string>& keys) const;

  /// "OWNER: 'KEY' is FOUND, expected WHAT"
  [[noreturn]] void expected(std::string_view what) const;
  /// "OWNER: 'KEY': TEXT"
  [[noreturn]] void fail(std::string_view text, std::span<const Note> notes = {}) const;

 private:
  const Object& object() const;
  Field child(const Member& member) const;
  std::string subject() const;

  const Value* value_;
  const Member* member_ = nullptr;
  std::string owner_;
  std::string name_;  ///< From the owner: "optimizer.betas[1]".
};

/// "'a', 'b' or 'c'"
std::string listChoices(std::span<const std::string> choices);

}  // namespace plait::json
