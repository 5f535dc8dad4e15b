// The ops of mixtures of experts.
#include <cmath>
#include <numeric>

#include "tests/runtime/backend/backend_test.h"
#include "tests/runtime/backend/kernel_builder.h"

namespace plait::testing {
namespace {

using enum plan::DType;

plan::Operand plain(Rig& rig, const std::string& name, plan::DType dtype, const Shape& shape, const Fill& fill = {}) {
  const int64_t elements = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  return {name, {rig.buffer(name, dtype, elements, fill)}, rig.extents(shape, Form::Constant)};
}

plan::Operand strided(Rig& rig, const std::string& name, plan::DType dtype, const Shape& shape, Layout layout,
                      const Fill& fill = {}) {
  return {name, rig.view(name, dtype, shape, layout, Form::Constant, fill), rig.extents(shape, Form::Constant)};
}

struct Routing {
  int64_t tokens, k;
  int64_t lowest, highest;  ///< Of the picks.
  int64_t first, experts, capacity;
};

/// Sorts, and then moves rows both ways at the positions that this gives.
void addRouting(Rig& rig, const Routing& r, plan::DType dtype, int64_t width, Layout layout) {
  rig.begin("routing " + describe({r.tokens, r.k, r.first, r.experts, r.capacity, width}) + " " + describe(layout));
  const plan::Operand positions = plain(rig, "positions", I64, {r.tokens, r.k});
  rig.add(plan::makeCall("sort_by_expert",
                         {plain(rig, "picks", I64, {r.tokens, r.k}, integers(r.lowest, r.highest)), positions,
                          plain(rig, "offsets", I64, {r.experts})},
                         {{"capacity", rig.constant(r.capacity)}, {"first", rig.constant(r.first)}}));
  const auto moveBothWays = [&](const std::string& suffix, plan::DType type, const Shape& tokens, int64_t columns) {
    const plan::Operand rows = strided(rig, "rows", type, {r.capacity, columns}, layout);
    rig.add(plan::makeCall("dispatch" + suffix, {plain(rig, "tokens", type, tokens, uniform()), positions, rows}));
    rig.add(plan::makeCall("combine" + suffix, {rows, positions, plain(rig, "tokens", type, tokens)}));
  };
  moveBothWays("", dtype, {r.tokens, width}, width);
  moveBothWays("_weights", F32, {r.tokens, r.k}, 1);
}

TEST_P(BackendTest, SortDispatchAndCombine) {
  Rig rig;
  for (const Routing& r : std::vector<Routing>{{1, 1, 0, 0, 0, 1, 1},
                                               {150, 3, 0, 6, 0, 7, 450},
                                               {70, 10, -2, 90, 20, 40, 700},  // Other devices have some experts.
                                               {300, 1, 2, 2, 0, 4, 300},      // All tokens pick one expert.
                                               {20, 2, 0, 3, 0, 4, 25},        // Picks past the capacity get no row.
                                               {9, 2, 0, 3, 4, 0, 0},
                                               {0, 2, 0, 3, 0, 4, 0}}) {
    addRouting(rig, r, BF16, 16, Layout::Aligned);
    addRouting(rig, r, F32, 5, Layout::Padded);
  }
  addRouting(rig, {4300, 2, 0, 2, 0, 3, 8600}, F32, 0, Layout::Dense);  // More tiles than a warp has lanes.
  check(rig);
}

/// Idle rows are NaN.
void addGroupedMatmuls(Rig& rig, const std::vector<double>& ends, int64_t capacity, int64_t k, int64_t n,
                       plan::DType dtype, Layout layout) {
  const int64_t groups = std::ssize(ends);
  rig.begin("grouped " + describe({groups, capacity, k, n}) + " " + describe(dtype) + " " + describe(layout));
  const auto rows = [&](const char* name, int64_t width) {
    const plan::Operand operand = strided(rig, name, dtype, {capacity, width}, layout, uniform());
    const int64_t used = ends.empty() ? 0 : static_cast<int64_t>(ends.back());
    if (used == capacity || width == 0) return operand;
    plan::View idle = operand.view;
    idle.address.base += used * *rig.plan.extents.asConstant(idle.strides[0]) * byteWidth(dtype);
    KernelBuilder poison(rig, "idle rows", {{capacity - used, width}});
    poison.store(poison.real(NAN), idle);
    poison.add();
    return operand;
  };
  const plan::Operand a = rows("a", k), offsets = plain(rig, "offsets", I64, {groups}, cycle(ends));
  for (const int64_t transposed : {0, 1}) {
    const Shape matrices = transposed != 0 ? Shape{groups, n, k} : Shape{groups, k, n};
    rig.add(plan::makeCall("grouped_matmul",
                           {a, strided(rig, "b", dtype, matrices, layout, uniform()), offsets,
                            strided(rig, "c", dtype, {capacity, n}, layout)},
                           {{"transposed", transposed}}));
  }
  plan::Operand gradient = plain(rig, "c", F32, {groups, k, n});
  gradient.accumulate = plan::Accumulate::AfterFirstMicrobatch;
  rig.add(plan::makeCall("grouped_weight_grad", {a, rows("b", n), offsets, gradient}));
}

TEST_P(BackendTest, GroupedMatmuls) {
  Rig rig({groupOf(1, 1, {0})}, 2);
  for (const auto& [dtype, layout] : {std::pair{F32, Layout::Dense}, {BF16, Layout::Padded}, {BF16, Layout::Aligned}}) {
    addGroupedMatmuls(rig, {0, 3, 3, 140}, 150, 40, 10, dtype, layout);
    addGroupedMatmuls(rig, {2, 7}, 7, 1, 136, dtype, layout);
    addGroupedMatmuls(rig, {5}, 9, 131, 6, dtype, layout);
    addGroupedMatmuls(rig, {0, 0}, 0, 8, 8, dtype, layout);
    addGroupedMatmuls(rig, {1, 4}, 4, 0, 8, dtype, layout);
    addGroupedMatmuls(rig, {}, 0, 8, 8, dtype, layout);
  }
  check(rig);
}

/// Sizes at which a GPU's fastest kernels apply.
TEST_P(BackendTest, LargeGroupedMatmuls) {
  if (GetParam() != Target::Cuda) GTEST_SKIP() << "only a GPU has other kernels for these";
  Rig rig({groupOf(1, 1, {0})}, 2);
  rig.matmuls = MatmulKernels::Own;
  addGroupedMatmuls(rig, {130, 130, 131, 400, 477}, 640, 192, 320, BF16, Layout::Dense);
  addGroupedMatmuls(rig, {0, 3}, 9, 8, 24, BF16, Layout::Dense);
  check(rig);
}

TEST_P(BackendTest, KernelsStopAtTheirRowLimit) {
  Rig rig;
  for (const Shape& shape : std::vector<Shape>{{300, 24}, {40, 3, 7}, {5, 20000}}) {
    for (const int64_t rows : {int64_t{0}, shape[0] / 2 + 1, shape[0]}) {
      for (const bool reduces : {false, true}) {
        KernelBuilder k(rig, "up to row " + std::to_string(rows), {shape});
        const int32_t x = k.load(BF16, uniform());
        k.limitRows(rows);
        k.store(k(plan::Opcode::Exp, x));
        if (reduces) k.store(k(plan::Opcode::RowSum, x), KernelBuilder::Mode::Row);
        k.add();
      }
    }
  }
  check(rig);
}

}  // namespace
}  // namespace plait::testing
