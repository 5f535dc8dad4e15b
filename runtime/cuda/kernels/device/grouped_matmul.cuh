// Grouped matmuls for any supported GPU. The host reads the part before the kernels.
//
// Only the device knows the sizes of the groups. So there are as many blocks as run at once, and they take the tiles of
// all groups' results in turn. Idle rows have no tiles.
#pragma once

namespace plait::cuda::device {

constexpr int kGroupedThreads = 256;
/// The side of a tile of the result, and the terms of its sums that are in shared memory at once: a *slab*.
constexpr int kGroupedPlainTile = 64, kGroupedPlainSlab = 16;
constexpr int kGroupedTensorTile = 128, kGroupedTensorSlab = 32;
/// After each row of a slab, against bank conflicts.
constexpr int kGroupedPlainPad = 4, kGroupedTensorPad = 8;

/// A matrix of *lines*, the result's rows or columns, by terms. One of those two strides is 1.
struct GroupedOperand {
  const void* data;
  long long groupStride, lineStride, termStride;
};

struct GroupedArguments {
  long long groups, m, n, k;
  const long long* offsets;
  GroupedOperand a, b;
  void* c;
  long long cPitch;
  bool groupsSum;  ///< The offsets cut k. Otherwise they cut m.
  bool accumulate;
};

}  // namespace plait::cuda::device

#ifdef PLAIT_DEVICE_CODE

#include <vectors.cuh>
#include <warp.cuh>

namespace plait::cuda::device {

/// The lines of an operand that one tile needs.
template <class T>
struct TileLines {
  const T* data;
  i64 lineStride, termStride;
  int count;
};

template <class T, class Result>
struct GroupedTile {
  TileLines<T> a, b;
  i64 terms;
  Result* c;
};

/// Calls `work(tile)` for this block's tiles of `kTile` by `kTile`.
template <class T, class Result, int kTile, class Work>
DEVICE void forEachGroupedTile(const GroupedArguments& a, const Work& work) {
  followPreviousKernel();
  const i64 across = (a.n + kTile - 1) / kTile;
  i64 tile = blockIdx.x;  // Counted from the group's first.
  for (i64 group = 0, first = 0; group < a.groups; ++group) {
    const i64 count = least(greatest(a.offsets[group], first), a.groupsSum ? a.k : a.m) - first;
    const i64 m = a.groupsSum ? a.m : count, firstRow = a.groupsSum ? 0 : first, firstTerm = first - firstRow;
    const auto linesOf = [&](const GroupedOperand& operand, i64 line, i64 left) {
      const i64 start = group * operand.groupStride + line * operand.lineStride + firstTerm * operand.termStride;
      return TileLines<T>{static_cast<const T*>(operand.data) + start, operand.lineStride, operand.termStride,
                          int(least<i64>(left, kTile))};
    };
    const i64 tiles = (m + kTile - 1) / kTile * across;
    for (; tile < tiles; tile += gridDim.x) {
      const i64 row = tile / across * kTile, column = tile % across * kTile;
      Result* c = static_cast<Result*>(a.c) + ((a.groupsSum ? group * m : first) + row) * a.cPitch + column;
      work(GroupedTile<T, Result>{linesOf(a.a, firstRow + row, m - row), linesOf(a.b, column, a.n - column),
                                  a.groupsSum ? count : a.k, c});
    }
    tile -= tiles;
    first += count;
  }
}

/// For any dtype and alignment. A thread has 4 by 4 sums.
template <class T, class Result>
DEVICE void groupedPlainMatmul(const GroupedArguments& a) {
  constexpr int kTile = kGroupedPlainTile, kSlab = kGroupedPlainSlab, kPitch = kTile + kGroupedPlainPad;
  float* const left = reinterpret_cast<float*>(sharedMemory());
  float* const right = left + kSlab * kPitch;
  const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;
  // Neighbouring threads read neighbouring elements. What lies outside the operand is zeros.
  const auto fill = [](float* slab, const TileLines<T>& lines, i64 firstTerm, i64 terms) {
#pragma unroll
    for (int turn = 0; turn < kTile * kSlab / kGroupedThreads; ++turn) {
      const int index = turn * kGroupedThreads + threadIdx.x;
      const int line = lines.termStride == 1 ? index / kSlab : index % kTile;
      const int term = lines.termStride == 1 ? index % kSlab : index / kTile;
      const bool inside = line < lines.count && firstTerm + term < terms;
      slab[term * kPitch + line] =
          inside ? get(lines.data + line * lines.lineStride + (firstTerm + term) * lines.termStride) : 0;
    }
  };
  forEachGroupedTile<T, Result, kTile>(a, [&](const GroupedTile<T, Result>& tile) {
    float sums[4][4] = {};
    for (i64 first = 0; first < tile.terms; first += kSlab) {
      fill(left, tile.a, first, tile.terms);
      fill(right, tile.b, first, tile.terms);
      syncBlock();
#pragma unroll
      for (int term = 0; term < kSlab; ++term) {
        const auto x = load<4, 4>(left + term * kPitch + row, 1, 4),
                   y = load<4, 4>(right + term * kPitch + column, 1, 4);
#pragma unroll
        for (int e = 0; e < 16; ++e) sums[e / 4][e % 4] += x[e / 4] * y[e % 4];
      }
      syncBlock();
    }
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const int i = row + e / 4, j = column + e % 4;
      if (i < tile.a.count && j < tile.b.count) put(tile.c + i * a.cPitch + j, sums[e / 4][e % 4], a.accumulate);
    }
  });
}

/// One operand's slab for the tensor cores. It lies in shared memory as it does in global memory.
template <bool kDenseTerms>
struct TensorSlab {
  static constexpr int kRows = kDenseTerms ? kGroupedTensorTile : kGroupedTensorSlab;
  static constexpr int kColumns = kDenseTerms ? kGroupedTensorSlab : kGroupedTensorTile;
  static constexpr int kPitch = kColumns + kGroupedTensorPad;

  /// Starts the copies. What lies outside the operand is zeros.
  static DEVICE void fetch(bf16* slab, const TileLines<bf16>& lines, i64 firstTerm, i64 terms) {
    const int termsLeft = int(least<i64>(terms - firstTerm, kGroupedTensorSlab));
    const int rows = kDenseTerms ? lines.count : termsLeft, columns = kDenseTerms ? termsLeft : lines.count;
    const bf16* data = lines.data + firstTerm * lines.termStride;
    const i64 pitch = kDenseTerms ? lines.lineStride : lines.termStride;
#pragma unroll
    for (int turn = 0; turn < kRows * kColumns / 8 / kGroupedThreads; ++turn) {
      const int index = (turn * kGroupedThreads + threadIdx.x) * 8, row = index / kColumns, column = index % kColumns;
      const bool inside = row < rows && column < columns;
      startCopy(slab + row * kPitch + column, inside ? data + row * pitch + column : data,
                inside ? 2 * least(columns - column, 8) : 0);
    }
  }

  /// 16 lines by 16 terms, as `multiplyAdd` takes its `a`.
  static DEVICE void read(u32 (&matrices)[4], const bf16* slab, int line, int term) {
    const int lane = threadIdx.x % 32;
    line += lane / 8 % 2 * 8;
    term += lane / 16 * 8;
    loadMatrices<!kDenseTerms>(
        matrices, kDenseTerms ? slab + (line + lane % 8) * kPitch + term : slab + (term + lane % 8) * kPitch + line);
  }
};

/// For bf16 whose rows start at multiples of 16 bytes. Each of eight warps has 32 by 64 sums, and the next slabs arrive
/// while it multiplies.
template <class Result, bool kDenseTermsOfA, bool kDenseTermsOfB>
DEVICE void groupedTensorMatmul(const GroupedArguments& a) {
  using Left = TensorSlab<kDenseTermsOfA>;
  using Right = TensorSlab<kDenseTermsOfB>;
  constexpr int kSlab = kGroupedTensorSlab, kRoom = kGroupedTensorTile * (kSlab + kGroupedTensorPad);
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 32, column = threadIdx.x / 128 * 64;
  const auto slab = [](int turn, int operand) {
    return reinterpret_cast<bf16*>(sharedMemory()) + (turn * 2 + operand) * kRoom;
  };
  forEachGroupedTile<bf16, Result, kGroupedTensorTile>(a, [&](const GroupedTile<bf16, Result>& tile) {
    const auto fetch = [&](int turn, i64 first) {
      if (first >= tile.terms) return;
      Left::fetch(slab(turn, 0), tile.a, first, tile.terms);
      Right::fetch(slab(turn, 1), tile.b, first, tile.terms);
    };
    float sums[4][8][2] = {};  // Pairs, in 4 by 8 matrices of 8 × 8.
    syncBlock();               // Other warps may still read the last tile's slabs.
    fetch(0, 0);
    int turn = 0;
    for (i64 first = 0; first < tile.terms; first += kSlab, turn ^= 1) {
      finishCopies();
      syncBlock();
      fetch(turn ^ 1, first + kSlab);
#pragma unroll
      for (int term = 0; term < kSlab; term += 16) {
        u32 x[2][4];
#pragma unroll
        for (int i = 0; i < 2; ++i) Left::read(x[i], slab(turn, 0), row + i * 16, term);
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
          u32 y[4];
          Right::read(y, slab(turn, 1), column + j * 8, term);
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            multiplyAdd(sums[2 * i][j], sums[2 * i + 1][j], x[i], y[0], y[2]);
            multiplyAdd(sums[2 * i][j + 1], sums[2 * i + 1][j + 1], x[i], y[1], y[3]);
          }
        }
      }
    }
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const int i = row + e / 8 * 8 + lane / 4, j = column + e % 8 * 8 + lane % 4 * 2;
      if (i >= tile.a.count || j >= tile.b.count) continue;
      Result* target = tile.c + i * a.cPitch + j;
      const Vector<Result, 2> old = load<2, 2>(target, 1, a.accumulate ? tile.b.count - j : 0);
      const float pair[2] = {sums[e / 8][e % 8][0] + old[0], sums[e / 8][e % 8][1] + old[1]};
      store<2, 2>(target, 1, tile.b.count - j, pair);
    }
  });
}

}  // namespace plait::cuda::device

#endif
