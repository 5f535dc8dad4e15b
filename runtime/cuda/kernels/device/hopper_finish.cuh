// What the Hopper matmul does with each staged half of a tile: storing it, and running the epilogue on it.
#pragma once

#include <hopper_tiles.cuh>

namespace plait::cuda::hopper {

constexpr int kFinishingThreads = 32 * kFinishingWarps;

/// Stores the first `count` of the elements in `words`, or all of them.
template <class V>
DEVICE void storePiece(const Product& p, char* to, const Words& words, int count) {
  constexpr int kWidth = 16 / V::kResultBytes;
  // Only this thread adds to these, so the result does not depend on any order.
  if (count >= kWidth) return V::kFloats && p.accumulate ? addToGlobal(to, words) : writeGlobal(to, words);
#pragma unroll
  for (int e = 0; e < kWidth - 1; ++e) {
    if (e >= count) break;
    if constexpr (V::kFloats) {
      float& element = reinterpret_cast<float*>(to)[e];
      element = __uint_as_float(words.at[e]) + (p.accumulate ? element : 0.0f);
    } else {
      reinterpret_cast<unsigned short*>(to)[e] = words.at[e / 2] >> e % 2 * 16;
    }
  }
}

/// The copy engine takes the halves of whole tiles, and the threads those at an edge.
template <class V>
DEVICE void storeHalf(const Product& p, const Memory<V>& memory, const Tile<V>& tile, int half, int thread) {
  constexpr int kWidth = 16 / V::kResultBytes, kPieces = kHalfColumns / kWidth;
  const int group = V::kGrouping == Grouping::Sum ? tile.group : 0;
  if (tile.rows() == kTileRows && tile.column + V::kColumns <= p.n) {
    if (thread > 0) return;
#pragma unroll
    for (int box = 0; box < kBoxesOfA * kPieces / 8; ++box) {
      const int row = box % kBoxesOfA * kBox, piece = box / kBoxesOfA * 8;
      storeBox(memory.staged(row, piece), p.cBoxes, tile.columnInProduct(half * kHalfColumns + piece * kWidth, p),
               tile.row + row, group, V::kFloats && p.accumulate);
    }
    return closeStores();
  }
  const int piece = thread % kPieces, place = half * kHalfColumns + piece * kWidth;
  const int left = p.n - tile.columnInSlice(place);
  char* c = p.c + group * p.cGroupBytes + (long long)tile.columnInProduct(place, p) * V::kResultBytes;
#pragma unroll 1
  for (int row = thread / kPieces; left > 0 && row < tile.rows(); row += kFinishingThreads / kPieces)
    storePiece<V>(p, c + (tile.row + row) * p.cPitchBytes, readShared(memory.staged(row, piece)), left);
}

/// A finishing warp says that it has read a half.
template <class V>
DEVICE void freeStaging(const Memory<V>& memory, int thread) {
  if (thread == 0) awaitStores();
  __syncwarp();
  if (thread % 32 == 0) memory.stagingFree().arrive();
}

template <class V>
DEVICE void finishWithoutEpilogue(const Product& p, const Memory<V>& memory, int thread) {
  Tiles<V> tiles;
  for (Tile<V> tile; tiles.next(p, memory, tile);) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      memory.stagingFull().wait(half);
      storeHalf(p, memory, tile, half, thread);
      freeStaging(memory, thread);
    }
  }
}

/// One thread of the finishing warps. It keeps to 8 columns of each slice, and goes down the rows in batches.
template <class V>
class EpilogueThread {
 public:
  using Epilogue = typename V::Epilogue;

  DEVICE EpilogueThread(const Product& p, const typename Epilogue::Arguments& arguments, const Memory<V>& memory,
                        int thread)
      : p_(p), arguments_(arguments), memory_(memory), thread_(thread) {}

  DEVICE void run() {
    Tiles<V> tiles;
    Tile<V> tile, following = {};
    if (!tiles.next(p_, memory_, tile)) return;
    fetch(shareOf(tile, 0), 0);
    for (bool more = true; more; tile = following) {
      more = tiles.next(p_, memory_, following);
#pragma unroll 1
      for (int half = 0; half < 2; ++half)
        finishHalf(tile, half, half == 0 ? shareOf(tile, 1) : more ? shareOf(following, 0) : Share{});
    }
  }

 private:
  using Fetched = typename Epilogue::Fetched;
  static constexpr int kSlices = Epilogue::kSlices, kLanes = kHalfColumns / 8 / kSlices;
  static constexpr int kRowsAtOnce = kFinishingThreads / kLanes;
  /// With one warp for each scheduler, only loads that start a whole batch ahead hide the memory's latency.
  static constexpr int kRowBytes = 2 * sizeof(Fetched) + 16 * kSlices;
  static constexpr int kBatch = kRowBytes <= 48 ? 6 : kRowBytes <= 80 ? 4 : kRowBytes <= 160 ? 2 : 1;

  /// The thread has every `kRowsAtOnce`th of these rows.
  struct Share {
    int row = 0, rows = 0, column = 0;
  };

  DEVICE Share shareOf(const Tile<V>& tile, int half) const {
    const int column = tile.columnInSlice(half * kHalfColumns + thread_ % kLanes * 8), first = thread_ / kLanes;
    return {tile.row + first, column < p_.n ? tile.rows() - first : 0, column};
  }

  DEVICE void fetch(Share share, int first) {
#pragma unroll
    for (int i = 0, row = first; i < kBatch; ++i, row += kRowsAtOnce) {
      if (row < share.rows) next_[i] = Epilogue::fetch(arguments_, share.row + row, share.column, p_.n);
    }
  }

  DEVICE void finishHalf(const Tile<V>& tile, int half, const Share& following) {
    const Share share = shareOf(tile, half);
    float sums[Epilogue::kColumnSums + 1][1][8] = {};
    memory_.stagingFull().wait(half);
    if (p_.c) storeHalf(p_, memory_, tile, half, thread_);
#pragma unroll 1
    for (int first = 0; first < kTileRows; first += kBatch * kRowsAtOnce) {
      Fetched fetched[kBatch];
      Words slices[kBatch][kSlices];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        fetched[i] = next_[i];
        const int row = min(thread_ / kLanes + first + i * kRowsAtOnce, kTileRows - 1);
#pragma unroll
        for (int slice = 0; slice < kSlices; ++slice)
          slices[i][slice] = readShared(memory_.staged(row, slice * kLanes + thread_ % kLanes));
      }
      const bool last = first + kBatch * kRowsAtOnce >= kTileRows;
      if (last) freeStaging(memory_, thread_);
      fetch(last ? Share(following) : Share(share), last ? 0 : first + kBatch * kRowsAtOnce);
#pragma unroll
      for (int i = 0, row = first; i < kBatch; ++i, row += kRowsAtOnce) {
        if (row < share.rows)
          Epilogue::apply(arguments_, share.row + row, share.column, p_.n, slices[i], fetched[i], sums);
      }
    }
#pragma unroll
    for (int index = 0; index < Epilogue::kColumnSums; ++index) record(tile, half, index, sums[index][0]);
  }

  /// Adds up what the warp's threads have summed over their rows, and leaves it in the warp's record of the tile.
  DEVICE void record(const Tile<V>& tile, int half, int index, const float (&sums)[8]) const {
    Words totals[2];
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      float sum = sums[e];
#pragma unroll
      for (int other = kLanes; other < 32; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
      totals[e / 4].at[e % 4] = __float_as_uint(sum);
    }
    if (tile.rows() <= 0 || thread_ % 32 >= kLanes) return;
    const long long team = tile.row / kTileRows * kFinishingWarps + thread_ / 32;
    const long long number = team * ceilDiv(p_.n, V::kColumns) + tile.column / V::kColumns;
    float* own = reinterpret_cast<float*>(p_.records) + (number * Epilogue::kColumnSums + index) * V::kColumns +
                 8 * (half * kLanes + thread_ % 32);
    writeGlobal(own, totals[0]);
    writeGlobal(own + 4, totals[1]);
  }

  const Product& p_;
  const typename Epilogue::Arguments& arguments_;
  const Memory<V>& memory_;
  int thread_;
  Fetched next_[kBatch] = {};
};

}  // namespace plait::cuda::hopper
