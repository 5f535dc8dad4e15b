// Attention for what cuDNN does not take. It keeps no matrix of scores: the forward pass rescales running sums as the
// maximum grows, and the backward pass computes the probabilities again from each query's log-sum-exp. Each result is
// written by one block, so sums have a fixed order.
#pragma once

#include <attention_masks.cuh>
#include <attention_plain_tiles.cuh>
#include <attention_tensor_tiles.cuh>

namespace plait::cuda::device {

/// Which tile of positions, head, sample and slice of features a block writes.
struct TilePlace : Positions {
  /// Causal work grows along the queries, and a GPU ends sooner if the long blocks start first: hence `backwards`.
  DEVICE TilePlace(const AttentionArguments& a, i64 place, i64 positions, i64 heads, int sliceSize, bool backwards) {
    i64 rest = place;
    feature = takeDigit(rest, (greatest(a.headSize, a.valueSize) + sliceSize - 1) / sliceSize) * sliceSize;
    const i64 tile = takeDigit(rest, tilesOf(positions));
    first = (backwards ? tilesOf(positions) - 1 - tile : tile) * kAttentionTile;
    head = takeDigit(rest, heads);
    sample = rest;
    end = positions;
  }

  int feature;
};

/// A tile of pairs of one query head. There is none if `firstColumn` is negative.
struct Visit {
  i64 head, firstColumn;
};

/// Calls `use` for each visit that `next` gives, while the tensors of the one after it arrive.
template <class Tiles, class Next, class Columns, class Use>
DEVICE void visitTiles(Tiles& tiles, Next next, Columns columnsOf, Use use) {
  Visit visit = next();
  if (visit.firstColumn >= 0) tiles.fetch(columnsOf(visit));
  while (visit.firstColumn >= 0) {
    const Visit following = next();
    tiles.advance();
    if (following.firstColumn >= 0) tiles.fetch(columnsOf(following));
    use(visit);
    visit = following;
  }
  finishCopies();
}

/// The same for a block of queries, which visits keys and values.
template <class Tiles, class Use>
DEVICE void visitKeys(const AttentionArguments& a, const TilePlace& at, Tiles& tiles, Sight<Tiles, false>& sight,
                      Use use) {
  using T = typename Tiles::Element;
  const i64 kvHead = quotient(a.firstHead + at.head, a.headsPerKv);
  const auto columnsOf = [&](const Visit& visit) {
    const Positions keys{at.sample, kvHead, visit.firstColumn, a.keys};
    return HeadPair<T>{{keys.of<T>(a.k, a.headSize), keys.of<T>(a.v, a.valueSize)}};
  };
  visitTiles(tiles, [&] { return Visit{at.head, sight.next()}; }, columnsOf, use);
}

/// One thread's pairs of queries and keys in a tile. With `kKeyRows`, the rows are keys and the columns queries.
template <class Tiles, unsigned kOptions, bool kKeyRows>
struct Pairs {
  using Scores = typename Tiles::Scores;
  static constexpr int kQueries = kKeyRows ? Tiles::kOwnColumns : Tiles::kOwnRows;
  static constexpr int kKeys = kKeyRows ? Tiles::kOwnRows : Tiles::kOwnColumns;

  /// What the backward pass knows of the thread's queries.
  struct Queries {
    float statistic[kQueries], delta[kQueries], correction[kQueries];
  };

  const AttentionArguments& a;
  i64 sample, head, firstQuery, firstKey;
  u32 hidden;

  /// Those past the end stand for the last one, so that what is read for them exists.
  DEVICE i64 query(int q) const {
    return firstQuery +
           least(kKeyRows ? Tiles::column(q) : Tiles::row(q), int(least<i64>(a.queries - 1 - firstQuery, 63)));
  }
  DEVICE i64 key(int k) const { return firstKey + (kKeyRows ? Tiles::row(k) : Tiles::column(k)); }
  DEVICE i64 rowNumber(int q) const { return (sample * a.heads + head) * a.queries + query(q); }
  static DEVICE float& of(Scores& scores, int q, int k) { return kKeyRows ? scores.at[k][q] : scores.at[q][k]; }

  template <class Use>
  static DEVICE void forEach(Use use) {
#pragma unroll
    for (int n = 0; n < kQueries * kKeys; ++n) use(n / kKeys, n % kKeys);
  }

  /// Sets the hidden ones to `value`.
  DEVICE void hide(Scores& scores, float value) const {
    if (hidden == 0) return;
#pragma unroll
    for (int n = 0; n < kQueries * kKeys; ++n) {
      if (hidden >> n & 1) scores.at[n / Tiles::kOwnColumns][n % Tiles::kOwnColumns] = value;
    }
  }

  /// Turns products into scores, which are -inf for hidden pairs. `slopes` get the derivatives of the cap.
  DEVICE void score(Scores& scores, Scores& slopes) const {
    forEach([&](int q, int k) {
      float value = of(scores, q, k) * a.scale;
      if constexpr (kOptions & kWithCap) {
        value = Tiles::tanh(value * (1 / a.softCap));
        of(slopes, q, k) = 1 - value * value;
        value *= a.softCap;
      }
      if constexpr (kOptions & kWithBias) {
        value += a.bias[sample * a.biasStrides[0] + head * a.biasStrides[1] + query(q) * a.biasStrides[2] +
                        least(key(k), a.keys - 1) * a.biasStrides[3]];
      }
      of(scores, q, k) = value;
    });
    hide(scores, -infinity());
  }

  /// What dropout multiplies a probability by.
  DEVICE float kept(int q, int k) const {
    if constexpr (kOptions & kWithDropout) {
      return dropoutBits(a.seeds[rowNumber(q)], key(k)) < a.droppedBelow ? 0.0f : a.keptScale;
    } else {
      return 1;
    }
  }

  /// Turns products of queries and keys into the weights of the values, and products of `dOut` and values into the
  /// gradients of the scaled scores.
  DEVICE void differentiate(const Queries& queries, Scores& weights, Scores& gradients, float* dBias) const {
    Scores slopes;
    score(weights, slopes);
    forEach([&](int q, int k) {
      float probability = Tiles::exp(of(weights, q, k) - queries.statistic[q]);
      if constexpr (kOptions & kWithBias) probability *= queries.correction[q];
      const float factor = kept(q, k);
      of(weights, q, k) = probability * factor;
      of(gradients, q, k) = probability * (of(gradients, q, k) * factor - queries.delta[q]);
    });
    hide(gradients, 0);
    if (kOptions & kWithBias && dBias) {
      forEach([&](int q, int k) {
        if (firstQuery + Tiles::row(q) < a.queries && key(k) < a.keys)
          dBias[rowNumber(q) * a.keys + key(k)] = of(gradients, q, k);
      });
    }
    if constexpr (kOptions & kWithCap) forEach([&](int q, int k) { of(gradients, q, k) *= of(slopes, q, k); });
  }
};

template <class Features>
DEVICE void scaleRow(Features& features, int row, float factor) {
#pragma unroll
  for (float& value : features.at[row]) value *= factor;
}

template <class Tiles, unsigned kOptions>
DEVICE void attend(const AttentionArguments& a, i64 place) {
  using T = typename Tiles::Element;
  using Own = Pairs<Tiles, kOptions, false>;
  const TilePlace at(a, place, a.queries, a.heads, Tiles::kSlice, true);
  if (libraryTakes(a, at.sample)) return;
  Tiles tiles;
  tiles.template keep<0>(at.of<T>(a.q, a.headSize));
  Sight<Tiles, false> sight(a, at.sample, at.first);
  typename Tiles::Features sums = {};
  float largest[Own::kQueries];
  float weight[Own::kQueries] = {};
#pragma unroll
  for (float& value : largest) value = -infinity();

  visitKeys(a, at, tiles, sight, [&](const Visit& visit) {
    const Own pairs{a, at.sample, at.head, at.first, visit.firstColumn, sight.hidden(visit.firstColumn)};
    typename Tiles::Scores scores = tiles.template products<0>(), slopes;
    pairs.score(scores, slopes);
#pragma unroll
    for (int q = 0; q < Own::kQueries; ++q) {
      float next = largest[q];
#pragma unroll
      for (const float score : scores.at[q]) next = maxOrNan(next, score);
      next = overLanes<Max, Tiles::kLanes>(next);
      const float shift = next == -infinity() ? 0.0f : next;
      const float decay = Tiles::exp(largest[q] - shift);
      largest[q] = next;
      weight[q] *= decay;
      scaleRow(sums, q, decay);
#pragma unroll
      for (int k = 0; k < Own::kKeys; ++k) {
        const float exponential = Tiles::exp(scores.at[q][k] - shift);
        weight[q] += exponential;
        scores.at[q][k] = exponential * pairs.kept(q, k);
      }
    }
    tiles.template addWeighted<1>(sums, scores, at.feature);
  });

  const Own rows{a, at.sample, at.head, at.first};
#pragma unroll
  for (int q = 0; q < Own::kQueries; ++q) {
    const float total = overLanes<Sum, Tiles::kLanes>(weight[q]);
    scaleRow(sums, q, total == 0 ? 0.0f : 1 / total);
    if (at.feature == 0 && Tiles::column(0) == 0 && at.first + Tiles::row(q) < a.queries)
      a.statistics[rows.rowNumber(q)] = total == 0 ? kFullyMasked : largest[q] + logf(total);
  }
  Tiles::write(sums, at.of<T>(a.out, a.valueSize), at.feature);
}

/// The product of a query's `out` and `dOut`, by the lanes that share its row.
template <class Tiles>
DEVICE float deltaOf(const AttentionArguments& a, const Positions& query) {
  using T = typename Tiles::Element;
  constexpr int kChunk = Tiles::kAligned;
  const T *out = query.of<T>(a.out, a.valueSize).data, *dOut = query.of<T>(a.dOut, a.valueSize).data;
  float sum = 0;
#pragma unroll 4
  for (int f = threadIdx.x % Tiles::kLanes * kChunk; f < a.valueSize; f += Tiles::kLanes * kChunk) {
    const auto x = load<kChunk, kChunk>(out + f, 1, kChunk), y = load<kChunk, kChunk>(dOut + f, 1, kChunk);
#pragma unroll
    for (int e = 0; e < kChunk; ++e) sum += x[e] * y[e];
  }
  return overLanes<Sum, Tiles::kLanes>(sum);
}

/// Also writes the bias's gradient, and the deltas and corrections that `keyGradients` reads.
template <class Tiles, unsigned kOptions>
DEVICE void queryGradients(const AttentionArguments& a, i64 place) {
  using T = typename Tiles::Element;
  using Own = Pairs<Tiles, kOptions, false>;
  const TilePlace at(a, place, a.queries, a.heads, Tiles::kSlice, true);
  if (libraryTakes(a, at.sample)) return;
  Tiles tiles;
  tiles.template keep<0>(at.of<T>(a.q, a.headSize));
  tiles.template keep<1>(at.of<T>(a.dOut, a.valueSize));
  float* dBias = kOptions & kWithBias && at.feature == 0 ? a.dBias : nullptr;
  Sight<Tiles, false> sight(a, at.sample, at.first, dBias != nullptr);
  const auto pairsOf = [&](const Visit& visit) {
    return Own{a, at.sample, at.head, at.first, visit.firstColumn, sight.hidden(visit.firstColumn)};
  };
  const Own rows{a, at.sample, at.head, at.first};
  typename Own::Queries queries = {};
#pragma unroll
  for (int q = 0; q < Own::kQueries; ++q) {
    queries.statistic[q] = a.statistics[rows.rowNumber(q)];
    queries.delta[q] = deltaOf<Tiles>(a, {at.sample, at.head, rows.query(q), a.queries});
  }

  // A bias may be so large that the logarithm of the sum is rounded out of the statistic.
  if constexpr (kOptions & kWithBias) {
    visitKeys(a, at, tiles, sight, [&](const Visit& visit) {
      typename Tiles::Scores scores = tiles.template products<0>(), slopes;
      pairsOf(visit).score(scores, slopes);
      Own::forEach([&](int q, int k) { queries.correction[q] += Tiles::exp(scores.at[q][k] - queries.statistic[q]); });
    });
    sight.restart();
#pragma unroll
    for (float& correction : queries.correction) {
      const float total = overLanes<Sum, Tiles::kLanes>(correction);
      correction = total == 0 ? 0.0f : 1 / total;
    }
  }
#pragma unroll
  for (int q = 0; q < Own::kQueries; ++q) {
    if (at.feature > 0 || Tiles::column(0) > 0 || at.first + Tiles::row(q) >= a.queries) continue;
    a.deltas[rows.rowNumber(q)] = queries.delta[q];
    if constexpr (kOptions & kWithBias) a.corrections[rows.rowNumber(q)] = queries.correction[q];
  }

  typename Tiles::Features dq = {};
  visitKeys(a, at, tiles, sight, [&](const Visit& visit) {
    const Own pairs = pairsOf(visit);
    typename Tiles::Scores weights = tiles.template products<0>(), gradients = tiles.template products<1>();
    pairs.differentiate(queries, weights, gradients, dBias);
    tiles.template addWeighted<0>(dq, gradients, at.feature);
  });
#pragma unroll
  for (int q = 0; q < Own::kQueries; ++q) scaleRow(dq, q, a.scale);
  Tiles::write(dq, at.of<T>(a.dq, a.headSize), at.feature);
}

/// cuDNN does not promise to write the gradients of padded keys.
template <class Tiles>
DEVICE void clearPaddedKeys(const AttentionArguments& a, TilePlace at) {
  using T = typename Tiles::Element;
  at.end = least(at.end, at.first + kAttentionTile);
  at.first = greatest<i64>(at.first, a.libraryFirstKey + a.libraryKeys[at.sample]);
  if (at.first >= at.end) return;
  Tiles::write({}, at.of<T>(a.dk, a.headSize), at.feature);
  Tiles::write({}, at.of<T>(a.dv, a.valueSize), at.feature);
}

template <class Tiles, unsigned kOptions>
DEVICE void keyGradients(const AttentionArguments& a, i64 place) {
  using T = typename Tiles::Element;
  using Own = Pairs<Tiles, kOptions, true>;
  const TilePlace at(a, place, a.keys, a.kvHeads, Tiles::kSlice, false);
  if (libraryTakes(a, at.sample)) return clearPaddedKeys<Tiles>(a, at);
  Tiles tiles;
  tiles.template keep<0>(at.of<T>(a.k, a.headSize));
  tiles.template keep<1>(at.of<T>(a.v, a.valueSize));
  Sight<Tiles, true> sight(a, at.sample, at.first);
  const i64 firstReader = at.head * a.headsPerKv - a.firstHead;
  const i64 readerEnd = least(firstReader + a.headsPerKv, a.heads);
  i64 reader = greatest<i64>(firstReader, 0);
  const auto next = [&] {
    for (; reader < readerEnd; ++reader, sight.restart()) {
      if (const i64 first = sight.next(); first >= 0) return Visit{reader, first};
    }
    return Visit{reader, -1};
  };
  const auto columnsOf = [&](const Visit& visit) {
    const Positions queries{at.sample, visit.head, visit.firstColumn, a.queries};
    return HeadPair<T>{{queries.of<T>(a.q, a.headSize), queries.of<T>(a.dOut, a.valueSize)}};
  };

  typename Tiles::Features dk = {}, dv = {};
  visitTiles(tiles, next, columnsOf, [&](const Visit& visit) {
    const Own pairs{a, at.sample, visit.head, visit.firstColumn, at.first, sight.hidden(visit.firstColumn)};
    typename Own::Queries queries;
#pragma unroll
    for (int q = 0; q < Own::kQueries; ++q) {
      queries.statistic[q] = a.statistics[pairs.rowNumber(q)];
      queries.delta[q] = a.deltas[pairs.rowNumber(q)];
      if constexpr (kOptions & kWithBias) queries.correction[q] = a.corrections[pairs.rowNumber(q)];
    }
    typename Tiles::Scores weights = tiles.template products<0>(), gradients = tiles.template products<1>();
    pairs.differentiate(queries, weights, gradients, nullptr);
    tiles.template addWeighted<1>(dv, weights, at.feature);
    tiles.template addWeighted<0>(dk, gradients, at.feature);
  });
#pragma unroll
  for (int k = 0; k < Own::kKeys; ++k) scaleRow(dk, k, a.scale);
  Tiles::write(dk, at.of<T>(a.dk, a.headSize), at.feature);
  Tiles::write(dv, at.of<T>(a.dv, a.valueSize), at.feature);
}

/// The kernel for one of the three functions above.
template <void (&kWork)(const AttentionArguments&, i64)>
DEVICE void attentionTiles(const AttentionArguments& a) {
  followPreviousKernel();
  if (libraryTakesAll(a)) return;
#pragma unroll 1
  for (i64 place = blockIdx.x; place < a.places; place += gridDim.x) {
    kWork(a, place);
    syncBlock();
  }
}

}  // namespace plait::cuda::device
