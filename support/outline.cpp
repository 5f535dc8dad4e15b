#include "support/outline.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/text.h"

namespace plait {
namespace {

/// The start of `path` that has `depth` parts.
std::string head(const std::string& path, size_t depth) {
  size_t end = path.find('.');
  while (--depth > 0 && end != std::string::npos) end = path.find('.', end + 1);
  return path.substr(0, end);
}

/// What is left of an instance's path without its number, or nothing for any other path.
std::string_view family(std::string_view path) {
  const size_t dot = path.find_last_not_of("0123456789");
  return dot != std::string_view::npos && dot + 1 < path.size() && path[dot] == '.' ? path.substr(0, dot + 1) : "";
}

std::vector<std::string> outlineAt(const std::vector<std::string>& layers, size_t depth) {
  std::vector<std::string> heads;
  for (const std::string& layer : layers)
    if (heads.empty() || heads.back() != head(layer, depth)) heads.push_back(head(layer, depth));
  std::vector<std::string> lines;
  for (size_t first = 0, last = 0; first < heads.size(); first = ++last) {
    while (last + 1 < heads.size() && !family(heads[first]).empty() && family(heads[last + 1]) == family(heads[first]))
      ++last;
    lines.push_back(printable(last == first ? heads[first] : heads[first] + " … " + heads[last]));
  }
  return lines;
}

}  // namespace

std::vector<std::string> outline(const std::vector<std::string>& layers, size_t most) {
  constexpr size_t kDeepest = 6;
  std::vector<std::string> lines;
  for (size_t depth = kDeepest; depth > 0; --depth) {
    std::vector<std::string> coarser = outlineAt(layers, depth);
    if (depth == kDeepest || coarser.size() < lines.size()) lines = std::move(coarser);
    if (lines.size() <= most) return lines;
  }
  lines[most - 2] = fmt::format("… {} more …", lines.size() - most + 1);
  lines.erase(lines.begin() + static_cast<ptrdiff_t>(most) - 1, lines.end() - 1);
  return lines;
}

}  // namespace plait
