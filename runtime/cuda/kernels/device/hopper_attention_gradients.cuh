// The backward pass of the Hopper attention. An item is 128 keys of one head, and each of its *steps* visits 64 queries
// of one head that reads them. The warps of a block form a pipeline:
//
//   1. One warp fetches the queries and `dOut`.
//   2. Two warpgroups, of 64 keys each, differentiate the scores and sum the keys' and values' gradients.
//   3. One warpgroup multiplies the scores' gradients by the keys.
//   4. Three warps add those products to the queries' sums in global memory.
//
// The items that a tile of queries sees take turns at its sum, in the order of their keys. So the result has the same
// bits in every run, the first needs no cleared memory, and the last stores the gradient itself. An item waits only for
// ones that were taken before it. All go through the queries from the last to the first, and so follow each other
// closely.
#pragma once

#include <hopper_attention_tiles.cuh>

namespace plait::cuda::hopper {

/// Where a `QueryRecord` has a query, so that a thread reads four of its columns at once.
DEVICE int placeInRecord(int query) { return query / 16 * 16 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2; }

DEVICE int recordNumber(const AttentionArguments& a, int sample, int head, int queryTile) {
  return (sample * int(a.heads) + head) * tilesOf(a.queries) + queryTile;
}

/// The kernel before the main one. A block for each tile of each head's queries.
template <int kSize>
DEVICE void recordQueries(const AttentionCall& call) {
  constexpr int kLanes = kSize / 8, kRowsAtOnce = kQueryRecordThreads / kLanes, kRounds = kTile / kRowsAtOnce;
  const AttentionArguments& a = call.a;
  followPreviousKernel();
  int rest = blockIdx.x;
  const int head = takeDigit<int>(rest, a.heads), tile = takeDigit(rest, tilesOf(a.queries)), sample = rest;
  const int number = recordNumber(a, sample, head, tile);
  const Corner corner{sample, head, tile * kTile};
  const int rows = a.queries - corner.position, column = threadIdx.x % kLanes * 8;
  const auto rowOf = [&](int round) -> int { return round * kRowsAtOnce + threadIdx.x / kLanes; };
  Vector<bf16, 8> out[kRounds] = {}, dOut[kRounds] = {};
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    if (rowOf(round) >= rows || column >= a.headSize) continue;
    out[round] = load<8, 8>(elementAt(a, a.out, corner, rowOf(round), column), 1, 8);
    dOut[round] = load<8, 8>(elementAt(a, a.dOut, corner, rowOf(round), column), 1, 8);
  }
  QueryRecord& record = call.records[number];
  if (const int query = tile * kTile + threadIdx.x; threadIdx.x < kTile) {
    const i64 row = (sample * a.heads + head) * a.queries + query;
    record.statistics[placeInRecord(threadIdx.x)] =
        query < a.queries ? a.statistics[row] * kLog2E : device::kFullyMasked;
    if (a.seeds) record.seeds[placeInRecord(threadIdx.x)] = query < a.queries ? a.seeds[row] : 0;
  }
  if (threadIdx.x < kSize / kBox) call.dqTurns[number * (kSize / kBox) + threadIdx.x] = 0;
  const Reach reach = reachOf(a, sample, tile);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    float delta = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) delta += out[round][e] * dOut[round][e];
    delta = overLanes<Sum, kLanes>(delta);
    if (threadIdx.x % kLanes == 0) record.deltas[placeInRecord(rowOf(round))] = delta;
    // No item visits these queries.
    if (reach.first >= reach.end && rowOf(round) < rows && column < a.headSize)
      writeGlobal(elementAt(a, a.dq, corner, rowOf(round), column), {});
  }
}

template <int kSize, bool kDropout>
class AttentionGradients {
 public:
  static DEVICE void run(const AttentionCall& call) {
    const AttentionGradients self(call);
    if (threadIdx.x == 0) {
      prefetchMap(call.q);
      prefetchMap(call.k);
      prefetchMap(call.v);
      prefetchMap(call.dOut);
      // How many warps of the stages above fill each ring, and how many release it.
      self.keys_.init(1, kVisitingWarps + kMultiplyingWarps);
      self.queries_.init(1, kVisitingWarps);
      self.dScores_.init(kVisitingWarps, kMultiplyingWarps);
      self.dq_.init(kMultiplyingWarps, 1);
    }
    publishBarriers();
    __syncthreads();
    awaitPreviousKernel();
    // A block starts with 128 registers for each thread.
    const int warp = fromLane<int>(threadIdx.x / 32, 0);
    if (warp < kVisitingWarps) {
      takeRegisters<kSize == 64 ? 192 : 208>();
      self.visitQueries(warp / 4);
    } else if (warp < kFirstAdder) {
      keepRegisters<kSize == 64 ? 80 : 64>();
      self.multiplyByKeys();
    } else {
      keepRegisters<kSize == 64 ? 48 : 32>();
      if (warp == kFirstAdder + kAdders) {
        self.fetch();
      } else if (laneNumber() == 0) {
        self.addToSums(warp - kFirstAdder);
      }
    }
  }

 private:
  static constexpr int kBoxes = kSize / kBox;
  static constexpr int kHeadTileBytes = kBoxes * kTileBytes;
  static constexpr int kSumBytes = kTile * kBox * sizeof(float);
  static constexpr int kVisitingWarps = 8, kMultiplyingWarps = 4, kAdders = 3;
  static constexpr int kFirstAdder = kVisitingWarps + kMultiplyingWarps;
  static constexpr int kRecordBytes = kDropout ? sizeof(QueryRecord) : 2 * kTile * sizeof(float);
  /// Two tiles of keys, and then two of values.
  using KeyRing = BufferRing<kSize == 64 ? 2 : 1, 4 * kHeadTileBytes>;
  /// Queries, `dOut` and their record.
  using QueryRing = BufferRing<kSize == 64 ? 4 : 2, 2 * kHeadTileBytes + sizeof(QueryRecord)>;
  using ScoreRing = BufferRing<2, 2 * kTileBytes>;
  using SumRing = BufferRing<kAdders, kSumBytes>;
  static_assert(kBuffersStart + KeyRing::kAllBytes + QueryRing::kAllBytes + ScoreRing::kAllBytes + SumRing::kAllBytes <=
                kSharedBytes);
  using Scores = Accumulators<kTile>;

  /// What the fetching warp tells the others.
  struct alignas(16) Step {
    int sample;  ///< Negative after the last step.
    int head, queryTile, keyBlock;
    int turn;  ///< At the queries' sum.
    bool isLastTurn, endsItem;
    bool cut[2], narrowed[2];  ///< For each tile of keys: whether a pair may be hidden, and by more than the band.
  };
  /// What an adding warp is told.
  struct Addition {
    int sum;  ///< Negative after the last.
    int turn;
  };

  DEVICE explicit AttentionGradients(const AttentionCall& call)
      : call_(call),
        a_(call.a),
        keys_{sharedStart() + kBuffersStart, sharedStart()},
        queries_(keys_.template followedBy<QueryRing>()),
        dScores_(queries_.template followedBy<ScoreRing>()),
        dq_(dScores_.template followedBy<SumRing>()) {}

  struct Messages {
    Step steps[8];  ///< The rings keep the fetching warp fewer steps ahead of any reader.
    Addition additions[kAdders];
  };
  static_assert(kMessagesStart + sizeof(Messages) <= kBuffersStart);

  static DEVICE Messages& messages() { return messageAt<Messages>(sharedStart() + kMessagesStart); }
  static DEVICE Step& stepAt(unsigned number) { return messages().steps[number % 8]; }
  static DEVICE Addition& additionAt(unsigned number) { return messages().additions[number % kAdders]; }
  DEVICE char* sumAt(int number) const { return reinterpret_cast<char*>(call_.dqSums) + i64(number) * kSumBytes; }
  /// Where a lane points in a swizzled box, for the warp to move 16 columns of its rows.
  static DEVICE int matrixRow(int sixteen) {
    const int lane = laneNumber();
    return (threadIdx.x % 128 / 32 * 16 + lane % 16) * 128 + ((2 * sixteen + lane / 16) ^ lane % 8) * 16;
  }

  DEVICE void fetch() const {
    unsigned use = 0, number = 0;
    for (Item item; (item = takeItem(call_.items, a_.kvHeads)).sample >= 0;) {
      const int firstReader = item.head * int(a_.headsPerKv) - int(a_.firstHead);
      const int firstHead = greatest(firstReader, 0);
      const int headEnd = least<int>(firstReader + int(a_.headsPerKv), a_.heads);
      const int lowest = greatest(item.rank * kKeyBlock - int(a_.after), 0) / kTile;
      int top = tilesOf(greatest(least<int>((item.rank + 1) * kKeyBlock + int(a_.before), a_.queries), 0)) - 1;
      // The lanes look at 32 tiles of queries at once, from `top` down.
      Reach reach;
      const auto look = [&] {
        for (; top >= lowest && firstHead < headEnd; top -= 32) {
          reach = reachOf(a_, item.sample, top - laneNumber());
          const unsigned seeing =
              vote(reach.first < reach.end && reach.first / 2 <= item.rank && 2 * item.rank < reach.end);
          if (seeing != 0) return seeing;
        }
        return 0u;
      };
      unsigned pending = look();
      if (pending == 0) {
        clearKeys(item);
        __syncwarp();
        continue;
      }
      if (laneNumber() == 0) fetchKeys(item, use);
      ++use;
      while (pending != 0) {
        const int lane = lowestBit(pending), tile = top - lane;
        Step step{item.sample,
                  0,
                  tile,
                  item.rank,
                  item.rank - fromLane(reach.first, lane) / 2,
                  2 * item.rank + 2 >= fromLane(reach.end, lane)};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int keyTile = 2 * item.rank + half;
          step.narrowed[half] = vote(keyTile < reach.plainFirst || keyTile >= reach.plainEnd) >> lane & 1;
          step.cut[half] = step.narrowed[half] || bandCuts(a_, tile * kTile, keyTile * kTile, kTile);
        }
        if ((pending &= pending - 1) == 0) top -= 32, pending = look();
        for (step.head = firstHead; step.head < headEnd; ++step.head, ++number) {
          step.endsItem = pending == 0 && step.head + 1 == headEnd;
          if (laneNumber() == 0) fetchQueries(step, number);
        }
      }
    }
    queries_.awaitFree(number);
    stepAt(number).sample = -1;
    queries_.fill(number);
  }

  DEVICE void fetchKeys(const Item& item, unsigned use) const {
    keys_.awaitFree(use);
    keys_.full(use).arriveExpecting(4 * kHeadTileBytes);
    for (int tile = 0; tile < 4; ++tile) {
      fetchTile<kSize>(keys_.at(use) + tile * kHeadTileBytes, kTileBytes, tile < 2 ? call_.k : call_.v, item.sample,
                       item.head, item.rank * kKeyBlock + tile % 2 * kTile, keys_.full(use));
    }
  }

  DEVICE void fetchQueries(const Step& step, unsigned number) const {
    queries_.awaitFree(number);
    stepAt(number) = step;
    const Shared to = queries_.at(number);
    const Barrier landed = queries_.full(number);
    landed.arriveExpecting(2 * kHeadTileBytes + kRecordBytes);
    fetchTile<kSize>(to, kTileBytes, call_.q, step.sample, step.head, step.queryTile * kTile, landed);
    fetchTile<kSize>(to + kHeadTileBytes, kTileBytes, call_.dOut, step.sample, step.head, step.queryTile * kTile,
                     landed);
    fetchBytes(to + 2 * kHeadTileBytes, call_.records + recordNumber(a_, step.sample, step.head, step.queryTile),
               kRecordBytes, landed);
  }

  /// For keys that no query sees.
  DEVICE void clearKeys(const Item& item) const {
    constexpr int kLanes = kSize / 8;
    const Corner corner{item.sample, item.head, item.rank * kKeyBlock};
    const int column = laneNumber() % kLanes * 8;
    const int rows = column < a_.headSize ? least<int>(a_.keys - corner.position, kKeyBlock) : 0;
#pragma unroll 1
    for (int row = laneNumber() / kLanes; row < rows; row += 32 / kLanes) {
      writeGlobal(elementAt(a_, a_.dk, corner, row, column), {});
      writeGlobal(elementAt(a_, a_.dv, corner, row, column), {});
    }
  }

  /// A warpgroup's part of an item. The rows of its tiles are keys, so that the probabilities and the gradients of the
  /// scores stay in registers as left operands.
  class KeyTile {
   public:
    DEVICE KeyTile(const AttentionGradients& kernel, Shared keys, int group)
        : kernel_(kernel), a_(kernel.a_), keys_(keys), group_(group) {
      if constexpr (kRoomy) {
#pragma unroll
        for (int n = 0; n < 8; ++n) held_[n / 4][n % 4] = readMatrices(own(n / 4) + matrixRow(n % 4));
      }
    }

    DEVICE void visit(unsigned number) {
      const Step& step = kernel_.stepAt(number);
      const bool cut = step.cut[group_];
      const int firstKey = firstKeyOf(step);
      const unsigned seen = cut ? seenPairs(step) : ~0u;
      const Shared queries = kernel_.queries_.at(number), dOut = queries + kHeadTileBytes,
                   record = dOut + kHeadTileBytes;
      Scores weights, dScores;
      Words packedWeights[4], packedGradients[4];
      openProducts();
      startProducts(weights, 0, queries);
      if constexpr (kRoomy) startProducts(dScores, 1, dOut);
      awaitBatches<kRoomy>(weights);
      exponentiate(weights, record);
      if (cut) hide(weights, seen);
      if constexpr (kRoomy) {
        pin(weights);
        awaitBatches(dScores);
        differentiate(weights, dScores, record, firstKey);
        pack(weights, packedWeights);
      } else {
        pack(weights, packedWeights);
        pin(dv_);
        openProducts();
        startProducts(dScores, 1, dOut);
        startWeightedSum(dv_, packedWeights, dOut);
        closeProducts();
        awaitBatches<1>(dScores);
        unpack(packedWeights, weights);
        differentiate(weights, dScores, record, firstKey);
      }
      pack(dScores, packedGradients);
      pin(dk_);
      openProducts();
      if constexpr (kRoomy) startWeightedSum(dv_, packedWeights, dOut);
      startWeightedSum(dk_, packedGradients, queries);
      closeProducts();

      kernel_.dScores_.awaitFree(number);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        storeMatrices(kernel_.dScores_.at(number) + group_ * kTileBytes + matrixRow(i), packedGradients[i]);
      publishWrites();
      kernel_.dScores_.fill(number);
      awaitBatches(dk_, dv_);
    }

    DEVICE void store(const Step& step) const {
      const int head = kvHeadOf(a_, step.head);
      const Corner corner{step.sample, head, firstKeyOf(step), int(a_.keys)};
      storeTile(a_, a_.dk, corner, dk_, {a_.scale, a_.scale});
      storeTile(a_, a_.dv, corner, dv_, {a_.keptScale, a_.keptScale});
    }

   private:
    /// With heads of 64, registers hold the keys, the values and two tiles of floats. With heads of 128 they hold one
    /// tile, so the probabilities wait in bf16 for their gradients.
    static constexpr bool kRoomy = kSize == 64;
    static_assert(kRoomy || !kDropout);

    /// The keys are tensor 0, and the values tensor 1.
    DEVICE Shared own(int tensor) const { return keys_ + 2 * tensor * kHeadTileBytes; }
    DEVICE int firstKeyOf(const Step& step) const { return step.keyBlock * kKeyBlock + group_ * kTile; }

    DEVICE void startProducts(Scores& sums, int tensor, Shared columns) const {
      if constexpr (kRoomy) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          startProduct<false, false>(sums, held_[tensor][i], describeBoxes(columns) + 2 * i, i > 0);
      } else {
        startFeatureProducts<kSize>(sums, own(tensor), columns, kTileBytes);
      }
      closeProducts();
    }

    /// 16 bits for each of the thread's rows.
    DEVICE unsigned seenPairs(const Step& step) const {
      Visible<true, kTile> visible(a_, firstKeyOf(step), step.queryTile * kTile);
      if (step.narrowed[group_]) visible.narrow(a_, step.sample, firstKeyOf(step), step.queryTile * kTile);
      return (visible.ofRow[0] & 0xffff) | visible.ofRow[1] << 16;
    }

    static DEVICE void hide(Scores& weights, unsigned seen) {
#pragma unroll
      for (int n = 0; n < 32; ++n) {
        if ((seen >> (n / 2 % 2 * 16 + n / 4 * 2 + n % 2) & 1) == 0) weights[n] = 0;
      }
    }

    /// Calls `use` with each of the thread's elements n, and the float that `floats` has for its query.
    template <class Use>
    static DEVICE void withQueries(Shared floats, Use use) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Words four = readShared(floats + 64 * i + laneNumber() % 4 * 16);
#pragma unroll
        for (int n = 0; n < 8; ++n) use(8 * i + n, __uint_as_float(four.at[n / 4 * 2 + n % 2]));
      }
    }

    DEVICE void exponentiate(Scores& scores, Shared record) const {
      withQueries(record,
                  [&](int n, float statistic) { scores[n] = roughExp2(fmaf(scores[n], scoreFactor(a_), -statistic)); });
    }

    /// Turns probabilities into the weights of the values, and the products of `dOut` and values into the gradients of
    /// the scores. The factors that all of them share are left out.
    DEVICE void differentiate(Scores& weights, Scores& gradients, Shared record, int firstKey) const {
      withQueries(record + kTile * sizeof(float), [&](int n, float delta) {
        bool kept = true;
        if constexpr (kDropout) {
          const i64 seed =
              messageAt<QueryRecord>(record).seeds[n / 8 * 16 + laneNumber() % 4 * 4 + n / 4 % 2 * 2 + n % 2];
          kept = device::dropoutBits(seed, firstKey + ownRow() + n / 2 % 2 * 8) >= a_.droppedBelow;
          gradients[n] = kept ? gradients[n] * a_.keptScale : 0;
        }
        gradients[n] = weights[n] * (gradients[n] - delta);
        if (!kept) weights[n] = 0;
      });
    }

    const AttentionGradients& kernel_;
    const AttentionArguments& a_;
    Shared keys_;
    int group_;
    Words held_[2][4];
    Accumulators<kSize> dk_ = {}, dv_ = {};
  };

  DEVICE void visitQueries(int group) const {
    for (unsigned use = 0, number = 0;; ++use, ++number) {
      queries_.awaitFull(number);
      if (stepAt(number).sample < 0) {
        dScores_.awaitFree(number);
        return dScores_.fill(number);
      }
      keys_.awaitFull(use);
      KeyTile tile(*this, keys_.at(use) + group * kHeadTileBytes, group);
#pragma unroll 1
      for (;; queries_.awaitFull(++number)) {
        const bool endsItem = stepAt(number).endsItem;
        tile.visit(number);
        queries_.release(number);
        if (endsItem) break;
      }
      keys_.release(use);
      tile.store(stepAt(number));
    }
  }

  /// Sums lie in memory as threads hold them, so that all accesses are dense.
  DEVICE void multiplyByKeys() const {
    const int place = threadIdx.x % 128 * 16;
    unsigned added = 0;
    const auto tellAdder = [&](const Addition& addition) {
      if (place == 0) additionAt(added) = addition;
      dq_.fill(added++);
    };
    for (unsigned use = 0, number = 0;; ++number) {
      dScores_.awaitFull(number);
      const Step& step = stepAt(number);
      if (step.sample < 0) break;
#pragma unroll 1
      for (int box = 0; box < kBoxes; ++box) {
        Scores dq;
        const Descriptor dScores = describeBoxes(dScores_.at(number)),
                         keys = describeBoxes(keys_.at(use) + box * kTileBytes);
        openProducts();
#pragma unroll
        for (int i = 0; i < kKeyBlock / 16; ++i)
          startProduct<true, true>(dq, dScores + i * 2048 / 16, keys + (i / 4 * kHeadTileBytes + i % 4 * 2048) / 16,
                                   i > 0);
        closeProducts();
        const int sum = recordNumber(a_, step.sample, step.head, step.queryTile) * kBoxes + box;
        if (step.isLastTurn && step.turn > 0) Turns{call_.dqTurns + sum}.await(step.turn);
        awaitBatches(dq);
        if (box == kBoxes - 1) {
          dScores_.release(number);
          if (step.endsItem) keys_.release(use++);
        }
        if (step.isLastTurn) {
          if (step.turn > 0) addEarlierTurns(dq, sumAt(sum) + place);
          storeTile(a_, a_.dq, {step.sample, step.head, step.queryTile * kTile, int(a_.queries), box * kBox}, dq,
                    {a_.scale, a_.scale});
          continue;
        }
        dq_.awaitFree(added);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          writeShared(dq_.at(added) + i * 2048 + place,
                      {__float_as_uint(dq[4 * i]), __float_as_uint(dq[4 * i + 1]), __float_as_uint(dq[4 * i + 2]),
                       __float_as_uint(dq[4 * i + 3])});
        }
        publishWrites();
        tellAdder({sum, step.turn});
      }
    }
    for (int adder = 0; adder < kAdders; ++adder) {
      dq_.awaitFree(added);
      tellAdder({-1});
    }
  }

  static DEVICE void addEarlierTurns(Scores& dq, const char* own) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float4 earlier = __ldcg(reinterpret_cast<const float4*>(own + i * 2048));
      dq[4 * i] += earlier.x, dq[4 * i + 1] += earlier.y, dq[4 * i + 2] += earlier.z, dq[4 * i + 3] += earlier.w;
    }
  }

  DEVICE void addToSums(int adder) const {
    for (unsigned number = adder;; number += kAdders) {
      dq_.awaitFull(number);
      const Addition addition = additionAt(number);
      if (addition.sum < 0) return;
      const Turns turns{call_.dqTurns + addition.sum};
      if (addition.turn > 0) turns.await(addition.turn);
      storeBytes(dq_.at(number), sumAt(addition.sum), kSumBytes, addition.turn > 0);
      closeStores();
      awaitStores();
      dq_.free(number).arrive();
      turns.passTo(addition.turn + 1);
    }
  }

  const AttentionCall& call_;
  const AttentionArguments& a_;
  KeyRing keys_;
  QueryRing queries_;
  ScoreRing dScores_;
  SumRing dq_;
};

}  // namespace plait::cuda::hopper
