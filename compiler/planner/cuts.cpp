#include <algorithm>
#include <limits>

#include "compiler/planner/stage_maps.h"

namespace plait::planner {
namespace {

/// The model's ends, and the places between at which hardly more is alive than at the narrowest few.
std::vector<int32_t> narrowPlaces(const Profile& profile, const Table& table, int64_t count) {
  const auto layers = static_cast<int32_t>(table.storedBytes.size());
  const double total = table.before.back().allSeconds();
  std::vector<int32_t> inner;
  std::vector<double> widths;
  for (int32_t place = 1; place < layers; ++place) {
    // A cut that leaves next to nothing on one side is of no use, however narrow.
    const double share = table.before[place].allSeconds() / total;
    if (profile.amongExperts[place] || !(std::min(share, 1 - share) * static_cast<double>(count) > 0.05)) continue;
    inner.push_back(place);
    widths.push_back(table.crossingBytes[place]);
  }
  std::vector<int32_t> places{0};
  if (!widths.empty()) {
    std::ranges::sort(widths);
    const double widest = 1.1 * widths[std::min<int64_t>(count + count / 2, std::ssize(widths) - 1)] + 1;
    for (const int32_t place : inner) {
      if (table.crossingBytes[place] <= widest) places.push_back(place);
    }
  }
  places.push_back(layers);
  return places;
}

}  // namespace

std::vector<int32_t> cutStages(const Profile& profile, const Table& table, int64_t count) {
  const std::vector<int32_t> places = narrowPlaces(profile, table, count);
  const int64_t last = std::ssize(places) - 1;
  if (last < count) return {};
  const double even = table.before.back().allSeconds() / static_cast<double>(count) + 1e-12;
  const double widest = std::ranges::max(table.crossingBytes) + 1;

  // The least sum of eighth powers is nearly the least maximum, and also evens out the other stages.
  constexpr double kNone = std::numeric_limits<double>::infinity();
  const int64_t longest = 4 * last / count + 4;
  std::vector<double> best(last + 1, kNone);
  best[0] = 0;
  std::vector<std::vector<int64_t>> starts(count, std::vector<int64_t>(last + 1));
  for (int64_t stage = 0; stage < count; ++stage) {
    std::vector<double> next(last + 1, kNone);
    for (int64_t end = stage + 1; end <= last - (count - 1 - stage); ++end) {
      for (int64_t start = std::max(stage, end - longest); start < end; ++start) {
        double load = (table.before[places[end]].allSeconds() - table.before[places[start]].allSeconds()) / even;
        for (int squaring = 0; squaring < 3; ++squaring) load *= load;
        const double penalty = best[start] + load + 0.2 * table.crossingBytes[places[start]] / widest;
        if (penalty >= next[end]) continue;
        next[end] = penalty;
        starts[stage][end] = start;
      }
    }
    best = std::move(next);
  }
  std::vector<int32_t> ends(count + 1);
  for (int64_t stage = count, end = last; stage > 0; end = starts[--stage][end]) ends[stage] = places[end];
  return ends;
}

}  // namespace plait::planner
