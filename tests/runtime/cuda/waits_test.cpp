// That leaving out waits loses no order.
#include "runtime/cuda/waits.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <bitset>
#include <random>

namespace plait::cuda {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::array<char, 5> kStreams{};

Waits::StreamId stream(size_t index) { return &kStreams.at(index); }

TEST(WaitsTest, AStreamWithoutWorkRelaysNothing) {
  Waits waits;
  EXPECT_THAT(waits.add(stream(0), {}), IsEmpty());
  const Waits::Moment arrival = waits.pass(stream(1), {0});
  EXPECT_THAT(waits.add(stream(2), arrival), ElementsAre(0));
  EXPECT_THAT(waits.add(stream(1), {}), ElementsAre(0));
}

TEST(WaitsTest, OnlyTheLatestWorkOfAStreamIsWaitedForAndOnlyOnce) {
  Waits waits;
  waits.add(stream(0), {});
  EXPECT_THAT(waits.add(stream(0), {0}), IsEmpty());
  EXPECT_THAT(waits.add(stream(1), {1, 0}), ElementsAre(1));
  EXPECT_THAT(waits.add(stream(1), {0, 1}), IsEmpty());
}

TEST(WaitsTest, WorkFollowsExactlyWhatItWouldIfEveryWaitWereMade) {
  constexpr size_t kCommands = 200;
  using Set = std::bitset<kCommands>;
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Waits waits;
    std::vector<Waits::Moment> ends;
    // The work that has ended when a command has, as asked; and when a piece of work has, as issued.
    std::vector<Set> asked;
    std::vector<Set> issued;
    std::array<Set, kStreams.size()> askedOn;
    std::array<Set, kStreams.size()> issuedOn;
    for (size_t command = 0; command < kCommands; ++command) {
      const size_t on = random() % kStreams.size();
      Waits::Moment after;
      for (size_t count = command == 0 ? 0 : random() % 3; count > 0; --count) {
        const size_t earlier = command - 1 - random() % std::min<size_t>(command, 12);
        after.insert(after.end(), ends[earlier].begin(), ends[earlier].end());
        askedOn[on] |= asked[earlier];
      }
      if (random() % 2 == 0) {
        ends.push_back(waits.pass(stream(on), after));
      } else {
        for (const size_t work : waits.add(stream(on), after)) issuedOn[on] |= issued[work];
        ASSERT_EQ(issuedOn[on], askedOn[on]) << "seed " << seed << ", command " << command;
        ends.push_back({issued.size()});
        askedOn[on].set(issued.size());
        issued.push_back(issuedOn[on].set(issued.size()));
      }
      asked.push_back(askedOn[on]);
    }
  }
}

}  // namespace
}  // namespace plait::cuda
