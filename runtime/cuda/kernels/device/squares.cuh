// Matrices of 16 × 16 that a warp holds in registers, and their ways between global memory, shared memory and the
// tensor cores. A *strip* is 16 rows of a tensor. All lanes of a warp must make each call.
#pragma once

#include <vectors.cuh>
#include <warp.cuh>

namespace plait::cuda::device {

DEVICE int laneIndex() { return threadIdx.x % 32; }

/// An operand in bf16. Its words are quarters, in the order that `multiplyAdd` takes them.
struct PackedSquare {
  u32 words[4];
};

/// Sums in f32. A lane has two neighbours in each of the upper left, lower left, upper right and lower right quarters.
struct Square {
  float at[8];

  static DEVICE int row(int e) { return laneIndex() / 4 + e / 2 % 2 * 8; }
  static DEVICE int column(int e) { return laneIndex() % 4 * 2 + e % 2 + e / 4 * 8; }

  DEVICE void addProduct(const PackedSquare& left, const PackedSquare& right) {
    multiplyAdd(at, at + 2, left.words, right.words[0], right.words[1]);
    multiplyAdd(at + 4, at + 6, left.words, right.words[2], right.words[3]);
  }

  /// As the left operand of a further product. The factors are for the lane's upper and lower row.
  DEVICE PackedSquare packed(float upper = 1, float lower = 1) const {
    PackedSquare result;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const float factor = n % 2 ? lower : upper;
      result.words[n] = roundToBf16Pair(at[2 * n] * factor, at[2 * n + 1] * factor);
    }
    return result;
  }
};

/// A part of a head in global memory. What lies beyond its `rows` and `columns` is read as zeros, and is not written.
struct GlobalRows {
  bf16* tensor;
  u32 offset, stride;  ///< With 32 bits, an address takes one instruction.
  int rows, columns;

  DEVICE bf16* data() const { return tensor + offset; }
  DEVICE GlobalRows from(int row, int column = 0) const {
    return {tensor, offset + row * stride + column, stride, rows - row, columns - column};
  }
};

/// A row-major matrix in shared memory.
template <int kPitch>
struct SharedRows {
  bf16* data;

  DEVICE SharedRows from(int row, int column = 0) const { return {data + row * kPitch + column}; }

  // The first square, as an operand.
  DEVICE PackedSquare left() const { return read<false, true>(); }
  DEVICE PackedSquare leftTransposed() const { return read<true, false>(); }
  DEVICE PackedSquare right() const { return read<true, true>(); }
  DEVICE PackedSquare rightTransposed() const { return read<false, false>(); }

  DEVICE void put(const PackedSquare& square) const {
#pragma unroll
    for (int n = 0; n < 4; ++n) writeWords<1>(from(Square::row(2 * n), Square::column(2 * n)).data, square.words + n);
  }

  /// Starts to copy `kRows` × `kWidth` elements here, with groups of `kThreads` threads that take 16 bytes each.
  template <int kRows, int kWidth, int kThreads>
  DEVICE void fetch(const GlobalRows& source) const {
    constexpr int kLanes = kWidth / 8, kStep = kThreads / kLanes;
    const int row = threadIdx.x % kThreads / kLanes, column = threadIdx.x % kLanes * 8;
    const GlobalRows own = source.from(row, column);
#pragma unroll
    for (int i = 0; i < kRows; i += kStep)
      startCopy(from(row + i, column).data, own.from(i).data(), i < own.rows && own.columns > 0 ? 16 : 0);
  }

  /// Writes a strip of results. It passes through here, so that each lane stores 16 bytes and a warp whole rows.
  template <int kSquares>
  DEVICE void writeThrough(const GlobalRows& target, const Square (&sums)[kSquares], float upper, float lower) const {
    constexpr int kLanes = 2 * kSquares, kStep = 32 / kLanes;
#pragma unroll
    for (int n = 0; n < kSquares; ++n) from(0, 16 * n).put(sums[n].packed(upper, lower));
    syncWarp();
    const int row = laneIndex() / kLanes, column = laneIndex() % kLanes * 8;
    const GlobalRows own = target.from(row, column);
    u32 words[kSquares][4];
#pragma unroll
    for (int n = 0; n < kSquares; ++n) readWords<4>(words[n], from(row + n * kStep, column).data);
    syncWarp();
#pragma unroll
    for (int n = 0; n < kSquares; ++n) {
      if (n * kStep < own.rows && own.columns > 0) writeWords<4>(own.from(n * kStep).data(), words[n]);
    }
  }

 private:
  /// With `kDownFirst`, the second quarter lies below the first, else beside it.
  template <bool kTransposed, bool kDownFirst>
  DEVICE PackedSquare read() const {
    const int second = laneIndex() & 8, third = laneIndex() / 16 * 8;
    PackedSquare result;
    loadMatrices<kTransposed>(result.words,
                              from(laneIndex() % 8 + (kDownFirst ? second : third), kDownFirst ? third : second).data);
    return result;
  }
};

/// Adds the product of each of `left` and a strip to a row of `sums`. The strip is read only once.
template <int kRows, int kSquares, int kCount, int kPitch>
DEVICE void addProducts(Square (&sums)[kRows][kSquares], const PackedSquare (&left)[kCount], SharedRows<kPitch> strip) {
#pragma unroll
  for (int n = 0; n < kSquares; ++n) {
    const PackedSquare right = strip.from(0, 16 * n).right();
#pragma unroll
    for (int row = 0; row < kCount; ++row) sums[row][n].addProduct(left[row], right);
  }
}

}  // namespace plait::cuda::device
