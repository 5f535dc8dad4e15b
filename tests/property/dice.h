// Random choices that are the same with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "support/hash.h"
#include "support/philox.h"

namespace plait::testing {

/// Each purpose has its own sequence, so that leaving one out changes no other.
class Dice {
 public:
  Dice(uint64_t seed, std::string_view purpose) : seed_(seed), stream_(hashOf(purpose)) {}

  int64_t below(int64_t limit) { return next() % limit; }
  /// Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool oneIn(int64_t odds) { return below(odds) == 0; }
  /// In [-1, 1).
  float real() { return 2 * unitInterval(next()) - 1; }

  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  uint32_t next() { return philox(seed_, count_++, stream_)[0]; }

  uint64_t seed_;
  uint64_t stream_;
  uint64_t count_ = 0;
};

}  // namespace plait::testing
