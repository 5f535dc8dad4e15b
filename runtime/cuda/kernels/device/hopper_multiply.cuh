// The Hopper matmul's main loop: fetching the operands, multiplying them, and staging each tile's result.
#pragma once

#include <hopper_tiles.cuh>

namespace plait::cuda::hopper {

/// By one thread.
template <class V>
DEVICE void fetchOperands(const Product& p, const Memory<V>& memory) {
  constexpr bool kSharedA = V::kSideBySide, kSharedB = !kSharedA;
  constexpr int kOwnOfA = kBoxesOfA / (kSharedA ? kCluster : 1), kOwnOfB = kBoxesOfB / (kSharedB ? kCluster : 1);
  const int rank = blockIdx.x % kCluster;
  Ring<V> ring;
  Tiles<V> tiles;
  for (Tile<V> tile; tiles.next(p, memory, tile);) {
    const auto fetchStage = [&](const TensorMap& a, const TensorMap& b, int k, int firstColumnOfB) {
      const Barrier full = memory.stageFull(ring.stage);
      memory.stageFree(ring.stage).wait(ring.lap ^ 1);
      full.arriveExpecting(kStageBytes);
#pragma unroll
      for (int own = 0; own < kOwnOfB; ++own) {
        const int box = own + (kSharedB ? rank * kOwnOfB : 0);
        const int column = tile.columnInProduct(box * kBox, p) - firstColumnOfB;
        fetchBox<kSharedB>(memory.box(ring.stage, kBoxesOfA + box), b, V::kTurnedB ? column : k,
                           V::kTurnedB ? k : column, V::kGrouping == Grouping::Rows ? tile.group : 0, full);
      }
#pragma unroll
      for (int own = 0; own < kOwnOfA; ++own) {
        const int box = own + (kSharedA ? rank * kOwnOfA : 0), row = tile.row + box * kBox;
        fetchBox<kSharedA>(memory.box(ring.stage, box), a, V::kTurnedA ? row : k, V::kTurnedA ? k : row, 0, full);
      }
      ring.advance();
    };
#pragma unroll 1
    for (int step = 0; step < tile.steps(); ++step) fetchStage(p.a, p.b, tile.k + step * kBox, 0);
    // Columns outside an addend's arrive as zeros.
    tile.forEachAddend(p, [&](const Addend& addend) { fetchStage(addend.a, addend.b, 0, addend.column); });
  }
  // The block must last until its neighbour has arrived at its barriers for the last time.
  for (int stage = 0; stage < V::kStages; ++stage, ring.advance()) memory.stageFree(ring.stage).wait(ring.lap ^ 1);
}

/// The rows of a stage from `first` on belong to the next group, or to none. Each is one line of every box.
template <class V>
DEVICE void clearRowsFrom(int first, const Memory<V>& memory, int stage) {
  constexpr int kPiecesPerRow = kBoxRowBytes / 16, kMultiplyingThreads = 32 * kMultiplyingWarps;
#pragma unroll 1
  for (int piece = first * kPiecesPerRow + threadIdx.x; piece < kBox * kPiecesPerRow; piece += kMultiplyingThreads) {
#pragma unroll
    for (int box = 0; box < kBoxesOfA + kBoxesOfB; ++box) clearShared(memory.box(stage, box) + 16 * piece);
  }
  publishWrites();
  syncSomeThreads<1, kMultiplyingThreads>();
}

/// A tile's bias, spread over a warp: each lane has one pair of each box.
template <class V>
struct Bias {
  unsigned pairs[kBoxesOfB] = {};

  DEVICE Bias(const Product& p, const Tile<V>& tile) {
    if (!V::kBias || !p.bias) return;
#pragma unroll
    for (int box = 0; box < kBoxesOfB; ++box) {
      const int place = box * kBox + threadIdx.x % 32 * 2, left = p.n - tile.columnInSlice(place);
      const unsigned short* pair = p.bias + tile.columnInProduct(place, p);
      if (left > 0) pairs[box] = left > 1 ? *reinterpret_cast<const unsigned*>(pair) : *pair;
    }
  }

  /// The pair for the thread's sums among the 8 columns `j`.
  DEVICE unsigned at(int j) const { return __shfl_sync(~0u, pairs[j / 8], j % 8 * 4 + threadIdx.x % 4); }
};

/// A thread's part of half a tile's result, in the order of the accumulators.
template <class V>
struct Half {
  static constexpr int kEights = kHalfColumns / 8;
  unsigned words[kEights * V::kResultBytes];

  template <bool kRelu>
  DEVICE void pack(const Accumulators<kTileColumns>& sums, int half, const Bias<V>& bias) {
#pragma unroll
    for (int j = 0; j < kEights; ++j) {
      const float* own = sums + 4 * (half * kEights + j);
      if constexpr (V::kFloats) {
        // The addition forces a copy. Without it, the assembler makes the next tile's products wait for this half.
#pragma unroll
        for (int i = 0; i < 4; ++i) words[4 * j + i] = __float_as_uint(own[i] + 0.0f);
      } else {
        // Adding -0 changes nothing, so the compiler leaves it out.
        const unsigned pair = V::kBias ? bias.at(half * kEights + j) : 0x80008000u;
        const float even = __uint_as_float(pair << 16), odd = __uint_as_float(pair & 0xffff0000u);
        words[2 * j] = packBf16<kRelu>(own[0] + even, own[1] + odd);
        words[2 * j + 1] = packBf16<kRelu>(own[2] + even, own[3] + odd);
      }
    }
  }

  /// Hands it to the finishing warps, which must be done with the half before.
  DEVICE void stage(const Memory<V>& memory) const {
    constexpr int kNextBoxes = kTileRows * kBoxRowBytes;
    const int lane = threadIdx.x % 32, firstRow = threadIdx.x / 32 * 16;
#pragma unroll
    for (int i = 0; i < kEights * V::kResultBytes / 4; ++i) {
      const unsigned* own = words + 4 * i;
      if constexpr (V::kFloats) {
        const Shared upper =
            memory.staged(firstRow + lane / 4, i % 4 * 2 + lane % 4 / 2) + lane % 2 * 8 + i / 4 * kNextBoxes;
        writeSharedPair(upper, own[0], own[1]);
        writeSharedPair(upper + 8 * kBoxRowBytes, own[2], own[3]);
      } else {
        storeMatrices(memory.staged(firstRow + lane % 16, i % 4 * 2 + lane / 16) + i / 4 * kNextBoxes,
                      {own[0], own[1], own[2], own[3]});
      }
    }
    publishWrites();
    __syncwarp();
    if (lane == 0) memory.stagingFull().arrive();
  }
};

/// By two warpgroups, each on 64 of a tile's rows. The second half of a result waits in registers until the first has
/// been finished, while the next tile's products run.
template <class V>
DEVICE void multiply(const Product& p, const Memory<V>& memory) {
  // In the descriptions' units of 16 bytes: 16 further along the sum is 16 rows of a turned box, and else 32 bytes.
  constexpr int kNextOfA = V::kTurnedA ? kBoxRowBytes : 2, kNextOfB = V::kTurnedB ? kBoxRowBytes : 2;
  const int lane = threadIdx.x % 32, warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const auto release = [&](int stage) {
    if (lane < kCluster) memory.stageFree(stage).arriveIn(lane);
  };
  Accumulators<kTileColumns> sums;
  Half<V> half;
  bool halfWaits = false;
  const auto stageHalf = [&](int which) {
    memory.stagingFree().wait(which ^ 1);
    half.stage(memory);
    halfWaits = false;
  };
  Ring<V> ring;
  // Of the current stage's terms from 16 i on.
  const auto startProducts = [&](int i, bool add) {
    startProduct<V::kTurnedA, V::kTurnedB>(sums, describeBoxes(memory.box(ring.stage, warpgroup)) + i * kNextOfA,
                                           describeBoxes(memory.box(ring.stage, kBoxesOfA)) + i * kNextOfB, add);
  };
  Tiles<V> tiles;
  for (Tile<V> tile; tiles.next(p, memory, tile);) {
    const int steps = tile.steps();
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, previous = ring.stage, ring.advance()) {
      memory.stageFull(ring.stage).wait(ring.lap);
      if constexpr (V::kGrouping == Grouping::Sum) {
        if (const int left = tile.kEnd - tile.k - step * kBox; left < kBox) clearRowsFrom(left, memory, ring.stage);
      }
      openProducts();
#pragma unroll
      for (int i = 0; i < kBox / 16; ++i) startProducts(i, step > 0 || i > 0);
      closeProducts();
      awaitBatches<1>();
      if (step > 0) release(previous);
      if (halfWaits && (step + 1 == steps || __all_sync(~0u, memory.stagingFree().hasEnded(0)))) stageHalf(1);
    }
    tile.forEachAddend(p, [&](const Addend& addend) {
      memory.stageFull(ring.stage).wait(ring.lap);
#pragma unroll 1
      for (int i = 0; i < ceilDiv(addend.k, 16); ++i) {
        openProducts();
        startProducts(i, true);
        closeProducts();
        awaitBatches<1>();
      }
      release(previous);
      previous = ring.stage;
      ring.advance();
    });
    const Bias<V> bias(p, tile);
    const auto pack = [&](int which) {
      (V::kBias && p.relu) ? half.template pack<true>(sums, which, bias) : half.template pack<false>(sums, which, bias);
    };
    awaitBatches(sums);
    release(previous);
    pack(0);
    stageHalf(0);
    pack(1);
    halfWaits = true;
  }
  if (halfWaits) stageHalf(1);
}

}  // namespace plait::cuda::hopper
