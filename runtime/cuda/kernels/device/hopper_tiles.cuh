// Which tiles a block of the Hopper matmul works on, and what lies where in its shared memory.
#pragma once

#include <hopper_tensor_cores.cuh>

namespace plait::cuda::hopper {

constexpr int kBoxRowBytes = 128;
constexpr int kBoxBytes = kBox * kBoxRowBytes;
constexpr int kBoxesOfA = kTileRows / kBox;
constexpr int kBoxesOfB = kTileColumns / kBox;
constexpr int kStageBytes = (kBoxesOfA + kBoxesOfB) * kBoxBytes;
/// A tile's result is staged in two halves, one after the other, which leaves more room for operands.
constexpr int kHalfColumns = kTileColumns / 2;
constexpr int kMultiplyingWarps = 8;

template <bool turnedA, bool turnedB, bool floats, bool bias, Grouping grouping, bool addends, class TheEpilogue>
struct Variant {
  using Epilogue = TheEpilogue;
  static constexpr bool kTurnedA = turnedA, kTurnedB = turnedB;  ///< Its dense axis is not the summed one.
  static constexpr bool kFloats = floats;                        ///< The result is f32.
  static constexpr bool kBias = bias;                            ///< There may be a bias, and `relu`.
  static constexpr Grouping kGrouping = grouping;
  static constexpr bool kAddends = addends;
  static constexpr bool kSideBySide = grouping == Grouping::Rows;
  static constexpr int kResultBytes = floats ? 4 : 2;
  static constexpr int kStages = floats ? 3 : 4;
  /// A tile has this many columns of each slice that the epilogue reads.
  static constexpr int kColumns = kTileColumns / Epilogue::kSlices;
};

template <class V>
struct Memory {
  static constexpr int kStaging = V::kStages * kStageBytes;
  static constexpr int kBarriers = kStaging + kTileRows * kHalfColumns * V::kResultBytes;
  static constexpr int kOffsets = kBarriers + 8 * (2 * V::kStages + 2);
  static_assert(kOffsets + 4 * (kMaxGroups + 1) <= kSharedBytes);

  Shared start = sharedStart();

  /// Those of a, and then those of b.
  DEVICE Shared box(int stage, int index) const { return start + stage * kStageBytes + index * kBoxBytes; }
  /// Staged rows lie in swizzled boxes too: a row's pieces of 16 bytes are shuffled within each 128 bytes.
  DEVICE Shared staged(int row, int piece) const {
    return start + kStaging + (piece / 8 * kTileRows + row) * kBoxRowBytes + 16 * ((piece ^ row) & 7);
  }
  DEVICE Shared offset(int group) const { return start + kOffsets + 4 * group; }

  DEVICE Barrier stageFull(int stage) const { return {start + kBarriers + 8 * stage}; }
  DEVICE Barrier stageFree(int stage) const { return stageFull(V::kStages + stage); }
  DEVICE Barrier stagingFull() const { return stageFull(2 * V::kStages); }
  DEVICE Barrier stagingFree() const { return stageFull(2 * V::kStages + 1); }
};

/// A place in the ring of stages, and the parity of the lap.
template <class V>
struct Ring {
  int stage = 0;
  unsigned lap = 0;

  DEVICE void advance() {
    if (++stage == V::kStages) stage = 0, lap ^= 1;
  }
};

DEVICE int ceilDiv(int count, int size) { return (unsigned(count) + size - 1) / unsigned(size); }

template <class V>
struct Tile {
  int group;
  int row, rowEnd;  ///< It may start past the end, where its neighbour in the cluster does not.
  int column;
  int k, kEnd;

  /// An empty sum has one too, of zeros.
  DEVICE int steps() const { return max(ceilDiv(kEnd - k, kBox), 1); }
  DEVICE int rows() const { return min(kTileRows, rowEnd - row); }

  // The tile's own columns are its *places*. Two slices take turns at them box by box, so each half has both.
  DEVICE int columnInSlice(int place) const {
    return column + (V::Epilogue::kSlices == 1 ? place : place / kHalfColumns * kBox + place % kBox);
  }
  DEVICE int columnInProduct(int place, const Product& p) const {
    return columnInSlice(place) + place / kBox % V::Epilogue::kSlices * p.n;
  }

  /// Calls `use` for the addends that reach into the tile.
  template <class Use>
  DEVICE void forEachAddend(const Product& p, Use use) const {
#pragma unroll 1
    for (int index = 0; V::kAddends && index < p.addendCount; ++index) {
      const Addend& addend = p.addends[index];
      bool reaches = false;
#pragma unroll
      for (int first = column, slice = 0; slice < V::Epilogue::kSlices; ++slice, first += p.n)
        reaches |= first < addend.columnEnd && first + V::kColumns > addend.column;
      if (reaches) use(addend);
    }
  }
};

/// The clusters take turns at the tiles. Those run down a band of rows and then move sideways, so that the tiles which
/// are under way at one time read little, and find it in the cache.
template <class V>
class Tiles {
 public:
  DEVICE bool next(const Product& p, const Memory<V>& memory, Tile<V>& tile) {
    const auto offset = [&](int group) -> int { return readSharedWord(memory.offset(group)); };
    const int across = ceilDiv(p.n, kUnitColumns);
    int first = 0, end = p.m, down;
    for (;; unit_ -= down * across, ++group_) {
      if (group_ == (V::kGrouping == Grouping::None ? 1 : p.groups)) return false;
      if constexpr (V::kGrouping == Grouping::Rows) first = offset(group_), end = offset(group_ + 1);
      down = ceilDiv(end - first, kUnitRows);
      if (unit_ < down * across) break;
    }
    const unsigned band = unsigned(unit_) / (kBand * across), inBand = unit_ - band * kBand * across;
    const unsigned height = min(kBand, int(down - band * kBand)), right = inBand / height;
    const int rank = blockIdx.x % kCluster;
    tile.group = group_;
    tile.row = first + (band * kBand + inBand - right * height) * kUnitRows + (V::kSideBySide ? 0 : rank * kTileRows);
    tile.rowEnd = end;
    tile.column = (band % 2 ? across - 1 - right : right) * kUnitColumns + (V::kSideBySide ? rank * V::kColumns : 0);
    tile.k = V::kGrouping == Grouping::Sum ? offset(group_) : 0;
    tile.kEnd = V::kGrouping == Grouping::Sum ? offset(group_ + 1) : p.k;
    unit_ += gridDim.x / kCluster;
    return true;
  }

 private:
  // A unit is the tiles of one cluster.
  static constexpr int kUnitRows = kTileRows * (V::kSideBySide ? 1 : kCluster);
  static constexpr int kUnitColumns = V::kColumns * (V::kSideBySide ? kCluster : 1);
  static constexpr int kBand = 2048 / kUnitRows;

  int group_ = 0;
  int unit_ = blockIdx.x / kCluster;  ///< Counted from the group's first.
};

}  // namespace plait::cuda::hopper
