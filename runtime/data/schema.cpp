#include "runtime/data/schema.h"

#include <fmt/core.h>

#include "support/text.h"

namespace plait::data {

std::string Input::shapeText() const {
  std::string text;
  for (const Dimension& axis : info.shape) {
    if (!text.empty()) text += ", ";
    if (axis.batch && !axis.size.empty()) {
      text += printable(axis.size);
    } else if (axis.variable) {
      text += fmt::format("{} <= {}", axis.size.empty() ? "any" : printable(axis.size), axis.bound);
    } else {
      text += std::to_string(axis.bound);
    }
  }
  return "[" + text + "]";
}

std::string Input::expectedInstead(int64_t value) const {
  for (const plan::IndexLimit& range : limits) {
    if (range.allows(value)) continue;
    return fmt::format("0 to {}{} for layer {}", range.limit - 1,
                       range.ignored ? fmt::format(", or {},", *range.ignored) : "", quote(range.layer));
  }
  return "";
}

}  // namespace plait::data
