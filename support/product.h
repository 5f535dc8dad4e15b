// The number of elements of a shape that a user gave.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

namespace plait {

/// Their bytes, and sums of a few such counts, fit in 64 bits.
constexpr int64_t kMaxElements = int64_t{1} << 56;

/// Nothing if an extent is negative, or if the product passes `kMaxElements`.
inline std::optional<int64_t> checkedProduct(std::span<const int64_t> shape) {
  // Empty axes count as 1 for the limit, so that no product of some of the axes can overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0 || size > kMaxElements / count) return std::nullopt;
    empty |= size == 0;
    count *= std::max<int64_t>(size, 1);
  }
  return empty ? 0 : count;
}

}  // namespace plait
