// What the attention kernels and their kinds of tiles have in common.
//
// A block owns 64 positions (the rows of its tiles) and visits the others (the columns) a tile at a time. Each side has
// two tensors: queries and `dOut`, or keys and values. A kind of tiles multiplies them, and offers:
//
//   kThreads, kColumns     of a block, and of a tile
//   Scores, row, column    a thread's share of a tile, `at[kOwnRows][kOwnColumns]`, and where its elements lie
//   kLanes                 how many neighbouring lanes share a row
//   Features, kSlice       a thread's share of the rows' results, and how many features of each head a block writes
//   keep<n>(rows)          names the block's own tensor n
//   fetch(columns)         names the next tile's two tensors, which `advance` then makes the current ones
//   products<n>()          each row of own tensor n with each column of the visited one
//   addWeighted<n>(sums)   adds the columns of visited tensor n, weighted by a row's scores
//   write(sums)
#pragma once

#include <arguments.cuh>
#include <reductions.cuh>

namespace plait::cuda::device {

/// Some positions of one head of one sample.
template <class T>
struct Head {
  T* data;
  i64 stride;
  int count;
  int size;
};

template <class T>
struct HeadPair {
  Head<T> at[2];
};

/// Up to a tile of positions, from `first` on.
struct Positions {
  i64 sample, head, first, end;

  template <class T>
  DEVICE Head<T> of(const Sequences& tensor, i64 size) const {
    return {static_cast<T*>(tensor.data) + sample * tensor.batchStride + first * tensor.positionStride + head * size,
            tensor.positionStride, int(least<i64>(end - first, kAttentionTile)), int(size)};
  }
};

template <class T, int kRows, int kColumns>
struct Share {
  T at[kRows][kColumns];
};

/// As in runtime/plan/ops/attention.h.
DEVICE u32 dropoutBits(i64 seed, i64 key) {
  u32 bits = u32(seed) + u32(key) * 0x9e3779b9u;
  bits = (bits ^ bits >> 16) * 0x85ebca6bu + u32(seed >> 32);
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

DEVICE i64 tilesOf(i64 positions) { return (positions + kAttentionTile - 1) / kAttentionTile; }

}  // namespace plait::cuda::device
