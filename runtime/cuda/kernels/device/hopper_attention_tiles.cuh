// What the forward and the backward pass of the Hopper attention share. A warpgroup works on tiles of 64 rows, whose
// elements its threads hold as `Accumulators` says.
#pragma once

#include <attention_masks.cuh>
#include <hopper_tensor_cores.cuh>
// After the two that it builds on.
#include <hopper_attention_arguments.cuh>

namespace plait::cuda::hopper {

using device::AttentionArguments;
using device::Reach;

constexpr int kTile = device::kAttentionTile;
constexpr int kTileBytes = kTile * kBox * 2;
static_assert(kTile == kBox);

DEVICE int laneNumber() { return threadIdx.x % 32; }
/// The first of a thread's two rows, and of its columns.
DEVICE int ownRow() { return threadIdx.x % 128 / 32 * 16 + laneNumber() / 4; }
DEVICE int ownColumn() { return laneNumber() % 4 * 2; }
DEVICE int tilesOf(int positions) { return unsigned(positions + kTile - 1) / kTile; }

/// The key-value head that a query head reads.
DEVICE int kvHeadOf(const AttentionArguments& a, int head) {
  return unsigned(a.firstHead + head) / unsigned(a.headsPerKv);
}

/// Buffers in shared memory that one party fills and another empties, in turn. Uses are numbered from 0.
template <int kDepth, int kBytes>
struct BufferRing {
  Shared buffers, barriers;

  DEVICE Shared at(unsigned use) const { return buffers + use % kDepth * kBytes; }
  DEVICE Barrier full(unsigned use) const { return {barriers + use % kDepth * 16}; }
  DEVICE Barrier free(unsigned use) const { return {full(use).address + 8}; }
  DEVICE void awaitFull(unsigned use) const { full(use).wait(use / kDepth % 2); }
  DEVICE void awaitFree(unsigned use) const { free(use).wait(use / kDepth % 2 ^ 1); }
  /// These two count once for a warp, all of which calls them.
  DEVICE void fill(unsigned use) const {
    __syncwarp();
    if (laneNumber() == 0) full(use).arrive();
  }
  DEVICE void release(unsigned use) const {
    __syncwarp();
    if (laneNumber() == 0) free(use).arrive();
  }
  DEVICE void init(int filling, int releasing) const {
    for (int use = 0; use < kDepth; ++use) full(use).init(filling), free(use).init(releasing);
  }
  static constexpr int kAllBytes = kDepth * kBytes;
  /// The ring that follows this one in memory.
  template <class Next>
  DEVICE Next followedBy() const {
    return {buffers + kDepth * kBytes, barriers + kDepth * 16};
  }
};

/// A block's shared memory starts with the rings' barriers. Messages follow, and then the rings' buffers.
constexpr int kMessagesStart = 512, kBuffersStart = 1024;

/// Small structs go from warp to warp through shared memory.
template <class Message>
DEVICE Message& messageAt(Shared address) {
  return *static_cast<Message*>(__cvta_shared_to_generic(address));
}

struct Item {
  int sample;  ///< Negative if none is left.
  int head;    ///< Of the queries in the forward pass, and of the keys in the backward pass.
  int rank;    ///< Among the head's items, with the longest first.
};

/// The whole warp must call it.
DEVICE Item takeItem(const Items& items, unsigned headsPerSample) {
  const unsigned count = items.heads * items.perHead;
  // Each block asks once in vain, and the last of those leaves the counter at 0.
  const unsigned index = fromLane(laneNumber() == 0 ? atomicInc(items.taken, count + gridDim.x - 1) : 0, 0);
  if (index >= count) return {-1};
  const unsigned firstHead = index / (items.headsPerSection * items.perHead) * items.headsPerSection;
  const unsigned heads = least<unsigned>(items.headsPerSection, items.heads - firstHead);
  const unsigned inSection = index - firstHead * items.perHead, head = firstHead + inSection % heads;
  return {int(head / headsPerSample), int(head % headsPerSample), int(inSection / heads)};
}

/// With `first` ≥ `end` if the queries see nothing, or do not exist.
DEVICE Reach reachOf(const AttentionArguments& a, int sample, int queryTile) {
  if (queryTile < 0) return {};
  if (a.reaches) return a.reaches[sample * tilesOf(a.queries) + queryTile];
  return device::bandReach(queryTile, a.before, a.after, a.keys);
}

/// Whether the band, or the end of the keys, hides some pair of a tile of queries and `keys` keys.
DEVICE bool bandCuts(const AttentionArguments& a, int firstQuery, int firstKey, int keys) {
  return firstQuery + kTile - 1 - int(a.before) > firstKey ||
         least<int>(firstQuery + int(a.after) + 1, a.keys) < firstKey + keys;
}

/// Which of its pairs in a tile a thread sees. With `kKeyRows`, the rows are keys and the columns queries.
template <bool kKeyRows, int kColumns>
struct Visible {
  unsigned ofRow[2];  ///< A bit for each of the thread's columns.

  /// By the band, and by the ends of both sides.
  DEVICE Visible(const AttentionArguments& a, int firstRow, int firstColumn) {
    const int before = kKeyRows ? a.after : a.before, after = kKeyRows ? a.before : a.after;
    const int rows = kKeyRows ? a.keys : a.queries, columns = kKeyRows ? a.queries : a.keys;
    const auto columnsBelow = [&](int end) {
      const int rest = greatest(end - firstColumn - ownColumn(), 0);
      return __funnelshift_lc(~0u, 0, rest / 8 * 2 + least(rest % 8, 2));
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = firstRow + ownRow() + 8 * i;
      ofRow[i] = row < rows ? columnsBelow(least(row + after + 1, columns)) & ~columnsBelow(row - before) : 0;
    }
  }

  /// By the mask and the documents too. The whole warp must call it: each lane looks at four columns, and for each
  /// document among the warp's rows, votes tell all lanes which columns belong to it.
  DEVICE void narrow(const AttentionArguments& a, int sample, int firstRow, int firstColumn) {
    const int row = firstRow + ownRow(), column = firstColumn + (laneNumber() / 2 * 8 + laneNumber() % 2) % kColumns;
    const unsigned key = least<int>(kKeyRows ? row : column, a.keys - 1);
    const unsigned shownKeys = a.keyTiles[sample * tilesOf(a.keys) + key / kTile].shown >> key % kTile;
    const unsigned shownColumns = kKeyRows ? ~0u : shownKeys;
    if (kKeyRows) ofRow[0] &= -(shownKeys & 1), ofRow[1] &= -(shownKeys >> 8 & 1);
    i64 columnDocuments[4] = {}, rowDocuments[2] = {};
    if (a.keyDocuments.data) {
      const auto documentAt = [&](bool ofKeys, int position) {
        const device::Sequences& all = ofKeys ? a.keyDocuments : a.queryDocuments;
        position = least<int>(position, (ofKeys ? a.keys : a.queries) - 1);
        return static_cast<const i64*>(all.data)[sample * all.batchStride + position * all.positionStride];
      };
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter)
        columnDocuments[quarter] = documentAt(!kKeyRows, column + 2 * quarter);
#pragma unroll
      for (int i = 0; i < 2; ++i) rowDocuments[i] = documentAt(kKeyRows, row + 8 * i);
    }
    unsigned pending = 3;
    while (const unsigned lanes = vote(pending != 0)) {
      const i64 document = fromLane(pending & 1 ? rowDocuments[0] : rowDocuments[1], lowestBit(lanes));
      unsigned own = 0;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const unsigned bits = vote((shownColumns >> 2 * quarter & 1) != 0 && columnDocuments[quarter] == document);
        if (quarter == laneNumber() % 4) own = bits;
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (rowDocuments[i] == document) ofRow[i] &= own, pending &= ~(1 << i);
      }
    }
  }

  DEVICE void hide(Accumulators<kColumns>& scores, float value) const {
#pragma unroll
    for (int n = 0; n < kColumns / 2; ++n) {
      if ((ofRow[n / 2 % 2] >> (n / 4 * 2 + n % 2) & 1) == 0) scores[n] = value;
    }
  }
};

/// Turns a product of a query and a key into a score to the base 2.
DEVICE float scoreFactor(const AttentionArguments& a) { return a.scale * kLog2E; }

/// Rounds to bf16, as the left operands of products.
template <int kSixteens>
DEVICE void pack(const float (&values)[8 * kSixteens], Words (&packed)[kSixteens]) {
#pragma unroll
  for (int n = 0; n < 4 * kSixteens; ++n) packed[n / 4].at[n % 4] = packBf16<false>(values[2 * n], values[2 * n + 1]);
}

template <int kSixteens>
DEVICE void unpack(const Words (&packed)[kSixteens], float (&values)[8 * kSixteens]) {
#pragma unroll
  for (int n = 0; n < 8 * kSixteens; ++n) {
    const unsigned pair = packed[n / 8].at[n / 2 % 4];
    values[n] = __uint_as_float(n % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  }
}

/// Starts the products of each row of `left` with each row of `right`, whose boxes of features are `rightStride` bytes
/// apart.
template <int kSize, int kCount>
DEVICE void startFeatureProducts(float (&sums)[kCount], Shared left, Shared right, int rightStride) {
  const Descriptor a = describeBoxes(left), b = describeBoxes(right);
#pragma unroll
  for (int i = 0; i < kSize / 16; ++i)
    startProduct<false, false>(sums, a + (i / 4 * kTileBytes + i % 4 * 32) / 16,
                               b + (i / 4 * rightStride + i % 4 * 32) / 16, i > 0);
}

/// Starts to add weights × rows. The rows come in tiles, each with all its features.
template <int kCount, int kSixteens>
DEVICE void startWeightedSum(float (&sums)[kCount], const Words (&weights)[kSixteens], Shared rows) {
  const Descriptor b = describeBoxes(rows);
#pragma unroll
  for (int i = 0; i < kSixteens; ++i)
    startProduct<false, true>(sums, weights[i], b + (i / 4 * (kCount / 32) * kTileBytes + i % 4 * 2048) / 16, true);
}

/// Starts to fetch 64 positions of one head, as boxes that are `stride` bytes apart. Zeros fill it up to `kSize`.
template <int kSize>
DEVICE void fetchTile(Shared to, int stride, const TensorMap& map, int sample, int head, int position, Barrier landed) {
#pragma unroll
  for (int box = 0; box < kSize / kBox; ++box)
    fetchBox(to + box * stride, map, {box * kBox, position, head, sample}, landed);
}

/// Where a tile starts in a tensor that has `positions`.
struct Corner {
  int sample, head, position, positions, feature = 0;
};

DEVICE bf16* elementAt(const AttentionArguments& a, const device::Sequences& tensor, const Corner& corner, int row,
                       int column) {
  return static_cast<bf16*>(tensor.data) + corner.sample * tensor.batchStride +
         (corner.position + row) * tensor.positionStride + (corner.head * int(a.headSize) + corner.feature + column);
}

/// Stores a tile in bf16, each of the thread's rows times its factor. Neighbouring lanes trade halves, so that a store
/// fills whole sectors of 32 bytes.
template <int kCount>
DEVICE void storeTile(const AttentionArguments& a, const device::Sequences& tensor, const Corner& corner,
                      const float (&values)[kCount], const float (&factors)[2]) {
  const bool odd = laneNumber() % 2 != 0;
  const int column = ownColumn() + (odd ? 6 : 0);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = ownRow() + 8 * i;
    const int room = corner.position + row < corner.positions ? int(a.headSize) - corner.feature - column : 0;
    auto* to = reinterpret_cast<uint2*>(elementAt(a, tensor, corner, row, column));
#pragma unroll
    for (int n = 2 * i; n < kCount; n += 8) {
      const unsigned left = packBf16<false>(values[n] * factors[i], values[n + 1] * factors[i]);
      const unsigned right = packBf16<false>(values[n + 4] * factors[i], values[n + 5] * factors[i]);
      const unsigned other = fromLaneXor(odd ? left : right, 1);
      if (n / 8 * 16 < room) to[n / 8 * 4] = odd ? uint2{other, right} : uint2{left, other};
    }
  }
}

}  // namespace plait::cuda::hopper
