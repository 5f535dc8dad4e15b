#include "runtime/io/csv_number.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "support/text.h"

namespace plait::io {
namespace {

constexpr size_t kLongestNumber = 400;
constexpr std::string_view kMinusSign = "\u2212";

template <typename T>
std::optional<T> parseAll(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

bool allDigits(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

std::optional<CsvNumber> parseUnsigned(std::string_view text) {
  if (text.empty() || text.size() > kLongestNumber || text[0] == '-') return std::nullopt;
  CsvNumber number;
  std::array<char, kLongestNumber> copy;
  if (const size_t mark = text.find_first_of(".,"); mark != std::string_view::npos) {
    const std::string_view before = text.substr(0, mark), after = text.substr(mark + 1);
    number.decimalMark = text[mark];
    if (number.decimalMark == ',' && after.empty()) return std::nullopt;
    number.mayGroup = mark >= 1 && mark <= 3 && before[0] != '0' && after.size() == 3 && allDigits(after);
    std::ranges::copy(text, copy.begin());
    copy[mark] = '.';
    text = {copy.data(), text.size()};
  }
  const std::optional<double> value = parseAll<double>(text);
  if (!value || std::isnan(*value)) return std::nullopt;
  number.value = *value;
  // From 2^53 on, a double no longer tells which integer was written.
  if (*value < 0x1p53 && std::trunc(*value) == *value) number.whole = static_cast<int64_t>(*value);
  return number;
}

}  // namespace

std::optional<CsvNumber> parseCsvNumber(std::string_view cell) {
  if (const std::optional<int64_t> whole = parseAll<int64_t>(cell)) {
    return CsvNumber{.value = static_cast<double>(*whole), .whole = whole};
  }
  if (equalsIgnoringCase(cell, "true")) return CsvNumber{.value = 1, .whole = 1};
  if (equalsIgnoringCase(cell, "false")) return CsvNumber{.value = 0, .whole = 0};
  const bool negative = cell.starts_with('-') || cell.starts_with(kMinusSign);
  if (negative || cell.starts_with('+')) cell.remove_prefix(cell.starts_with(kMinusSign) ? kMinusSign.size() : 1);
  std::optional<CsvNumber> number = parseUnsigned(cell);
  if (number && negative) {
    number->value = -number->value;
    if (number->whole) number->whole = -*number->whole;
  }
  return number;
}

}  // namespace plait::io
