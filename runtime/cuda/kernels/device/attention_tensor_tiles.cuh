// Attention's tiles on the tensor cores, for heads of bf16, or of f32 that is rounded to TF32, which lie in aligned
// units of 16 bytes.
//
// Each of four warps has 16 rows. Shared memory holds whole heads, filled up with zeros to `kSize` features: two tiles
// of each visited tensor, so that one arrives while the other is used, and after them the block's own. Scores stay in
// registers, as a product's result is laid out like the next one's left operand.
#pragma once

#include <attention_tiles.cuh>
#include <warp.cuh>

namespace plait::cuda::device {

/// What the two dtypes do alike: in bytes, their tiles and their operands' registers have one layout.
template <class T, int kSize, int kSliceSize, int kTileColumns>
struct WarpTiles {
  using Element = T;
  static constexpr int kThreads = kTensorTileThreads;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kSlice = kSliceSize;
  static constexpr int kAligned = 16 / sizeof(T);
  static constexpr int kLanes = 4;
  static constexpr int kOwnRows = 2, kOwnColumns = kColumns / kLanes;
  static constexpr int kPitch = kSize + kTensorTilePadBytes / sizeof(T);
  using Scores = Share<float, kOwnRows, kOwnColumns>;
  using Features = Share<float, kOwnRows, kSlice / kLanes>;

  int turn = 1;  ///< Which of a visited tensor's two tiles is the current one.

  static DEVICE int row(int i) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / kLanes + i * 8; }
  static DEVICE int column(int j) { return j / 2 * 8 + threadIdx.x % kLanes * 2 + j % 2; }
  static DEVICE float exp(float x) { return roughExp(x); }
  /// The hardware's own tanh is too coarse for what a cap of 50 then multiplies.
  static DEVICE float tanh(float x) { return 2 * roughSigmoid(2 * x) - 1; }

  static DEVICE T* visited(int tensor, int turn) {
    return reinterpret_cast<T*>(sharedMemory()) + (turn * 2 + tensor) * kColumns * kPitch;
  }
  static DEVICE T* own(int tensor) { return visited(0, 2) + tensor * kAttentionTile * kPitch; }

  template <int kRows>
  static DEVICE void fill(T* tile, const Head<T>& head) {
    // Four threads share a row, so that each keeps its place in it and the addresses are constants apart.
    constexpr int kStep = kThreads / 4;
#pragma unroll
    for (int first = 0; first < kRows; first += kStep) {
      const int i = first + threadIdx.x / 4;
      if (kRows < kStep && i >= kRows) break;
      const T* source = head.data + (i < head.count ? i : 0) * head.stride;
#pragma unroll
      for (int start = 0; start < kSize; start += 4 * kAligned) {
        const int feature = start + threadIdx.x % 4 * kAligned;
        const bool inside = feature < head.size;
        startCopy(tile + i * kPitch + feature, source + (inside ? feature : 0), inside && i < head.count ? 16 : 0);
      }
    }
  }

  template <int kTensor>
  DEVICE void keep(const Head<T>& rows) {
    fill<kAttentionTile>(own(kTensor), rows);
  }
  DEVICE void fetch(const HeadPair<T>& columns) {
    fill<kColumns>(visited(0, turn ^ 1), columns.at[0]);
    fill<kColumns>(visited(1, turn ^ 1), columns.at[1]);
  }
  DEVICE void advance() {
    finishCopies();
    syncBlock();
    turn ^= 1;
  }

  template <int kTensor>
  DEVICE Scores products() const {
    const int lane = threadIdx.x % 32;
    const T* rows = own(kTensor) + (threadIdx.x / 32 * 16 + lane % 16) * kPitch + lane / 16 * kAligned;
    const T* columns = visited(kTensor, turn) + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * kAligned;
    Scores result = {};
#pragma unroll
    for (int feature = 0; feature < kSize; feature += 2 * kAligned) {
      u32 a[4];
      loadMatrices<false>(a, rows + feature);
      roundFactors(a);
#pragma unroll
      for (int first = 0; first < kColumns; first += 16) {
        u32 b[4];
        loadMatrices<false>(b, columns + first * kPitch + feature);
        roundFactors(b);
        multiplyInto(result, first, a, b);
      }
    }
    return result;
  }

  /// The tensor cores would cut off an f32's last bits, which makes every product too small.
  static DEVICE void roundFactors(u32 (&factors)[4]) {
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (u32& factor : factors) factor = roundToTf32(factor);
    }
  }

  /// Adds to the 16 columns of `result` from `first` on.
  template <class Result>
  static DEVICE void multiplyInto(Result& result, int first, const u32 (&a)[4], const u32 (&b)[4]) {
    const int j = first / kLanes;
    multiplyAdd<T>(result.at[0] + j, result.at[1] + j, a, b[0], b[1]);
    multiplyAdd<T>(result.at[0] + j + 2, result.at[1] + j + 2, a, b[2], b[3]);
  }
};

template <int kSize, int kSliceSize, int kTileColumns>
struct TensorTiles : WarpTiles<bf16, kSize, kSliceSize, kTileColumns> {
  using Base = WarpTiles<bf16, kSize, kSliceSize, kTileColumns>;
  using Base::column, Base::multiplyInto, Base::row, Base::turn, Base::visited;
  using Base::kColumns, Base::kLanes, Base::kOwnRows, Base::kPitch, Base::kSlice;
  using typename Base::Features, typename Base::Scores;

  template <int kTensor>
  DEVICE void addWeighted(Features& sums, const Scores& scores, int firstFeature) const {
    const int lane = threadIdx.x % 32;
    const bf16* columns = visited(kTensor, turn) + lane % 16 * kPitch + lane / 16 * 8 + firstFeature;
#pragma unroll
    for (int first = 0; first < kColumns; first += 16) {
      u32 a[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int j = first / kLanes + n / 2 * 2;
        a[n] = roundToBf16Pair(scores.at[n % 2][j], scores.at[n % 2][j + 1]);
      }
#pragma unroll
      for (int feature = 0; feature < kSlice; feature += 16) {
        u32 b[4];
        loadMatrices<true>(b, columns + first * kPitch + feature);
        multiplyInto(sums, feature, a, b);
      }
    }
  }

  /// Two lanes swap a pair each, so that a row's four lanes write 32 bytes in a row.
  static DEVICE void write(const Features& values, const Head<bf16>& rows, int firstFeature) {
    const bool odd = threadIdx.x % 2 == 1;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int f = 0; f < kSlice / kLanes; f += 4) {
        const u32 left = roundToBf16Pair(values.at[i][f], values.at[i][f + 1]);
        const u32 right = roundToBf16Pair(values.at[i][f + 2], values.at[i][f + 3]);
        const u32 other = fromLaneXor(odd ? left : right, 1);
        const u32 words[2] = {odd ? other : left, odd ? right : other};
        const int feature = firstFeature + column(f) + (odd ? 6 : 0);
        if (row(i) < rows.count && feature < rows.size)
          writeWords<2>(rows.data + row(i) * rows.stride + feature, words);
      }
    }
  }
};

template <int kSize, int kSliceSize, int kTileColumns>
struct Tf32Tiles : WarpTiles<float, kSize, kSliceSize, kTileColumns> {
  using Base = WarpTiles<float, kSize, kSliceSize, kTileColumns>;
  using Base::kColumns, Base::kLanes, Base::kOwnRows, Base::kPitch, Base::kSlice;
  using Base::multiplyInto, Base::row, Base::turn, Base::visited;
  using typename Base::Features, typename Base::Scores;

  /// A sum's terms may come in any order, and so may a result's columns. So a lane's two neighbouring scores stand for
  /// the terms t and t + 4 that the instruction wants of it, and its two neighbouring features go to the same column of
  /// two instructions. Of each 16 features, the lane then has four in a row, in the order 0, 2, 1, 3.
  template <int kTensor>
  DEVICE void addWeighted(Features& sums, const Scores& scores, int firstFeature) const {
    const int lane = threadIdx.x % 32;
    const float* columns = visited(kTensor, turn) + lane % kLanes * 2 * kPitch + lane / kLanes * 2 + firstFeature;
#pragma unroll
    for (int first = 0; first < kColumns; first += 8) {
      u32 a[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) a[n] = asBits(scores.at[n % 2][first / kLanes + n / 2]);
      Base::roundFactors(a);
#pragma unroll
      for (int feature = 0; feature < kSlice; feature += 16) {
        u32 even[2], odd[2];
        readWords<2>(even, columns + first * kPitch + feature);
        readWords<2>(odd, columns + (first + 1) * kPitch + feature);
        u32 b[4] = {even[0], odd[0], even[1], odd[1]};
        Base::roundFactors(b);
        multiplyInto(sums, feature, a, b);
      }
    }
  }

  static DEVICE void write(const Features& values, const Head<float>& rows, int firstFeature) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int f = 0; f < kSlice / kLanes; f += 4) {
        const float* own = values.at[i] + f;
        const float inOrder[4] = {own[0], own[2], own[1], own[3]};
        const int feature = firstFeature + f * kLanes + threadIdx.x % kLanes * 4;
        if (row(i) < rows.count && feature < rows.size)
          store<4, 4>(rows.data + row(i) * rows.stride + feature, 1, 4, inOrder);
      }
    }
  }
};

}  // namespace plait::cuda::device
