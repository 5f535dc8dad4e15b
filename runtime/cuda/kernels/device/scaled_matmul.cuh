// What FP8 matmuls need beside cuBLASLt (runtime/plan/ops/scaled_matmul.h). The host reads the part before the kernels.
#pragma once

namespace plait::cuda::device {

constexpr int kScaledThreads = 256;
/// A thread transposes a square of this side in its registers, so it both reads and writes 16 bytes at a time.
constexpr int kTransposedSquare = 16;
constexpr int kTransposedTile = 256;  ///< The side of a block's 16 × 16 squares.
constexpr int kScaledVector = 8;      ///< The elements that a thread of `applyScales` has.

struct ScaledTransposeArguments {
  long long rows, columns, paddedRows, scaleCount;
  const void* input;
  const float* scales;
  void* result;
  float* resultScales;
};

struct ApplyScalesArguments {
  long long rows, columns;
  const float *rowScales, *columnScales;
  const void* bias;  ///< Or null.
  void* sums;
};

}  // namespace plait::cuda::device

#ifdef PLAIT_DEVICE_CODE

#include <reductions.cuh>

namespace plait::cuda::device {

/// Each block works it out for itself, from the L2 cache, which takes less time than another launch would.
DEVICE float largestScale(const float* scales, i64 count) {
  float largest = 0x1p-126f;
  const i64 whole = count / 4 * 4;
#pragma unroll 4
  for (i64 first = threadIdx.x * 4; first < whole; first += kScaledThreads * 4) {
    const auto four = load<4, 4>(scales + first, 1, 4);
#pragma unroll
    for (int e = 0; e < 4; ++e) largest = maxOrNan(largest, four[e]);
  }
  if (whole + threadIdx.x < count) largest = maxOrNan(largest, scales[whole + threadIdx.x]);
  publish<Max, kScaledThreads, 1>(sharedMemory(), largest);
  syncBlock();
  return collect<Max, kScaledThreads / 32, float>(sharedMemory(), 0);
}

template <class T>
DEVICE void transposeScaled(const ScaledTransposeArguments& a) {
  constexpr int kSide = kTransposedSquare;
  // A warp has 4 × 8 squares, and any eight neighbouring lanes 2 × 4: they fill whole sectors of 32 bytes both ways.
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int ownRow = (warp % 4 * 4 + lane / 8 % 2 * 2 + lane % 2) * kSide;
  const int ownColumn = (warp / 4 * 8 + lane / 16 * 4 + lane / 2 % 4) * kSide;
  const u32 across = greatest<i64>((a.columns + kTransposedTile - 1) / kTransposedTile, 1);
  const u32 tiles = (a.paddedRows + kTransposedTile - 1) / kTransposedTile * across;

  i64 row, column;
  int count;  // The square's rows that the input has.
  Vector<T, kSide> square[kSide];
  const auto fetch = [&](u32 tile) {
    row = i64(tile / across) * kTransposedTile + ownRow;
    column = i64(tile % across) * kTransposedTile + ownColumn;
    count = column < a.columns ? int(least<i64>(a.rows - row, kSide)) : 0;
    const T* source = static_cast<const T*>(a.input) + row * a.columns + column;
#pragma unroll
    for (int i = 0; i < kSide; ++i, source += a.columns) {
      square[i] = {};
      if (i < count) square[i] = load<kSide, kSide>(source, 1, kSide);
    }
  };

  followPreviousKernel();
  fetch(blockIdx.x);
  const float largest = largestScale(a.scales, a.rows);
  for (i64 i = blockIdx.x * kScaledThreads + threadIdx.x; i < a.scaleCount; i += gridDim.x * kScaledThreads)
    a.resultScales[i] = largest;
  const float inverse = 1 / largest;

  for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    if (tile != blockIdx.x) fetch(tile);
    if (row >= a.paddedRows || column >= a.columns) continue;
    float factors[kSide];
    widen(load<kSide, 4>(a.scales + row, 1, count), factors);
#pragma unroll
    for (float& factor : factors) factor *= inverse;
    T* target = static_cast<T*>(a.result) + column * a.paddedRows + row;
#pragma unroll
    for (int j = 0; j < kSide; ++j, target += a.paddedRows) {
      float values[kSide];
#pragma unroll
      for (int i = 0; i < kSide; ++i) values[i] = square[i][j] * factors[i];
      store<kSide, kSide>(target, 1, kSide, values);
    }
  }
}

/// Finishes a bf16 matmul that was taken without its scales and bias. Powers of two add no rounding.
DEVICE void applyScales(const ApplyScalesArguments& a) {
  followPreviousKernel();
  const i64 first = (i64(blockIdx.x) * kScaledThreads + threadIdx.x) * kScaledVector;
  if (first >= a.rows * a.columns) return;
  i64 row = first;
  const i64 column = takeDigit(row, a.columns);
  bf16* sums = static_cast<bf16*>(a.sums) + first;
  const auto given = load<kScaledVector, kScaledVector>(sums, 1, kScaledVector);
  const auto scales = load<kScaledVector, 4>(a.columnScales + column, 1, kScaledVector);
  const auto bias = load<kScaledVector, 1>(static_cast<const bf16*>(a.bias) + column, 1, a.bias ? kScaledVector : 0);
  float values[kScaledVector];
#pragma unroll
  for (int e = 0; e < kScaledVector; ++e) values[e] = given[e] * a.rowScales[row] * scales[e] + bias[e];
  store<kScaledVector, kScaledVector>(sums, 1, kScaledVector, values);
}

}  // namespace plait::cuda::device

#endif
