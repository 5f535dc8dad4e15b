// Sorts picks by expert, and moves tokens to their rows and back.
#include "runtime/plan/ops/dispatch.h"

#include <algorithm>
#include <numeric>

#include "runtime/cpu/operations.h"
#include "support/rounding.h"

namespace plait::cpu {
namespace {

/// A counting sort.
void sortByExpert(const plan::Call& call, const CallContext& context) {
  const int64_t count = call["picks"].elements(context.frame.values());
  const int64_t experts = context[call["offsets"].shape[0]];
  const int64_t first = context[call.attribute<plan::Extent>("first")];
  const int64_t capacity = context[call.attribute<plan::Extent>("capacity")];
  const std::span picks(context[call["picks"]].as<const int64_t>(), count);
  const auto isOwn = [&](int64_t pick) { return pick >= first && pick < first + experts; };

  std::vector<int64_t> next(experts);
  for (const int64_t pick : picks)
    if (isOwn(pick)) ++next[pick - first];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
  for (auto* position = context[call["positions"]].as<int64_t>(); const int64_t pick : picks) {
    const int64_t row = isOwn(pick) ? next[pick - first]++ : -1;
    *position++ = row < capacity ? row : -1;
  }
  std::ranges::transform(next, context[call["offsets"]].as<int64_t>(),
                         [&](int64_t end) { return std::min(end, capacity); });
}

/// Calls `move(token, rows, scratch)` for each token, with the rows of its picks.
template <class Move>
void forEachToken(const plan::Call& call, const CallContext& context, const Move& move) {
  constexpr int64_t kTaskElements = 1 << 15;
  const auto sizes = plan::Dispatch::of(call, context.frame.values());
  if (sizes.width == 0) return;
  const auto* positions = context[call["positions"]].as<const int64_t>();
  const int64_t share = ceilDiv(kTaskElements, sizes.width * (sizes.picks + 1));
  const Matrix tokens{context[call["tokens"]], sizes.tokens, sizes.width, sizes.width};
  const Matrix routed{context[call["rows"]], sizes.capacity, sizes.width, sizes.pitch};
  context.worker.forEach(ceilDiv(sizes.tokens, share), kTaskElements, [&](int64_t task, Scratch& scratch) {
    std::vector<Matrix> rows;
    for (int64_t token = task * share; token < std::min(sizes.tokens, (task + 1) * share); ++token) {
      rows.clear();
      for (const int64_t row : std::span(positions + token * sizes.picks, sizes.picks))
        if (row >= 0 && row < sizes.capacity) rows.push_back(routed.block(row, 1, 0, sizes.width));
      move(tokens.block(token, 1, 0, sizes.width), rows, scratch);
    }
  });
}

void dispatchTokens(const plan::Call& call, const CallContext& context) {
  forEachToken(call, context, [](const Matrix& token, std::span<const Matrix> rows, Scratch& scratch) {
    Temporary<float> values(scratch, token.columns);
    load(token, values.data());
    for (const Matrix& row : rows) store(row, values.data(), false);
  });
}

void combineRows(const plan::Call& call, const CallContext& context) {
  forEachToken(call, context, [](const Matrix& token, std::span<const Matrix> rows, Scratch& scratch) {
    Temporary<float> sum(scratch, token.columns);
    Temporary<float> term(scratch, token.columns);
    std::fill_n(sum.data(), token.columns, 0.F);
    for (const Matrix& row : rows) {
      load(row, term.data());
      std::transform(sum.data(), sum.data() + token.columns, term.data(), sum.data(), std::plus());
    }
    store(token, sum.data(), false);
  });
}

}  // namespace

namespace ops {
std::vector<Op> dispatch() {
  return {{"sort_by_expert", sortByExpert},
          {"dispatch", dispatchTokens},
          {"dispatch_weights", dispatchTokens},
          {"combine", combineRows},
          {"combine_weights", combineRows}};
}
}  // namespace ops

}  // namespace plait::cpu
