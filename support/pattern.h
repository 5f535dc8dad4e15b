// Patterns that select layers and parameters by their paths.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

/// `*` stands for any text, and `{2..5}` for an integer in that range, ends included. All else stands for itself.
/// Matching takes time in proportion to the pattern's length times the path's.
class Pattern {
 public:
  explicit Pattern(std::string_view text);

  /// Whether it matches `path` or something that encloses it: "h.*.attn" covers "h.3.attn.proj.weight".
  bool covers(std::string_view path) const;

  const std::string& text() const { return text_; }

 private:
  struct Part {
    enum class Kind : uint8_t { Literal, Any, Range };
    Kind kind = Kind::Literal;
    std::string literal;
    uint64_t low = 0;
    uint64_t high = 0;
  };

  /// For each length from 0 to the path's, whether the start of `path` of that length matches.
  std::vector<bool> matchingLengths(std::string_view path) const;

  std::string text_;
  std::vector<Part> parts_;
};

bool anyCovers(std::span<const Pattern> patterns, std::string_view path);

}  // namespace plait
