// Attention, a block of queries at a time: only that block's scores exist, and the gradient computes them again. The
// statistics are each query's log of the sum of exponentials.
#include <algorithm>
#include <functional>

#include "runtime/cpu/operations.h"
#include "runtime/cpu/vector_math.h"
#include "runtime/plan/ops/attention.h"
#include "support/rounding.h"

namespace plait::cpu {
namespace {

constexpr int64_t kQueryBlock = 128;

/// Some queries of one head, and the run of keys outside which they see none.
struct Block {
  int64_t batch;
  int64_t head;
  int64_t firstQuery;
  int64_t queries;
  int64_t firstKey;
  int64_t keys;
};

/// What applies to one query's scores for the keys in its band. The arrays start at `firstKey`.
struct Row {
  int64_t firstKey = 0;
  int64_t keys = 0;
  const int32_t* shown = nullptr;  ///< 1 or 0 for each key.
  const int64_t* documents = nullptr;
  int64_t document = 0;
  const float* bias = nullptr;
  int64_t biasStride = 0;
  int64_t seed = 0;
};

/// Caps the scores, adds the bias, and makes those of hidden keys -inf. `slopes`, if given, get the cap's derivative.
PLAIT_INLINE void adjust(const plan::Attention& op, const Row& row, float* __restrict scores,
                         float* __restrict slopes) {
  const int64_t keys = row.keys;
  if (const auto cap = static_cast<float>(op.softCap); cap != 0) {
    for (int64_t j = 0; j < keys; ++j) scores[j] = math::tanh(scores[j] / cap);
    for (int64_t j = 0; slopes != nullptr && j < keys; ++j) slopes[j] = 1 - scores[j] * scores[j];
    for (int64_t j = 0; j < keys; ++j) scores[j] *= cap;
  }
  for (int64_t j = 0; row.bias != nullptr && j < keys; ++j) scores[j] += row.bias[j * row.biasStride];
  for (int64_t j = 0; j < keys; ++j) scores[j] = row.shown[j] != 0 ? scores[j] : -math::kInfinity;
  for (int64_t j = 0; row.documents != nullptr && j < keys; ++j)
    scores[j] = row.documents[j] == row.document ? scores[j] : -math::kInfinity;
}

/// Replaces the scores by exp(score - shift) over the sum of those, which it returns. Where that is 0, so are they.
PLAIT_INLINE float normalise(float* __restrict scores, int64_t keys, float shift) {
  for (int64_t j = 0; j < keys; ++j) scores[j] = math::exp(scores[j] - shift);
  const float sum = math::fold(keys, 0.F, [&](int64_t j) { return scores[j]; }, std::plus<>());
  const float inverse = sum == 0 ? 0 : 1 / sum;
  for (int64_t j = 0; j < keys; ++j) scores[j] *= inverse;
  return sum;
}

PLAIT_INLINE void drop(const plan::Attention& op, const Row& row, float* __restrict values) {
  if (!op.seeds) return;
  const uint32_t below = op.droppedBelow();
  const float scale = op.keptScale();
  for (int64_t j = 0; j < row.keys; ++j) values[j] *= plan::dropoutBits(row.seed, row.firstKey + j) < below ? 0 : scale;
}

/// Turns scores into the weights of the values, and returns the statistic.
PLAIT_VECTORISED float softmax(const plan::Attention& op, const Row& row, float* scores) {
  adjust(op, row, scores, nullptr);
  // A NaN that this passes over still reaches the sum.
  const float largest = math::fold(
      row.keys, -math::kInfinity, [&](int64_t j) { return scores[j]; }, [](float a, float b) { return a > b ? a : b; });
  const float shift = largest == -math::kInfinity ? 0 : largest;
  const float sum = normalise(scores, row.keys, shift);
  drop(op, row, scores);
  return sum == 0 ? 0 : shift + std::log(sum);
}

/// Turns scores into the weights of the values, and the weights' gradients into the scores'. `dBias` may be null.
PLAIT_VECTORISED void softmaxGradient(const plan::Attention& op, const Row& row, float statistic,
                                      float* __restrict scores, float* __restrict gradients, float* __restrict slopes,
                                      float* dBias) {
  adjust(op, row, scores, slopes);
  // The statistic is rounded at the size of the scores. Unless the probabilities sum to 1 regardless, what all keys
  // have in common does not cancel.
  normalise(scores, row.keys, statistic);
  // A hidden value may be anything.
  for (int64_t j = 0; j < row.keys; ++j) gradients[j] = scores[j] == 0 ? 0 : gradients[j];
  drop(op, row, gradients);
  const float mean = math::fold(row.keys, 0.F, [&](int64_t j) { return scores[j] * gradients[j]; }, std::plus<>());
  for (int64_t j = 0; j < row.keys; ++j) gradients[j] = scores[j] * (gradients[j] - mean);
  if (dBias != nullptr) std::copy_n(gradients, row.keys, dBias);
  for (int64_t j = 0; op.softCap != 0 && j < row.keys; ++j) gradients[j] *= scores[j] == 0 ? 0 : slopes[j];
  drop(op, row, scores);
}

PLAIT_VECTORISED bool allFinite(const float* values, int64_t count) {
  return math::fold(count, 0.F, [&](int64_t i) { return values[i] * 0; }, std::plus<>()) == 0;
}

bool isFinite(const Matrix& matrix, Scratch& scratch) {
  Temporary<float> values(scratch, matrix.rows * matrix.columns);
  load(matrix, values.data());
  return allFinite(values.data(), matrix.rows * matrix.columns);
}

/// As `Blas::multiply`, but a weight of 0 gives 0 whatever it multiplies.
void multiplySparse(const Matrix& weights, const Matrix& rows, const Matrix& result, bool add, Scratch& scratch,
                    float scale) {
  const int64_t width = rows.columns;
  Temporary<float> factors(scratch, weights.rows * weights.columns);
  Temporary<float> terms(scratch, rows.rows * width);
  Temporary<float> sums(scratch, result.rows * width);
  load(weights, factors.data());
  load(rows, terms.data());
  std::fill_n(sums.data(), result.rows * width, 0.F);
  for (int64_t i = 0; i < weights.rows; ++i) {
    for (int64_t j = 0; j < weights.columns; ++j) {
      const float factor = scale * factors[i * weights.columns + j];
      for (int64_t f = 0; factor != 0 && f < width; ++f) sums[i * width + f] += factor * terms[j * width + f];
    }
  }
  store(result, sums.data(), add);
}

class AttentionRun {
 public:
  AttentionRun(const plan::Attention& attention, const CallContext& context)
      : op_(attention),
        context_(context),
        batch_(context[attention.batch]),
        queries_(context[attention.queries]),
        keys_(context[attention.keys]),
        heads_(context[attention.heads]),
        scale_(static_cast<float>(attention.scale)),
        band_(attention.band(context.frame.values())),
        biasStrides_(attention.biasStrides(context.frame.values())),
        shown_(context.worker.scratch(), batch_ * keys_),
        queryDocuments_(context.worker.scratch(), attention.documents ? batch_ * queries_ : 0),
        keyDocuments_(context.worker.scratch(), attention.documents ? batch_ * keys_ : 0) {
    std::fill_n(shown_.data(), batch_ * keys_, 1);
    if (op_.mask) isFloat(op_.mask->address.dtype) ? readMask<float>() : readMask<int64_t>();
    if (op_.documents) {
      load(bySample(op_.documents->ofQueries, queries_), queryDocuments_.data());
      load(bySample(op_.documents->ofKeys, keys_), keyDocuments_.data());
    }
  }

  void forward() {
    int64_t blocks = ceilDiv(queries_, kQueryBlock);
    int64_t cost = std::min(queries_, kQueryBlock) * keys_ * 4;
    context_.worker.forEach(batch_ * heads_ * blocks, cost, [&](int64_t index, Scratch& scratch) {
      const Block block = blockAt(index / blocks / heads_, index / blocks % heads_, index % blocks * kQueryBlock);
      Temporary<float> buffer(scratch, block.queries * block.keys);
      const Matrix scores = score(block, buffer.data(), scratch);
      for (int64_t i = 0; i < block.queries; ++i) {
        const Row row = rowOf(block, i);
        statistics()[rowNumber(block, i)] = softmax(op_, row, narrowToBand(buffer.data(), block, i, row));
      }
      weigh(scores, byKey(op_.v, op_.valueSize, block), byQuery(op_.out, op_.valueSize, block), false, scratch);
    });
  }

  /// One task has all query heads of a key-value head, so that it alone sums that head's gradients.
  void backward() {
    int64_t kvHeads = op_.kvHeads(context_.frame.values());
    int64_t cost = queries_ * keys_ * op_.headsPerKv * 8;
    context_.worker.forEach(batch_ * kvHeads, cost, [&](int64_t index, Scratch& scratch) {
      int64_t batch = index / kvHeads;
      int64_t kvHead = index % kvHeads;
      Temporary<float> sums(scratch, keys_ * (op_.headSize + op_.valueSize));
      std::fill_n(sums.data(), keys_ * (op_.headSize + op_.valueSize), 0.F);
      Matrix dk = Matrix::dense(sums.data(), keys_, op_.headSize);
      Matrix dv = Matrix::dense(sums.data() + keys_ * op_.headSize, keys_, op_.valueSize);
      for (int64_t head = 0; head < heads_; ++head) {
        if (kvHeadOf(head) != kvHead) continue;
        for (int64_t query = 0; query < queries_; query += kQueryBlock)
          differentiate(blockAt(batch, head, query), dk, dv, scratch);
      }
      store(rowsOf(op_.gradients->dk, op_.headSize, batch, kvHead, 0, keys_), dk.start.address, false);
      store(rowsOf(op_.gradients->dv, op_.valueSize, batch, kvHead, 0, keys_), dv.start.address, false);
    });
  }

 private:
  Matrix bySample(const plan::View& view, int64_t positions) const {
    return {context_[view.address], batch_, positions, context_[view.strides[0]], context_[view.strides[1]]};
  }

  template <typename T>
  void readMask() {
    Temporary<T> values(context_.worker.scratch(), batch_ * keys_);
    load(bySample(*op_.mask, keys_), values.data());
    std::transform(values.data(), values.data() + batch_ * keys_, shown_.data(), [](T value) { return value != 0; });
  }

  Block blockAt(int64_t batch, int64_t head, int64_t firstQuery) const {
    const int64_t queries = std::min(kQueryBlock, queries_ - firstQuery);
    std::ranges::minmax_result<int64_t> documents{};
    if (op_.documents)
      documents = std::ranges::minmax(std::span(&queryDocuments_[batch * queries_ + firstQuery], queries));
    const auto hidden = [&](int64_t key) {
      const int64_t document = op_.documents ? keyDocuments_[batch * keys_ + key] : 0;
      return shown_[batch * keys_ + key] == 0 || document < documents.min || document > documents.max;
    };
    int64_t end = std::min(keys_, firstQuery + queries + band_.after);
    int64_t first = std::clamp<int64_t>(firstQuery - band_.before, 0, end);
    while (first < end && hidden(first)) ++first;
    while (first < end && hidden(end - 1)) --end;
    return {batch, head, firstQuery, queries, first, end - first};
  }

  int64_t rowNumber(const Block& block, int64_t i) const {
    return (block.batch * heads_ + block.head) * queries_ + block.firstQuery + i;
  }

  Row rowOf(const Block& block, int64_t i) const {
    const int64_t query = block.firstQuery + i;
    const auto inBlock = [&](int64_t key) { return std::clamp(key, block.firstKey, block.firstKey + block.keys); };
    const int64_t first = inBlock(query - band_.before);
    Row row{first, inBlock(query + band_.after + 1) - first, shown_.data() + block.batch * keys_ + first};
    if (op_.documents) {
      row.documents = keyDocuments_.data() + block.batch * keys_ + first;
      row.document = queryDocuments_[block.batch * queries_ + query];
    }
    if (op_.bias) {
      const auto [ofBatch, ofHead, ofQuery, ofKey] = biasStrides_;
      row.bias = context_[*op_.bias].as<float>() + block.batch * ofBatch + block.head * ofHead + query * ofQuery +
                 first * ofKey;
      row.biasStride = ofKey;
    }
    if (op_.seeds) row.seed = context_[*op_.seeds].as<int64_t>()[rowNumber(block, i)];
    return row;
  }

  /// Zeroes row `i` of a block's matrix outside the row's band, and returns where the band starts.
  static float* narrowToBand(float* matrix, const Block& block, int64_t i, const Row& row) {
    float* line = matrix + i * block.keys;
    float* band = line + (row.firstKey - block.firstKey);
    std::fill(line, band, 0.F);
    std::fill(band + row.keys, line + block.keys, 0.F);
    return band;
  }

  int64_t kvHeadOf(int64_t head) const { return (context_[op_.firstHead] + head) / op_.headsPerKv; }

  Matrix rowsOf(const plan::View& view, int64_t size, int64_t batch, int64_t head, int64_t first, int64_t count) const {
    return context_.matrix(view, batch, 0, 0).block(first, count, head * size, size);
  }
  Matrix byQuery(const plan::View& view, int64_t size, const Block& block) const {
    return rowsOf(view, size, block.batch, block.head, block.firstQuery, block.queries);
  }
  Matrix byKey(const plan::View& view, int64_t size, const Block& block) const {
    return rowsOf(view, size, block.batch, kvHeadOf(block.head), block.firstKey, block.keys);
  }

  float* statistics() const { return context_[op_.statistics].as<float>(); }

  Matrix score(const Block& block, float* buffer, Scratch& scratch) const {
    const Matrix scores = Matrix::dense(buffer, block.queries, block.keys);
    context_.blas.multiply(byQuery(op_.q, op_.headSize, block), byKey(op_.k, op_.headSize, block).transposed(), scores,
                           false, scratch, scale_);
    return scores;
  }

  /// Sums `rows` by the weights of a block. Those of hidden pairs are 0, and must also hide an infinity or a NaN: else
  /// it would reach whichever queries share a block with one that sees it, and that depends on the strategy.
  void weigh(const Matrix& weights, const Matrix& rows, const Matrix& result, bool add, Scratch& scratch,
             float scale = 1) const {
    if (isFinite(rows, scratch)) return context_.blas.multiply(weights, rows, result, add, scratch, scale);
    multiplySparse(weights, rows, result, add, scratch, scale);
  }

  void differentiate(const Block& block, const Matrix& dk, const Matrix& dv, Scratch& scratch) const {
    Temporary<float> buffer(scratch, block.queries * block.keys);
    Temporary<float> gradients(scratch, block.queries * block.keys);
    Temporary<float> slopes(scratch, block.keys);
    const Blas& blas = context_.blas;
    const Matrix scores = score(block, buffer.data(), scratch);
    const Matrix dOut = byQuery(op_.gradients->dOut, op_.valueSize, block);
    const Matrix dScores = Matrix::dense(gradients.data(), block.queries, block.keys);
    blas.multiply(dOut, byKey(op_.v, op_.valueSize, block).transposed(), dScores, false, scratch);
    for (int64_t i = 0; i < block.queries; ++i) {
      const Row row = rowOf(block, i);
      float* dBias = nullptr;
      if (op_.gradients->dBias) {
        dBias = context_[*op_.gradients->dBias].as<float>() + rowNumber(block, i) * keys_;
        std::fill_n(dBias, keys_, 0.F);
        dBias += row.firstKey;
      }
      softmaxGradient(op_, row, statistics()[rowNumber(block, i)], narrowToBand(buffer.data(), block, i, row),
                      narrowToBand(gradients.data(), block, i, row), slopes.data(), dBias);
    }
    const auto seen = [&](const Matrix& sums) { return sums.block(block.firstKey, block.keys, 0, sums.columns); };
    weigh(scores.transposed(), dOut, seen(dv), true, scratch);
    weigh(dScores.transposed(), byQuery(op_.q, op_.headSize, block), seen(dk), true, scratch, scale_);
    weigh(dScores, byKey(op_.k, op_.headSize, block), byQuery(op_.gradients->dq, op_.headSize, block), false, scratch,
          scale_);
  }

  const plan::Attention& op_;
  const CallContext& context_;
  int64_t batch_;
  int64_t queries_;
  int64_t keys_;
  int64_t heads_;
  float scale_;
  plan::Attention::Band band_;
  std::array<int64_t, 4> biasStrides_;
  Temporary<int32_t> shown_;
  Temporary<int64_t> queryDocuments_;
  Temporary<int64_t> keyDocuments_;
};

void attend(const plan::Call& call, const CallContext& context) {
  const auto attention = plan::Attention::of(call);
  AttentionRun run(attention, context);
  attention.gradients ? run.backward() : run.forward();
}

}  // namespace

namespace ops {
std::vector<Op> attention() { return {{"attention", attend}, {"attention_grad", attend}}; }
}  // namespace ops

}  // namespace plait::cpu
