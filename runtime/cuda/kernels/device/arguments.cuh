// What the host passes to the hand-written kernels. Both sides compile this file, so it includes nothing.
#pragma once

namespace plait::cuda::device {

using Count = long long;

/// The dtypes that kernels load and store.
enum class Stored : Count { F32, BF16, I64, I32, Bool };

constexpr int kAttentionTile = 64;  ///< Positions.
constexpr int kSurveyThreads = 1024;
constexpr int kPlainTileThreads = 256;
constexpr int kPlainTilePad = 4;  ///< After each row of a tile in shared memory, against bank conflicts.
constexpr int kTensorTileThreads = 128;
constexpr int kTensorTilePadBytes = 16;

/// Steps of attention that a kernel has only if they are in its template argument.
enum AttentionOption : unsigned { kWithCap = 1, kWithBias = 2, kWithDropout = 4 };

struct Sequences {
  void* data;
  Count batchStride;
  Count positionStride;
};

/// One tile of a sample's queries or keys.
struct TileSummary {
  unsigned long long shown;  ///< A bit for each position that exists and is not masked.
  Count lowest, highest;     ///< Of their documents.
};

/// The tiles of keys in which a tile of queries may see something. In the `plain` ones, the mask and the documents hide
/// nothing.
struct alignas(16) Reach {
  int first, end, plainFirst, plainEnd;
};

struct AttentionArguments {
  Count batch, queries, keys, heads, kvHeads, firstHead, headsPerKv, headSize, valueSize;
  Count before, after;  ///< Query i may see the keys from i - `before` to i + `after`.
  float scale, softCap, keptScale;
  unsigned droppedBelow;
  Sequences q, k, v, out, dOut, dq, dk, dv;
  float* statistics;
  // A call may lack any of the rest, whose pointers are then null.
  Sequences mask, queryDocuments, keyDocuments;
  Stored maskType;
  const float* bias;
  Count biasStrides[4];
  float* dBias;
  const Count* seeds;
  /// Shaped as `statistics`: each query's product of `out` and `dOut`, and what makes its probabilities sum to 1.
  float *deltas, *corrections;
  TileSummary *queryTiles, *keyTiles;  ///< [batch, tiles].
  Reach* reaches;                      ///< As `queryTiles`.
  /// [batch]: the part of each sample that cuDNN computes. It is 1 query and 1 key where cuDNN cannot.
  int *libraryQueries, *libraryKeys;
  Count libraryFirstKey, libraryKeyEnd;  ///< The keys that cuDNN gets.
  Count libraryAlignsEnds;
  Count places;  ///< The tiles of results, over which the blocks take turns.
};

constexpr int kSortThreads = 512;
constexpr int kSortTile = 2 * kSortThreads;
constexpr int kMergeLanes = 8;
constexpr int kScatterThreads = 128;
constexpr int kScatterSpan = 16;
/// One launch takes up to 2 to this power ids, since merging is quadratic in the number of tiles.
constexpr int kScatterCountBits = 16;

struct ScatterArguments {
  Count count, width, rows, firstRow, skippedId;
  const Count* ids;
  const void* updates;
  float* table;
  Count* tiles;  ///< Keys, a row of the table above the number of its id, sorted tile by tile.
  Count* sorted;
  float* tails;  ///< For each span, the sum of its first run if that began in an earlier span.
};

constexpr int kGemmSlab = 16;  ///< Terms.

/// A matrix of lines, the result's rows or columns, by terms.
struct GemmOperand {
  const float* data;
  Count batchStride, pitch;
  Count denseAlongK;
  Count aligned;  ///< Its data and both strides are, to 16 bytes.
};

struct GemmArguments {
  Count m, n, k;
  GemmOperand a, b;
  float* c;  ///< Its columns are dense.
  Count cBatchStride, cPitch;
  const float* bias;  ///< For each row, or null.
  Count relu, accumulate;
};

struct ClearArguments {
  unsigned* words;
  Count count;
};

constexpr int kCombineThreads = 256;

/// One block's share of an item.
struct CombineSpan {
  Count first, count;
  Count pointers;  ///< Where the item's inputs, and then its outputs, start in the list of pointers.
  int inputs, outputs;
  Stored type;
  Count aligned;  ///< All pointers are, to 16 bytes.
};

struct CombineArguments {
  const CombineSpan* spans;
  void* const* pointers;
};

}  // namespace plait::cuda::device
