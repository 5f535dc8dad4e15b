// Attention in bf16 over so few keys that one block holds all of a head's. Every operand is then read once, and every
// result written once. A block takes one head after another, and loads the next while it computes.
#pragma once

#include <attention_masks.cuh>
#include <short_attention_sizes.cuh>
#include <squares.cuh>

namespace plait::cuda::device {

/// What both passes know of a block's heads.
template <int kSize, bool kCausal>
class ShortHeads {
 protected:
  static constexpr ShortAttentionSizes kSizes{kSize};
  static constexpr int kStrips = kSizes.strips, kSquares = kSize / 16;
  using Rows = SharedRows<kSizes.pitch>;

  struct HeadIndex {
    int sample, head;
  };

  DEVICE explicit ShortHeads(const AttentionArguments& arguments) : a(arguments) {}

  static DEVICE bf16* shared(int offset) { return reinterpret_cast<bf16*>(sharedMemory()) + offset; }
  /// The first position of one of this warp's strips. They are dealt in turn, so that short sequences occupy all warps.
  DEVICE int ownStrip(int strip) const { return (strip * kShortWarps + warp) * 16; }

  DEVICE HeadIndex headAt(u32 index) const { return {int(index / u32(a.heads)), int(index % u32(a.heads))}; }
  DEVICE bool exists(HeadIndex at) const { return at.sample < int(a.batch); }
  DEVICE GlobalRows rowsOf(const Sequences& tensor, HeadIndex at, i64 count) const {
    return {static_cast<bf16*>(tensor.data), at.sample * u32(tensor.batchStride) + at.head * u32(a.headSize),
            u32(tensor.positionStride), int(count), int(a.headSize)};
  }
  DEVICE float* statisticsOf(HeadIndex at) const {
    return a.statistics + (at.sample * u32(a.heads) + at.head) * u32(a.queries);
  }

  /// Leaves a bit for each key that exists and is not masked.
  DEVICE void surveyKeys(u32* shown, HeadIndex at) const {
    const u32 bits = vote(threadIdx.x < u32(a.keys) && keyIsShown(a, at.sample, threadIdx.x));
    if (laneIndex() == 0) shown[warp] = bits;
  }
  /// The end of the last strip that has a shown key.
  static DEVICE int endOfShown(const u32* shown) {
    const u32 strips = vote(laneIndex() < 2 * kShortWarps && (shown[laneIndex() / 2] >> laneIndex() % 2 * 16 & 0xffff));
    return 16 * lowestBit(vote(strips >> laneIndex() == 0));
  }

  const AttentionArguments& a;
  /// The shuffle tells the compiler that all lanes agree, so that it keeps what follows from it in uniform registers.
  const int warp = fromLane(int(threadIdx.x / 32), 0);
};

/// Each warp owns strips of keys, and keeps their `dk`, `dv` and values in registers while the queries pass by in
/// chunks. Scores are transposed, a row for each key, so that they are the left operands of `dk` and `dv` as they come.
/// `dq` sums over the keys of all warps: they leave the scores' gradients in shared memory, and after each round of
/// queries share out that product anew.
template <int kSize, bool kCausal>
class ShortBackward : ShortHeads<kSize, kCausal> {
  using Base = ShortHeads<kSize, kCausal>;
  using Base::a, Base::warp, Base::kSizes, Base::kStrips, Base::kSquares, Base::shared, Base::ownStrip, Base::rowsOf;
  using typename Base::HeadIndex, typename Base::Rows;
  static constexpr int kChunk = ShortAttentionSizes::kChunk, kRound = ShortAttentionSizes::kRound;
  /// The strips of keys that stay in registers too. The others are read again for each strip of queries.
  static constexpr int kKeptStrips = kSize <= 32 ? 2 : kSize <= 64 ? 1 : 0;

 public:
  DEVICE explicit ShortBackward(const AttentionArguments& arguments) : Base(arguments) {}

  DEVICE void run() {
    HeadIndex at = this->headAt(blockIdx.x);
    fetchKeys(at, 0, true);
    fetchChunk(at, 0);
    for (u32 index = blockIdx.x; this->exists(at);) {
      const HeadIndex next = this->headAt(index += gridDim.x);
      this->surveyKeys(shownKeys(), at);
      awaitChunk();
      beginHead();
      for (int first = 0;; first += kChunk) {
        const bool last = first + kChunk >= int(a.queries);
        if (!last || this->exists(next)) fetchChunk(last ? next : at, last ? 0 : first + kChunk);
        if (this->exists(next)) fetchKeys(next, first / kChunk, last);
        visitChunk(first);
        if (last) break;
        if ((first + kChunk) % kRound == 0) {
          syncBlock();
          writeQueryGradients(at, first / kRound * kRound);
        }
        awaitChunk();
      }
      syncBlock();
      // Two warps share each scheduler. One multiplies while the other stores.
      const bool keysFirst = warp >= kShortWarps / 2;
      const int round = (int(a.queries) - 1) / kRound * kRound;
      if (!keysFirst) writeQueryGradients(at, round);
      writeKeyGradients(at);
      if (keysFirst) writeQueryGradients(at, round);
      at = next;
    }
  }

 private:
  DEVICE Rows keys(int turn) const { return {shared(turn * kSizes.tensor)}; }
  DEVICE Rows values() const { return {shared(kSizes.values)}; }
  DEVICE SharedRows<kRound + ShortAttentionSizes::kPad> scoreGradients() const {
    return {shared(kSizes.scoreGradients)};
  }
  DEVICE Rows queries(int turn) const { return Rows{shared(kSizes.chunks)}.from(turn * 2 * kChunk); }
  DEVICE Rows dOut(int turn) const { return queries(turn).from(kChunk); }
  DEVICE SharedRows<kSize> out() const { return {shared(kSizes.out)}; }
  /// Of the current chunk: minus its statistics, in base 2, and minus each query's product of `out` and `dOut`.
  DEVICE float* shifts() const { return reinterpret_cast<float*>(shared(kSizes.rowValues)) + chunkTurn_ * 2 * kChunk; }
  DEVICE float* deltas() const { return shifts() + kChunk; }
  DEVICE u32* shownKeys() const { return reinterpret_cast<u32*>(shared(kSizes.rowValues)) + 4 * kChunk; }
  /// Results pass through the current chunk's memory, once all warps have visited it.
  DEVICE Rows staging() const { return queries(chunkTurn_).from(warp * 16); }

  /// A warp loads its own strips of the next head's keys and values, one with each chunk, to keep DRAM evenly busy.
  DEVICE void fetchKeys(HeadIndex at, int part, bool andTheRest) const {
#pragma unroll
    for (int n = 0; n < 2 * kStrips; ++n) {
      const int first = ownStrip(n / 2);
      if (n < part || (n > part && !andTheRest) || first >= int(a.keys)) continue;
      const Rows target = n % 2 ? values() : keys(keyTurn_ ^ 1);
      target.from(first).template fetch<16, kSize, 32>(rowsOf(n % 2 ? a.v : a.k, at, a.keys).from(first));
    }
  }

  DEVICE void fetchChunk(HeadIndex at, int first) {
    queries(chunkTurn_ ^ 1).template fetch<kChunk, kSize, kShortThreads>(rowsOf(a.q, at, a.queries).from(first));
    dOut(chunkTurn_ ^ 1).template fetch<kChunk, kSize, kShortThreads>(rowsOf(a.dOut, at, a.queries).from(first));
    out().template fetch<kChunk, kSize, kShortThreads>(rowsOf(a.out, at, a.queries).from(first));
    const int query = first + threadIdx.x;
    statistic_ = threadIdx.x < kChunk && query < int(a.queries) ? this->statisticsOf(at)[query] : 0.0f;
  }

  /// Makes the fetched chunk the current one. For the deltas, a thread reads only what it has copied itself.
  DEVICE void awaitChunk() {
    constexpr int kLanes = kSize / 8;
    finishCopies();
    chunkTurn_ ^= 1;
#pragma unroll
    for (int first = 0; first < kChunk; first += kShortThreads / kLanes) {
      const int row = first + threadIdx.x / kLanes, column = threadIdx.x % kLanes * 8;
      const auto x = load<8, 8>(out().from(row, column).data, 1, 8);
      const auto y = load<8, 8>(dOut(chunkTurn_).from(row, column).data, 1, 8);
      float sum = 0;
#pragma unroll
      for (int e = 0; e < 8; ++e) sum -= x[e] * y[e];
      sum = overLanes<Sum, kLanes>(sum);
      if (column == 0) deltas()[row] = sum;
    }
    if (threadIdx.x < kChunk) shifts()[threadIdx.x] = statistic_ * -kLog2E;
    syncBlock();
  }

  DEVICE void beginHead() {
    keyTurn_ ^= 1;
    keyEnd_ = this->endOfShown(shownKeys());
    shown_ = 0;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      shown_ |= (shownKeys()[ownStrip(s) / 32] >> (ownStrip(s) % 32 + Square::row(0)) & 0x101) << 16 * s;
#pragma unroll
      for (int f = 0; f < kSquares; ++f) {
        values_[s][f] = values().from(ownStrip(s), 16 * f).left();
        if (s < kKeptStrips) keys_[s][f] = keys(keyTurn_).from(ownStrip(s), 16 * f).left();
        dk_[s][f] = dv_[s][f] = {};
      }
    }
    syncWarp();  // The next head's values take the place of these.
  }

  /// The keys from here on are hidden from all 32 queries around `query`, which `dq` takes together.
  DEVICE int keyEndFor(int query) const { return kCausal ? least(keyEnd_, (query | 31) + 1 + int(a.after)) : keyEnd_; }

  DEVICE void visitChunk(int first) {
    const int end = least(first + kChunk, int(a.queries));
    int query = first;
    if constexpr (kCausal) {
      while (query < end && keyEndFor(query) <= ownStrip(0)) query += 16;
    }
    if (keyEnd_ <= ownStrip(0)) return;
#pragma unroll 1
    for (; query < end && (kStrips == 1 || keyEndFor(query) <= ownStrip(1)); query += 16) visitStrip<1>(query);
    if constexpr (kStrips == 2) {
#pragma unroll 1
      for (; query < end; query += 16) visitStrip<2>(query);
    }
  }

  /// Pairs 16 queries with the warp's first `kActive` strips of keys. Queries past the end are zeros, and add nothing.
  template <int kActive>
  DEVICE void visitStrip(int query) {
    const int row = u32(query) % kChunk;
    const Rows q = queries(chunkTurn_).from(row), dO = dOut(chunkTurn_).from(row);
    Square weights[kActive] = {}, gradients[kActive];
#pragma unroll
    for (int f = 0; f < kSquares; ++f) {
      const PackedSquare right = q.from(0, 16 * f).rightTransposed();
#pragma unroll
      for (int s = 0; s < kActive; ++s)
        weights[s].addProduct(s < kKeptStrips ? keys_[s][f] : keys(keyTurn_).from(ownStrip(s), 16 * f).left(), right);
    }
    const Square delta = byColumn(deltas() + row);
#pragma unroll
    for (Square& square : gradients) square = delta;
#pragma unroll
    for (int f = 0; f < kSquares; ++f) {
      const PackedSquare right = dO.from(0, 16 * f).rightTransposed();
#pragma unroll
      for (int s = 0; s < kActive; ++s) gradients[s].addProduct(values_[s][f], right);
    }

    const Square shift = byColumn(shifts() + row);
    PackedSquare packedWeights[kActive], packedGradients[kActive];
#pragma unroll
    for (int s = 0; s < kActive; ++s) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const bool sees = (shown_ >> (16 * s + e / 2 % 2 * 8) & 1) &&
                          (!kCausal || Square::row(e) - Square::column(e) <= query + int(a.after) - ownStrip(s));
        const float weight = roughExp2(weights[s].at[e] * (a.scale * kLog2E) + shift.at[e]);
        weights[s].at[e] = sees ? weight : 0.0f;
        gradients[s].at[e] *= weights[s].at[e];
      }
      packedWeights[s] = weights[s].packed();
      packedGradients[s] = gradients[s].packed();
    }
    addProducts(dv_, packedWeights, dO);
    addProducts(dk_, packedGradients, q);
#pragma unroll
    for (int s = 0; s < kActive; ++s) scoreGradients().from(ownStrip(s), u32(query) % kRound).put(packedGradients[s]);
  }

  /// Repeats 16 values in every row.
  static DEVICE Square byColumn(const float* values) {
    const auto left = load<2, 2>(values + Square::column(0), 1, 2),
               right = load<2, 2>(values + Square::column(4), 1, 2);
    return {{left[0], left[1], left[0], left[1], right[0], right[1], right[0], right[1]}};
  }

  DEVICE void writeKeyGradients(HeadIndex at) const {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      if (ownStrip(s) >= int(a.keys)) break;
      staging().writeThrough(rowsOf(a.dk, at, a.keys).from(ownStrip(s)), dk_[s], a.scale, a.scale);
      staging().writeThrough(rowsOf(a.dv, at, a.keys).from(ownStrip(s)), dv_[s], 1, 1);
    }
  }

  /// A warp takes 32 queries by 32 features at a time, for which it has the registers that the scores had.
  DEVICE void writeQueryGradients(HeadIndex at, int first) const {
    constexpr int kAcross = kSize / 32;
#pragma unroll 1
    for (int tile = warp; tile < kRound / 32 * kAcross; tile += kShortWarps) {
      const int row = tile / kAcross * 32, feature = tile % kAcross * 32;
      if (first + row >= int(a.queries)) break;
      Square dq[2][2] = {};
      const int end = keyEndFor(first + row);
#pragma unroll 4
      for (int key = 0; key < end; key += 16) {
        const PackedSquare left[2] = {scoreGradients().from(key, row).leftTransposed(),
                                      scoreGradients().from(key, row + 16).leftTransposed()};
        addProducts(dq, left, keys(keyTurn_).from(key, feature));
      }
#pragma unroll
      for (int s = 0; s < 2; ++s)
        staging().writeThrough(rowsOf(a.dq, at, a.queries).from(first + row + 16 * s, feature), dq[s], a.scale,
                               a.scale);
    }
  }

  int chunkTurn_ = 1, keyTurn_ = 1;  ///< Which of two buffers is the current one.
  float statistic_;                  ///< Of a query of the fetched chunk.
  int keyEnd_;
  u32 shown_;  ///< Bits 0 and 8 for the lane's two keys in its first strip, and 16 and 24 in its second.
  PackedSquare keys_[kStrips][kSquares], values_[kStrips][kSquares];
  Square dk_[kStrips][kSquares], dv_[kStrips][kSquares];
};

template <int kSize, bool kCausal>
DEVICE void shortAttentionGradients(const AttentionArguments& a) {
  followPreviousKernel();
  ShortBackward<kSize, kCausal>(a).run();
}

/// Each warp owns strips of queries, and passes over the keys with a running maximum.
template <int kSize, bool kCausal>
class ShortForward : ShortHeads<kSize, kCausal> {
  using Base = ShortHeads<kSize, kCausal>;
  using Base::a, Base::warp, Base::kSizes, Base::kStrips, Base::kSquares, Base::shared, Base::ownStrip, Base::rowsOf;
  using typename Base::HeadIndex, typename Base::Rows;

 public:
  DEVICE explicit ShortForward(const AttentionArguments& arguments) : Base(arguments) {}

  DEVICE void run() {
    HeadIndex at = this->headAt(blockIdx.x);
    fetch(at, 0, true);
    for (u32 index = blockIdx.x; this->exists(at);) {
      const HeadIndex next = this->headAt(index += gridDim.x);
      turn_ ^= 1;
      this->surveyKeys(shownKeys(), at);
      finishCopies();
      syncBlock();
      if (ownStrip(kStrips - 1) < int(a.queries)) {
        attend<kStrips>(at, next);
      } else if (kStrips > 1 && ownStrip(0) < int(a.queries)) {
        attend<1>(at, next);
      } else {
        fetch(next, 0, true);
      }
      at = next;
    }
  }

 private:
  static constexpr int kStep = 64;  ///< Keys.

  /// What is known of a strip of queries after some keys. A lane has a part of the total of each of its two rows.
  struct Progress {
    Square sums[kSquares] = {};
    float largest[2] = {-infinity(), -infinity()};
    float total[2] = {};
  };

  DEVICE Rows keys(int turn) const { return {shared(turn * 2 * kSizes.tensor)}; }
  DEVICE Rows values(int turn) const { return keys(turn).from(kSizes.positions); }
  DEVICE Rows queries() const { return {shared(kSizes.queries)}; }
  DEVICE u32* shownKeys() const { return reinterpret_cast<u32*>(shared(kSizes.shownKeys)) + turn_ * kShortWarps; }

  /// A warp loads its own strips of the next head, some with each step, to keep DRAM evenly busy.
  DEVICE void fetch(HeadIndex at, int part, bool andTheRest) const {
    if (!this->exists(at)) return;
#pragma unroll
    for (int n = 0; n < 3 * kStrips; ++n) {
      const int first = ownStrip(n / 3), own = n / 2;
      const i64 count = n % 3 == 0 ? a.queries : a.keys;
      if (own < part || (own > part && !andTheRest) || first >= int(count)) continue;
      const Rows target = n % 3 == 0 ? queries() : n % 3 == 1 ? keys(turn_ ^ 1) : values(turn_ ^ 1);
      const Sequences& source = n % 3 == 0 ? a.q : n % 3 == 1 ? a.k : a.v;
      target.from(first).template fetch<16, kSize, 32>(rowsOf(source, at, count).from(first));
    }
  }

  template <int kActive>
  DEVICE void attend(HeadIndex at, HeadIndex next) const {
    PackedSquare q[kActive][kSquares];
#pragma unroll
    for (int n = 0; n < kActive * kSquares; ++n)
      q[n / kSquares][n % kSquares] = queries().from(ownStrip(n / kSquares), n % kSquares * 16).left();
    syncWarp();  // The next head's queries take the place of these.
    int end = this->endOfShown(shownKeys());
    if constexpr (kCausal) end = least(end, ownStrip(kActive - 1) + 16 + int(a.after));

    Progress progress[kActive];
    int key = 0;
#pragma unroll 1
    for (; key + kStep <= end; key += kStep) {
      fetch(next, key / kStep, false);
      visit<kStep / 16>(progress, q, key);
    }
    fetch(next, key / kStep, true);
#pragma unroll 1
    for (; key < end; key += 16) visit<1>(progress, q, key);

#pragma unroll
    for (int s = 0; s < kActive; ++s) {
      float factors[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float total = overLanes<Sum, 4>(progress[s].total[r]);
        const int query = ownStrip(s) + Square::row(2 * r);
        factors[r] = total == 0 ? 0.0f : roughInverse(total);
        if (Square::column(0) == 0 && query < int(a.queries))
          this->statisticsOf(at)[query] = total == 0 ? kFullyMasked : progress[s].largest[r] * a.scale + logf(total);
      }
      Rows{shared(kSizes.results)}.from(warp * 16).writeThrough(rowsOf(a.out, at, a.queries).from(ownStrip(s)),
                                                                progress[s].sums, factors[0], factors[1]);
    }
  }

  /// Takes in `kCount` strips of keys.
  template <int kCount, int kActive>
  DEVICE void visit(Progress (&progress)[kActive], const PackedSquare (&q)[kActive][kSquares], int key) const {
    Square scores[kActive][kCount] = {};
#pragma unroll
    for (int n = 0; n < kSquares * kCount; ++n) {
      const int f = n / kCount, k = n % kCount;
      const PackedSquare right = keys(turn_).from(key + 16 * k, 16 * f).rightTransposed();
#pragma unroll
      for (int s = 0; s < kActive; ++s) scores[s][k].addProduct(q[s][f], right);
    }
    hide(scores, key);
#pragma unroll
    for (int s = 0; s < kActive; ++s) exponentiate(progress[s], scores[s]);
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      PackedSquare weights[kActive];
#pragma unroll
      for (int s = 0; s < kActive; ++s) weights[s] = scores[s][k].packed();
#pragma unroll
      for (int f = 0; f < kSquares; ++f) {
        const PackedSquare right = values(turn_).from(key + 16 * k, 16 * f).right();
#pragma unroll
        for (int s = 0; s < kActive; ++s) progress[s].sums[f].addProduct(weights[s], right);
      }
    }
  }

  template <int kActive, int kCount>
  DEVICE void hide(Square (&scores)[kActive][kCount], int key) const {
    const u32* words = shownKeys() + key / 32;
    const u64 hidden = kCount == 1 ? ~words[0] >> key % 32 & 0xffff : ~(u64(words[1]) << 32 | words[0]);
    if (hidden == 0 && (!kCausal || key + 16 * kCount - 1 <= ownStrip(0) + int(a.after))) return;
    const u64 own = hidden >> Square::column(0);
#pragma unroll
    for (int n = 0; n < kActive * kCount * 8; ++n) {
      const int s = n / 8 / kCount, k = n / 8 % kCount, e = n % 8;
      const bool later = Square::column(e) - Square::row(e) + 16 * k > ownStrip(s) + int(a.after) - key;
      if ((own >> (16 * k + e % 2 + e / 4 * 8) & 1) || (kCausal && later)) scores[s][k].at[e] = -infinity();
    }
  }

  /// Turns scores into weights relative to the new maxima, and rescales the sums to those.
  template <int kCount>
  DEVICE void exponentiate(Progress& progress, Square (&scores)[kCount]) const {
    const float factor = a.scale * kLog2E;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto inRow = [&](Square* squares, int n) -> float& {
        return squares[n / 4].at[n % 2 + n / 2 % 2 * 4 + 2 * r];
      };
      float largest = progress.largest[r];
#pragma unroll
      for (int n = 0; n < 4 * kCount; ++n) largest = maxOrNan(largest, inRow(scores, n));
      largest = overLanes<Max, 4>(largest);
      const float base = largest == -infinity() ? 0.0f : largest;
      const float decay = roughExp2((progress.largest[r] - base) * factor), shift = -base * factor;
      progress.largest[r] = largest;
      progress.total[r] *= decay;
#pragma unroll
      for (int n = 0; n < 4 * kSquares; ++n) inRow(progress.sums, n) *= decay;
#pragma unroll
      for (int n = 0; n < 4 * kCount; ++n) {
        inRow(scores, n) = roughExp2(inRow(scores, n) * factor + shift);
        progress.total[r] += inRow(scores, n);
      }
    }
  }

  int turn_ = 1;  ///< Which of two buffers is the current one.
};

template <int kSize, bool kCausal>
DEVICE void shortAttention(const AttentionArguments& a) {
  followPreviousKernel();
  ShortForward<kSize, kCausal>(a).run();
}

}  // namespace plait::cuda::device
