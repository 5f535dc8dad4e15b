// Cuts each group's matmul into tiles of its result, one task each.
#include "runtime/plan/ops/grouped_matmul.h"

#include <algorithm>

#include "runtime/cpu/operations.h"

namespace plait::cpu {
namespace {

/// BLAS packs both operands for each tile, which costs little only where tiles are large.
constexpr int64_t kGroupedTileSide = 512;

/// c = a b.
struct Product {
  Matrix a, b, c;
};

/// The product of the group that has `count` rows from `first` on.
Product productOf(const plan::GroupedMatmul& op, const CallContext& context, int64_t group, int64_t first,
                  int64_t count) {
  const int64_t m = context[op.m], n = context[op.n], k = context[op.k];
  const auto rowsOf = [&](const plan::View& view, int64_t width) {
    const int64_t pitch = context[view.strides[0]];
    return Matrix{context[view.address] + first * pitch, count, width, pitch};
  };
  if (op.grouped == plan::GroupedMatmul::Grouped::Rows)
    return {rowsOf(op.a, k), context.matrix(op.b, group, k, n), rowsOf(op.c, n)};
  return {rowsOf(op.a, m).transposed(), rowsOf(op.b, n), {context[op.c.address] + group * m * n, m, n, n}};
}

void multiplyGroups(const plan::Call& call, const CallContext& context) {
  const auto op = plan::GroupedMatmul::of(call);
  const auto* offsets = context[op.offsets].as<const int64_t>();
  const int64_t capacity = context[call["a"].shape[0]];
  std::vector<Product> tiles;
  int64_t cost = 0;
  for (int64_t group = 0, first = 0; group < context[op.groups]; ++group) {
    const int64_t end = std::clamp(offsets[group], first, capacity);
    const auto [a, b, c] = productOf(op, context, group, first, end - first);
    first = end;
    for (int64_t row = 0; row < c.rows; row += kGroupedTileSide) {
      for (int64_t column = 0; column < c.columns; column += kGroupedTileSide) {
        const int64_t rows = std::min(kGroupedTileSide, c.rows - row);
        const int64_t columns = std::min(kGroupedTileSide, c.columns - column);
        tiles.push_back({a.block(row, rows, 0, a.columns), b.block(0, b.rows, column, columns),
                         c.block(row, rows, column, columns)});
        cost = std::max(cost, rows * columns * (1 + a.columns / 32));
      }
    }
  }
  context.worker.forEach(std::ssize(tiles), cost, [&](int64_t index, Scratch& scratch) {
    context.blas.multiply(tiles[index].a, tiles[index].b, tiles[index].c, context.frame.adds(op.accumulate), scratch);
  });
}

}  // namespace

namespace ops {
std::vector<Op> groupedMatmul() {
  return {{"grouped_matmul", multiplyGroups}, {"grouped_weight_grad", multiplyGroups}};
}
}  // namespace ops

}  // namespace plait::cpu
