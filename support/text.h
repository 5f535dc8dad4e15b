// Names, lists and quantities, as messages and reports give them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace plait {

/// `text` with control characters and invalid UTF-8 written as escapes, so that a user's name cannot drive a terminal.
std::string printable(std::string_view text);

/// `printable(text)` in single quotes.
std::string quote(std::string_view text);

/// "; did you mean 'linear'?" for the candidate nearest to `word`, or nothing when none is near.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

bool equalsIgnoringCase(std::string_view a, std::string_view b);

/// A size for people: "1.5 GiB".
std::string formatBytes(int64_t bytes);

/// "850.0 us", "12.30 ms", "4.20 s", "3 min 05 s", "2 h 10 min"
std::string formatSeconds(double seconds);

/// "1 device", "4 devices". `plural` is needed where it is not the noun and an "s".
std::string formatCount(int64_t count, std::string_view noun, std::string_view plural = "");

/// "0-3, 6"
std::string formatRuns(std::span<const int32_t> numbers);

/// "[64, 784]"
std::string shapeText(std::span<const int64_t> shape);

/// "'a', 'b', 'c' and 12 more"
std::string listSome(std::span<const std::string> names, size_t most = 4);

}  // namespace plait
