// The forward pass of attention in bf16 for compute capability 9.0. One block stays on each multiprocessor. One warp
// takes items and fetches their queries, keys and values, and each of the other warpgroups attends for one tile of the
// queries. They wait for each other only through the buffers, so that one's softmax runs beside another's products.
#pragma once

#include <hopper_attention_tiles.cuh>

namespace plait::cuda::hopper {

/// For heads of up to `kSize` features. `kGroups` warpgroups attend.
template <int kSize, int kGroups, bool kDropout>
class Attention {
 public:
  static DEVICE void run(const AttentionCall& call) {
    const Attention self(call);
    if (threadIdx.x == 0) {
      prefetchMap(call.q);
      prefetchMap(call.k);
      prefetchMap(call.v);
      self.queries_.init(1, 4 * kGroups);
      self.keys_.init(1, 4 * kGroups);
      self.values_.init(1, 4 * kGroups);
    }
    publishBarriers();
    __syncthreads();
    awaitPreviousKernel();
    const int warp = fromLane<int>(threadIdx.x / 32, 0);
    if (warp < 4 * kGroups) {
      takeRegisters<kGroups == 3 ? 160 : 232>();
      self.attend(warp / 4);
    } else {
      keepRegisters<kGroups == 3 ? 32 : 40>();
      if (warp == 4 * kGroups) self.fetch();
    }
  }

 private:
  static constexpr int kHeadTileBytes = kSize / kBox * kTileBytes;
  static constexpr int kStages = kSize == 64 ? 4 : 2;
  using QueryRing = BufferRing<2, kGroups * kHeadTileBytes>;
  using KeyRing = BufferRing<kStages, 2 * kHeadTileBytes>;
  static_assert(kBuffersStart + QueryRing::kAllBytes + 2 * KeyRing::kAllBytes <= kSharedBytes);
  using Scores = Accumulators<kKeyBlock>;

  /// What the fetching warp tells a warpgroup about an item.
  struct Task {
    Reach reach;
    int sample, head, firstQuery;
    int firstBlock, blockEnd;  ///< The blocks of keys that are fetched, for any of the warpgroups.
  };

  DEVICE explicit Attention(const AttentionCall& call)
      : call_(call),
        a_(call.a),
        queries_{sharedStart() + kBuffersStart, sharedStart()},
        keys_(queries_.template followedBy<KeyRing>()),
        values_(keys_.template followedBy<KeyRing>()) {}

  DEVICE Task& taskOf(unsigned use, int group) const {
    static_assert(kMessagesStart + 2 * kGroups * sizeof(Task) <= kBuffersStart);
    return messageAt<Task>(sharedStart() + kMessagesStart + (use % 2 * kGroups + group) * sizeof(Task));
  }

  DEVICE void fetch() const {
    const int lane = laneNumber();
    for (unsigned use = 0, stage = 0;; ++use) {
      const Item item = takeItem(call_.items, a_.heads);
      // Items count from the last query, so that the one with too few tiles has the least to do.
      const int firstTile = tilesOf(a_.queries) - (item.rank + 1) * kGroups;
      const Reach reach = item.sample >= 0 && lane < kGroups ? reachOf(a_, item.sample, firstTile + lane) : Reach{};
      const bool sees = reach.first < reach.end;
      const int end = __reduce_max_sync(~0u, sees ? (reach.end + 1) / 2 : 0);
      const int first = __reduce_min_sync(~0u, sees ? reach.first / 2 : end);
      queries_.awaitFree(use);
      if (lane < kGroups) taskOf(use, lane) = {reach, item.sample, item.head, (firstTile + lane) * kTile, first, end};
      if (item.sample < 0) return queries_.fill(use);
      __syncwarp();
      if (lane == 0) {
        queries_.full(use).arriveExpecting(kGroups * kHeadTileBytes);
        for (int group = 0; group < kGroups; ++group) {
          fetchTile<kSize>(queries_.at(use) + group * kHeadTileBytes, kTileBytes, call_.q, item.sample, item.head,
                           (firstTile + group) * kTile, queries_.full(use));
        }
        const int kvHead = kvHeadOf(a_, item.head);
        const auto fetchBlock = [&](const KeyRing& ring, const TensorMap& map, int block, int tileStride,
                                    int boxStride) {
          ring.awaitFree(stage);
          ring.full(stage).arriveExpecting(2 * kHeadTileBytes);
          for (int tile = 0; tile < 2; ++tile) {
            fetchTile<kSize>(ring.at(stage) + tile * tileStride, boxStride, map, item.sample, kvHead,
                             (2 * block + tile) * kTile, ring.full(stage));
          }
        };
        // A product reads its columns from consecutive boxes: keys in the first product, and features in the second.
        for (int block = first; block < end; ++block, ++stage) {
          fetchBlock(keys_, call_.k, block, kTileBytes, 2 * kTileBytes);
          fetchBlock(values_, call_.v, block, kHeadTileBytes, kTileBytes);
        }
      }
      __syncwarp();
    }
  }

  /// The running maxima and sums of a thread's two rows. The sums are of its own columns.
  struct Softmax {
    float largest[2] = {-infinity(), -infinity()};
    float total[2] = {};
    float decay[2];  ///< By how much the last block of keys has shrunk what came before it.

    DEVICE void exponentiate(Scores& scores, float factor) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float next[2] = {largest[i], largest[i]};
#pragma unroll
        for (int n = 2 * i; n < kKeyBlock / 2; n += 4)
          next[0] = fmaxf(next[0], scores[n]), next[1] = fmaxf(next[1], scores[n + 1]);
        float most = fmaxf(next[0], next[1]);
        most = fmaxf(most, fromLaneXor(most, 1));
        most = fmaxf(most, fromLaneXor(most, 2));
        const float shift = most == -infinity() ? 0.0f : most * factor;
        decay[i] = roughExp2(__fmul_rn(largest[i], factor) - shift);
        largest[i] = most;
        total[i] *= decay[i];
#pragma unroll
        for (int n = 2 * i; n < kKeyBlock / 2; n += 4) {
          scores[n] = roughExp2(fmaf(scores[n], factor, -shift));
          scores[n + 1] = roughExp2(fmaf(scores[n + 1], factor, -shift));
          total[i] += scores[n] + scores[n + 1];
        }
      }
    }
  };

  DEVICE i64 rowNumber(const Task& task, int i) const {
    return (task.sample * a_.heads + task.head) * a_.queries + task.firstQuery + ownRow() + 8 * i;
  }

  /// Turns products into the weights of the values.
  DEVICE void weigh(const Task& task, int block, bool cut, Scores& scores, Softmax& softmax) const {
    const int firstKey = block * kKeyBlock;
    if (cut) {
      Visible<false, kKeyBlock> visible(a_, task.firstQuery, firstKey);
      if (2 * block < task.reach.plainFirst || 2 * block + 2 > task.reach.plainEnd)
        visible.narrow(a_, task.sample, task.firstQuery, firstKey);
      visible.hide(scores, -infinity());
    }
    softmax.exponentiate(scores, scoreFactor(a_));
    if constexpr (kDropout) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const i64 seed = task.firstQuery + ownRow() + 8 * i < a_.queries ? a_.seeds[rowNumber(task, i)] : 0;
#pragma unroll
        for (int n = 0; n < kKeyBlock / 4; ++n) {
          if (device::dropoutBits(seed, firstKey + ownColumn() + n / 2 * 8 + n % 2) < a_.droppedBelow)
            scores[n / 2 * 4 + 2 * i + n % 2] = 0;
        }
      }
    }
  }

  DEVICE void attend(int group) const {
    for (unsigned use = 0, stage = 0;; ++use) {
      queries_.awaitFull(use);
      const Task& task = taskOf(use, group);
      if (task.sample < 0) return;
      const auto skip = [&](int blocks) {
        for (; blocks > 0; --blocks, ++stage) {
          keys_.awaitFull(stage), keys_.release(stage);
          values_.awaitFull(stage), values_.release(stage);
        }
      };
      Accumulators<kSize> sums = {};
      Softmax softmax;
      int block = task.firstBlock;
      if (task.reach.first < task.reach.end) {
        const int end = (task.reach.end + 1) / 2;
        skip(task.reach.first / 2 - block);
        block = task.reach.first / 2;
        const auto isCut = [&] {
          return bandCuts(a_, task.firstQuery, block * kKeyBlock, kKeyBlock) | (2 * block < task.reach.plainFirst) |
                 (2 * block + 2 > task.reach.plainEnd);
        };
        const auto startScores = [&](Scores& scores) {
          keys_.awaitFull(stage);
          openProducts();
          startFeatureProducts<kSize>(scores, queries_.at(use) + group * kHeadTileBytes, keys_.at(stage),
                                      2 * kTileBytes);
          closeProducts();
        };
        Words weights[kKeyBlock / 16];
        const auto startSums = [&] {
          pin(sums);
          openProducts();
          startWeightedSum(sums, weights, values_.at(stage - 1));
          closeProducts();
        };
        const auto keepWeights = [&](const Scores& scores) {
          pack(scores, weights);
          ++block, ++stage;
        };
        {
          Scores scores;
          startScores(scores);
          const bool cut = isCut();
          awaitBatches(scores);
          keys_.release(stage);
          weigh(task, block, cut, scores, softmax);
          values_.awaitFull(stage);
          keepWeights(scores);
        }
        // The softmax of one block of keys runs beside the weighted sum of the previous one's values.
#pragma unroll 1
        while (block < end) {
          Scores scores;
          startScores(scores);
          startSums();
          const bool cut = isCut();
          awaitBatches<1>(scores);
          keys_.release(stage);
          weigh(task, block, cut, scores, softmax);
          // The assembler would move the wait for the sums above the softmax, but moves nothing across this one.
          pin(scores);
          values_.awaitFull(stage);
          awaitBatches(sums);
          values_.release(stage - 1);
#pragma unroll
          for (int n = 0; n < kSize / 2; ++n) sums[n] *= softmax.decay[n / 2 % 2];
          keepWeights(scores);
        }
        startSums();
        awaitBatches(sums);
        values_.release(stage - 1);
      }
      skip(task.blockEnd - block);
      if (task.firstQuery >= 0) finish(task, sums, softmax);
      queries_.release(use);
    }
  }

  DEVICE void finish(const Task& task, const Accumulators<kSize>& sums, const Softmax& softmax) const {
    float factors[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = overLanes<Sum, 4>(softmax.total[i]);
      factors[i] = total == 0 ? 0.0f : a_.keptScale * roughInverse(total);
      const float statistic = (softmax.largest[i] * scoreFactor(a_) + __log2f(total)) * (1 / kLog2E);
      if (ownColumn() == 0 && task.firstQuery + ownRow() + 8 * i < a_.queries)
        a_.statistics[rowNumber(task, i)] = total == 0 ? device::kFullyMasked : statistic;
    }
    storeTile(a_, a_.out, {task.sample, task.head, task.firstQuery, int(a_.queries)}, sums, factors);
  }

  const AttentionCall& call_;
  const AttentionArguments& a_;
  QueryRing queries_;
  KeyRing keys_, values_;
};

}  // namespace plait::cuda::hopper
