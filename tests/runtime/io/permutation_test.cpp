#include "runtime/data/permutation.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

namespace plait {
namespace {

TEST(Permutation, TakesEveryRowOnce) {
  for (const int64_t count : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    const data::Permutation order(count, 7, 0);
    std::vector<int> seen(count);
    for (int64_t i = 0; i < count; ++i) ++seen.at(order[i]);
    EXPECT_EQ(seen, std::vector<int>(count, 1)) << count;
  }
}

TEST(Permutation, FavoursNoOrder) {
  constexpr int kRows = 5, kDraws = 4000;
  std::array<std::array<int, kRows>, kRows> firstTwo{};
  for (int epoch = 0; epoch < kDraws; ++epoch) {
    const data::Permutation order(kRows, 0, epoch);
    ++firstTwo[order[0]][order[1]];
  }
  constexpr double kExpected = kDraws / (kRows * (kRows - 1.0));
  double chiSquare = 0;
  for (int a = 0; a < kRows; ++a) {
    for (int b = 0; b < kRows; ++b) chiSquare += a == b ? 0 : std::pow(firstTwo[a][b] - kExpected, 2) / kExpected;
  }
  EXPECT_LT(chiSquare, 43.8);  // The 0.999 quantile for 19 degrees of freedom.
}

}  // namespace
}  // namespace plait
