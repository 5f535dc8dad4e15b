#include "ir/frontend/json/common.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/frontend/json/limits.h"
#include "support/text.h"

namespace plait::frontend {
namespace {

/// A pattern is matched from a path's start, which people often overlook.
std::string hintFor(const std::string& text, std::span<const std::string> paths) {
  const Pattern inner("*." + text);
  if (std::ranges::any_of(paths, [&](const std::string& path) { return inner.covers(path); })) {
    return "; did you mean " + quote(inner.text()) + "?";
  }
  const std::string near = suggestion(text, paths);
  return !near.empty() || paths.empty() ? near : "; the first is named " + quote(paths[0]);
}

}  // namespace

void checkVersion(const json::Field& root, std::string_view kind) {
  const std::optional<json::Field> version = root.find("plait");
  if (!version && root.find("model_type")) {
    root.fail("this is a Hugging Face configuration; `plait import` makes a model file of its folder");
  }
  if (!version) root.fail(fmt::format("the key 'plait' is missing; a {} file starts with \"plait\": 1", kind));
  if (!version->isNumber() || version->number() != 1) version->expected("1, the only version that this Plait reads");
}

void checkName(std::string_view name, const Location& location) {
  if (name.empty()) failAt(location, "a name cannot be empty");
  if (name.size() > kMaxNameLength) {
    failAt(location,
           fmt::format("{}... is longer than the limit of {} bytes", quote(name.substr(0, 40)), kMaxNameLength));
  }
}

LocatedPattern makePattern(std::string_view text, const Location& location) {
  checkName(text, location);
  return {Pattern(text), location};
}

std::vector<LocatedPattern> readPatterns(const json::Field& field) {
  std::vector<LocatedPattern> patterns;
  for (const json::Field& item : field.oneOrList()) patterns.push_back(makePattern(item.string(), item.location()));
  return patterns;
}

bool anyCovers(std::span<const LocatedPattern> patterns, std::string_view path) {
  return std::ranges::any_of(patterns, [&](const LocatedPattern& item) { return item.pattern.covers(path); });
}

void requireMatches(std::span<const LocatedPattern> patterns, std::span<const std::string> paths,
                    std::string_view what) {
  for (const LocatedPattern& item : patterns) {
    if (std::ranges::any_of(paths, [&](const std::string& path) { return item.pattern.covers(path); })) continue;
    const std::string& text = item.pattern.text();
    failAt(item.location, fmt::format("the pattern {} matches no {}{}", quote(text), what, hintFor(text, paths)));
  }
}

}  // namespace plait::frontend
