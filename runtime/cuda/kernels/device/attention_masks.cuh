// Which queries see which keys. A first kernel sums up the mask and the documents for each tile. From that, a block
// skips the tiles that its rows cannot see, and looks at single pairs only in those that they see in part.
#pragma once

#include <attention_tiles.cuh>
#include <warp.cuh>

namespace plait::cuda::device {

/// The statistic of a query that sees no key. It makes every probability 0.
constexpr float kFullyMasked = 1e30f;

DEVICE bool keyIsShown(const AttentionArguments& a, i64 sample, i64 key) {
  if (!a.mask.data) return true;
  const i64 at = sample * a.mask.batchStride + key * a.mask.positionStride;
  if (a.maskType == Stored::I64) return get(static_cast<const i64*>(a.mask.data) + at) != 0;
  if (a.maskType == Stored::I32) return get(static_cast<const int*>(a.mask.data) + at) != 0;
  if (a.maskType == Stored::Bool) return get(static_cast<const Bool*>(a.mask.data) + at) != 0;
  if (a.maskType == Stored::BF16) return get(static_cast<const bf16*>(a.mask.data) + at) != 0;
  return get(static_cast<const float*>(a.mask.data) + at) != 0;
}

/// One sample's queries, or its keys.
struct Side {
  i64 count;
  const i64* documents;
  i64 documentStride;
  TileSummary* tiles;

  DEVICE Side(const AttentionArguments& a, i64 sample, bool ofKeys) : count(ofKeys ? a.keys : a.queries) {
    const Sequences& all = ofKeys ? a.keyDocuments : a.queryDocuments;
    documents = all.data ? static_cast<const i64*>(all.data) + sample * all.batchStride : nullptr;
    documentStride = all.positionStride;
    tiles = a.keyTiles ? (ofKeys ? a.keyTiles : a.queryTiles) + sample * tilesOf(count) : nullptr;
  }

  DEVICE i64 documentAt(i64 position) const {
    return documents ? documents[least(position, count - 1) * documentStride] : 0;
  }

  /// Of the tile that holds `first`, with the bit of that position lowest.
  DEVICE TileSummary summaryFrom(i64 first) const {
    if (!tiles) return {count - first >= 64 ? ~u64(0) : (u64(1) << (count - first)) - 1, 0, 0};
    TileSummary summary = tiles[u64(first) / kAttentionTile];
    summary.shown >>= u64(first) % kAttentionTile;
    return summary;
  }
};

/// What a warp or a block has learnt of a sample's shown positions. All of these combine as maxima.
struct Findings {
  i64 highest = -kLargestInt - 1;
  i64 notLowest = -kLargestInt - 1;  ///< ~lowest
  i64 keyEnd = 0;
  i64 notFirstHidden = -kLargestInt - 1;

  DEVICE void join(const Findings& other) {
    highest = greatest(highest, other.highest);
    notLowest = greatest(notLowest, other.notLowest);
    keyEnd = greatest(keyEnd, other.keyEnd);
    notFirstHidden = greatest(notFirstHidden, other.notFirstHidden);
  }

  DEVICE Findings overWarp() const {
    return {overLanes<Max>(highest), overLanes<Max>(notLowest), overLanes<Max>(keyEnd), overLanes<Max>(notFirstHidden)};
  }
};

/// By the band alone, the tiles of the other side that the positions of `tile` may see.
DEVICE Reach bandReach(int tile, int before, int after, int others) {
  const int first = greatest(tile * kAttentionTile - before, 0);
  const int end = least((tile + 1) * kAttentionTile + after, others);
  return {first / kAttentionTile, first < end ? (end - 1) / kAttentionTile + 1 : 0, 0, 1 << 30};
}

/// Of several runs of plain tiles, it finds the first. The whole warp must call it.
DEVICE Reach surveyedReach(const AttentionArguments& a, i64 sample, int tile) {
  const TileSummary own = Side(a, sample, false).tiles[tile];
  const Reach band = bandReach(tile, a.before, a.after, a.keys);
  Reach reach{band.end, 0, 0, 0};
  for (int first = band.first; first < band.end; first += 32) {
    const int key = first + threadIdx.x % 32;
    const TileSummary other = key < band.end ? Side(a, sample, true).tiles[key] : TileSummary{};
    if (other.shown != 0 && other.lowest <= own.highest && other.highest >= own.lowest)
      reach.first = least(reach.first, key), reach.end = key + 1;
    const u32 plain =
        vote(~other.shown == 0 && greatest(own.highest, other.highest) == least(own.lowest, other.lowest));
    if (plain == 0) continue;
    const int start = first + lowestBit(plain);
    if (reach.plainEnd == 0) reach.plainFirst = reach.plainEnd = start;
    // Adding its lowest bit clears the lowest run of ones.
    if (reach.plainEnd == start) reach.plainEnd += countBits(plain & ~(plain + (plain & -plain)));
  }
  reach.first = -overLanes<Max>(-i64(reach.first));
  reach.end = overLanes<Max>(i64(reach.end));
  // Beyond the band all is hidden anyway.
  if (reach.plainFirst == band.first) reach.plainFirst = band.plainFirst;
  if (reach.plainEnd == band.end) reach.plainEnd = band.plainEnd;
  return reach;
}

/// A block for each sample, and a warp for each tile.
DEVICE void surveyMasks(const AttentionArguments& a) {
  constexpr int kWarps = kSurveyThreads / 32;
  followPreviousKernel();
  const i64 sample = blockIdx.x;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Findings all;
  for (i64 index = warp; index < tilesOf(a.queries) + tilesOf(a.keys); index += kWarps) {
    const bool ofKeys = index < tilesOf(a.keys);
    const i64 tile = ofKeys ? index : index - tilesOf(a.keys);
    const Side side(a, sample, ofKeys);
    Findings own;
    u64 bits = 0;
    const i64 first = tile * kAttentionTile + lane;
    const i64 documents[2] = {side.documentAt(first), side.documentAt(first + 32)};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i64 position = first + half * 32;
      const bool shown = position < side.count && (!ofKeys || keyIsShown(a, sample, position));
      if (shown) own.join({documents[half], ~documents[half], ofKeys ? position + 1 : 0});
      if (!shown && ofKeys) own.notFirstHidden = greatest(own.notFirstHidden, ~position);
      bits |= u64(vote(shown)) << half * 32;
    }
    all.join(own);
    const TileSummary summary{bits, ~overLanes<Max>(own.notLowest), overLanes<Max>(own.highest)};
    if (lane == 0) side.tiles[tile] = summary;
  }
  if (a.reaches) {
    syncBlock();
    for (int tile = warp; tile < tilesOf(a.queries); tile += kWarps) {
      const Reach reach = surveyedReach(a, sample, tile);
      if (lane == 0) a.reaches[sample * tilesOf(a.queries) + tile] = reach;
    }
  }
  if (!a.libraryQueries) return;

  auto* ofWarps = reinterpret_cast<Findings*>(sharedMemory());
  all = all.overWarp();
  if (lane == 0) ofWarps[warp] = all;
  syncBlock();
  if (warp > 0) return;
  all = ofWarps[lane % kWarps].overWarp();
  if (lane > 0) return;
  // cuDNN takes one document whose padding is at its end, as long as the last query's window still reaches a key.
  // Where it aligns the last query with the last key, padding would move the diagonal.
  const bool takes = all.highest == ~all.notLowest && all.keyEnd > 0 && ~all.notFirstHidden >= all.keyEnd &&
                     a.queries - 1 - a.before < all.keyEnd && (!a.libraryAlignsEnds || all.keyEnd >= a.libraryKeyEnd);
  a.libraryQueries[sample] = takes ? a.queries : 1;
  a.libraryKeys[sample] = takes ? least(all.keyEnd, a.libraryKeyEnd) - a.libraryFirstKey : 1;
}

DEVICE bool libraryTakes(const AttentionArguments& a, i64 sample) {
  return a.libraryQueries && a.libraryQueries[sample] > 1;
}

/// Every key of every sample, so that nothing is left to compute or to clear. The whole warp must call it.
DEVICE bool libraryTakesAll(const AttentionArguments& a) {
  if (!a.libraryQueries) return false;
  bool leaves = false;
  for (i64 sample = threadIdx.x % 32; sample < a.batch; sample += 32)
    leaves |= (a.libraryQueries[sample] <= 1) | (a.libraryKeys[sample] < a.libraryKeyEnd - a.libraryFirstKey);
  return vote(leaves) == 0;
}

/// Finds the tiles in which a block's rows see something. With `kKeyRows`, the rows are keys and the columns queries.
/// All threads of a warp must make each call.
template <class Tiles, bool kKeyRows>
class Sight {
 public:
  static constexpr int kColumns = Tiles::kColumns;

  /// With `everywhere`, it skips no tile.
  DEVICE Sight(const AttentionArguments& a, i64 sample, i64 firstRow, bool everywhere = false)
      : rows_(a, sample, kKeyRows),
        columns_(a, sample, !kKeyRows),
        ofRows_(rows_.summaryFrom(firstRow)),
        firstRow_(firstRow),
        before_(kKeyRows ? a.after : a.before),
        after_(kKeyRows ? a.before : a.after),
        everywhere_(everywhere) {
    restart();
  }

  DEVICE void restart() {
    scanned_ = everywhere_ ? 0 : u64(greatest<i64>(firstRow_ - before_, 0)) / kColumns * kColumns;
    pending_ = 0;
  }

  /// The first column of the next tile, or -1. The lanes test 32 tiles at once.
  DEVICE i64 next() {
    const i64 end = everywhere_ ? columns_.count : least(columns_.count, firstRow_ + kAttentionTile + after_);
    for (; pending_ == 0; scanned_ += 32 * kColumns) {
      if (scanned_ >= end) return -1;
      const i64 first = scanned_ + threadIdx.x % 32 * kColumns;
      pending_ = vote(first < end && (everywhere_ || meets(columns_.summaryFrom(first))));
    }
    const int tile = lowestBit(pending_);
    pending_ &= pending_ - 1;
    return scanned_ - (32 - tile) * kColumns;
  }

  /// Bit i × kOwnColumns + j is set if this thread's row i does not see its column j, or either does not exist.
  DEVICE u32 hidden(i64 first) const {
    const TileSummary tile = columns_.summaryFrom(first);
    // The band, as the least and greatest column less row within this tile.
    const int low = clamped(firstRow_ - before_ - first), high = clamped(firstRow_ + after_ - first);
    const bool oneDocument = greatest(tile.highest, ofRows_.highest) == least(tile.lowest, ofRows_.lowest);
    if (oneDocument && (tile.shown & kAll) == kAll && ~ofRows_.shown == 0 && low <= 1 - kAttentionTile &&
        high >= kColumns - 1)
      return 0;
    u32 bits = 0;
#pragma unroll
    for (int n = 0; n < Tiles::kOwnRows * Tiles::kOwnColumns; ++n) {
      const int row = Tiles::row(n / Tiles::kOwnColumns), column = Tiles::column(n % Tiles::kOwnColumns);
      const bool sees =
          (ofRows_.shown >> row & tile.shown >> column & 1) && column - row >= low && column - row <= high;
      bits |= u32(!sees) << n;
    }
    if (oneDocument) return bits;
    i64 ofRow[Tiles::kOwnRows];
#pragma unroll
    for (int i = 0; i < Tiles::kOwnRows; ++i) ofRow[i] = rows_.documentAt(firstRow_ + Tiles::row(i));
#pragma unroll
    for (int j = 0; j < Tiles::kOwnColumns; ++j) {
      const i64 document = columns_.documentAt(first + Tiles::column(j));
#pragma unroll
      for (int i = 0; i < Tiles::kOwnRows; ++i) bits |= u32(document != ofRow[i]) << (i * Tiles::kOwnColumns + j);
    }
    return bits;
  }

 private:
  static constexpr u64 kAll = ~u64(0) >> (64 - kColumns);

  static DEVICE int clamped(i64 offset) { return int(greatest<i64>(least<i64>(offset, 128), -128)); }

  DEVICE bool meets(const TileSummary& tile) const {
    return (tile.shown & kAll) != 0 && ofRows_.shown != 0 && tile.lowest <= ofRows_.highest &&
           tile.highest >= ofRows_.lowest;
  }

  Side rows_, columns_;
  TileSummary ofRows_;
  i64 firstRow_, before_, after_;
  bool everywhere_;
  i64 scanned_;  ///< The end of the columns that have been tested.
  u32 pending_;  ///< Those of the last 32 tiles tested that are yet to be visited.
};

}  // namespace plait::cuda::device
