// A counting sort of picks by expert, and the copies of rows that follow it. The host reads the part before the
// kernels.
#pragma once

namespace plait::cuda::device {

constexpr int kPicksPerWarp = 256;  ///< A *tile* of the sort.
constexpr int kDispatchThreads = 256;

struct ExpertSortArguments {
  long long count, tiles, experts, first, capacity;
  const long long* picks;
  long long* positions;
  long long* offsets;
  long long* counts;  ///< [experts, tiles]: the picks in each tile, and later those in the tiles before it.
  long long* totals;  ///< [experts]
};

struct DispatchArguments {
  long long tokens, picks, width, capacity, pitch;
  const long long* positions;
  void* whole;  ///< [tokens, width]
  void* rows;
};

}  // namespace plait::cuda::device

#ifdef PLAIT_DEVICE_CODE

#include <vectors.cuh>
#include <warp.cuh>

namespace plait::cuda::device {

/// The device's own number for the expert of a pick, or `experts` if it lacks either.
DEVICE int ownExpert(const ExpertSortArguments& a, i64 pick) {
  const u64 expert = pick < a.count ? u64(a.picks[pick]) - u64(a.first) : u64(a.experts);
  return int(least(expert, u64(a.experts)));
}

/// A warp for each tile. It leaves in `positions` how many earlier picks of the tile have the same expert. Needs 4
/// bytes of shared memory for each expert, and 4 more.
DEVICE void countPicks(const ExpertSortArguments& a) {
  constexpr int kTurns = kPicksPerWarp / 32;
  int* seen = reinterpret_cast<int*>(sharedMemory());
  const int lane = threadIdx.x;
  const i64 firstPick = i64(blockIdx.x) * kPicksPerWarp + lane;
  for (int expert = lane; expert <= a.experts; expert += 32) seen[expert] = 0;
  followPreviousKernel();
  int experts[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) experts[turn] = ownExpert(a, firstPick + turn * 32);
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int expert = experts[turn];
    // The lanes that have the same expert agree in every bit of its number.
    unsigned peers = ~0u;
    for (int bit = 1; bit <= a.experts; bit *= 2) {
      const bool set = (expert & bit) != 0;
      const unsigned others = vote(set);
      peers &= set ? others : ~others;
    }
    syncWarp();
    const int before = seen[expert];
    syncWarp();
    if (lane == lowestBit(peers)) seen[expert] = before + countBits(peers);
    const i64 pick = firstPick + turn * 32;
    if (pick < a.count) a.positions[pick] = before + countBits(peers & ((1u << lane) - 1));
  }
  syncWarp();
  for (int expert = lane; expert < a.experts; expert += 32) a.counts[expert * a.tiles + blockIdx.x] = seen[expert];
}

/// A warp calls `use(index, the sum of the earlier counts, count)` for each of `length` counts, and returns their sum.
template <class Use>
DEVICE i64 scanCounts(const i64* counts, i64 length, const Use& use) {
  const int lane = threadIdx.x;
  i64 total = 0;
  for (i64 first = 0; first < length; first += 32) {
    const i64 own = first + lane < length ? counts[first + lane] : 0;
    i64 sum = own;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const i64 earlier = fromLane(sum, greatest(lane - step, 0));
      if (lane >= step) sum += earlier;
    }
    if (first + lane < length) use(first + lane, total + sum - own, own);
    total += fromLane(sum, 31);
  }
  return total;
}

/// A warp for each expert.
DEVICE void sumPickCounts(const ExpertSortArguments& a) {
  followPreviousKernel();
  i64* counts = a.counts + blockIdx.x * a.tiles;
  const i64 total = scanCounts(counts, a.tiles, [&](i64 tile, i64 before, i64) { counts[tile] = before; });
  if (threadIdx.x == 0) a.totals[blockIdx.x] = total;
}

/// A warp for each tile. Needs 8 bytes of shared memory for each expert.
DEVICE void placePicks(const ExpertSortArguments& a) {
  followPreviousKernel();
  i64* starts = reinterpret_cast<i64*>(sharedMemory());
  scanCounts(a.totals, a.experts, [&](i64 expert, i64 before, i64 own) {
    starts[expert] = before + a.counts[expert * a.tiles + blockIdx.x];
    if (blockIdx.x == 0) a.offsets[expert] = least(before + own, a.capacity);
  });
  syncWarp();
#pragma unroll
  for (int turn = 0; turn < kPicksPerWarp / 32; ++turn) {
    const i64 pick = i64(blockIdx.x) * kPicksPerWarp + turn * 32 + threadIdx.x;
    if (pick >= a.count) break;
    const int expert = ownExpert(a, pick);
    const i64 row = expert < a.experts ? starts[expert] + a.positions[pick] : -1;
    a.positions[pick] = row < a.capacity ? row : -1;
  }
}

/// A thread's vector of `kWidth` features of one token, and the same in the rows of the token's picks.
template <class T, int kWidth>
struct TokenVector {
  DEVICE explicit TokenVector(const DispatchArguments& arguments) : a(arguments) {
    token = i64(blockIdx.x) * kDispatchThreads + threadIdx.x;
    column = takeDigit(token, a.width / kWidth) * kWidth;
  }

  DEVICE T* own() const { return static_cast<T*>(a.whole) + token * a.width + column; }
  /// Null if there is no such pick, or another device has it.
  DEVICE T* row(i64 pick) const {
    const i64 position = pick < a.picks ? a.positions[token * a.picks + pick] : -1;
    return u64(position) < u64(a.capacity) ? static_cast<T*>(a.rows) + position * a.pitch + column : nullptr;
  }

  const DispatchArguments& a;
  i64 token, column;
};

/// So many picks' rows are on their way at once.
constexpr int kPicksAtOnce = 8;

/// Each token is read at most once, however many rows it goes to.
template <class T, int kWidth>
DEVICE void dispatchRows(const DispatchArguments& a) {
  const TokenVector<T, kWidth> vector(a);
  followPreviousKernel();
  if (vector.token >= a.tokens) return;
  for (i64 first = 0; first < a.picks; first += kPicksAtOnce) {
    T* rows[kPicksAtOnce];
    bool wanted = false;
#pragma unroll
    for (int pick = 0; pick < kPicksAtOnce; ++pick) {
      rows[pick] = vector.row(first + pick);
      wanted |= rows[pick] != nullptr;
    }
    if (!wanted) continue;
    float values[kWidth];
    widen(load<kWidth, kWidth>(vector.own(), 1, kWidth), values);
#pragma unroll
    for (T* row : rows)
      if (row) store<kWidth, kWidth>(row, 1, kWidth, values);
  }
}

template <class T, int kWidth>
DEVICE void combineRows(const DispatchArguments& a) {
  const TokenVector<T, kWidth> vector(a);
  followPreviousKernel();
  if (vector.token >= a.tokens) return;
  float sums[kWidth] = {};
  for (i64 first = 0; first < a.picks; first += kPicksAtOnce) {
    Vector<T, kWidth> terms[kPicksAtOnce] = {};
#pragma unroll
    for (int pick = 0; pick < kPicksAtOnce; ++pick)
      if (const T* row = vector.row(first + pick)) terms[pick] = load<kWidth, kWidth>(row, 1, kWidth);
#pragma unroll
    for (const Vector<T, kWidth>& term : terms) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) sums[e] += term[e];
    }
  }
  store<kWidth, kWidth>(vector.own(), 1, kWidth, sums);
}

}  // namespace plait::cuda::device

#endif
