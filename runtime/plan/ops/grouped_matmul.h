// Matmuls over groups of consecutive rows. Group g has the rows from offsets[g - 1], or 0, up to offsets[g], with no
// padding between groups. The offsets are i64 on the device, and rise to at most the number of rows. The rows after the
// last group are idle: they may hold anything, NaN too, and are not written. Sums are f32.
//
//   grouped_matmul       c[rows, n] = a[rows, k] b[group, k, n]
//   grouped_weight_grad  c[group, m, n] = a[rows, m]ᵀ b[rows, n], which is zeros for a group without rows
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/plan/ops/matmul.h"

namespace plait::plan {

/// A call's operands and attributes as fields.
struct GroupedMatmul {
  /// What the offsets cut into groups.
  enum class Grouped : uint8_t {
    Rows,  ///< `m` is the capacity of rows. `a` is [m, k], `b` is [groups, k, n] and `c` is [m, n], all of one dtype.
    Sum,   ///< `k` is the capacity of rows. `a` is [k, m], `b` is [k, n], and `c` is a dense f32 [groups, m, n].
  };
  Grouped grouped = Grouped::Rows;
  Extent groups = Extent::One;
  Extent m = Extent::One;
  Extent n = Extent::One;
  Extent k = Extent::One;
  View a;  ///< Its last stride is `Extent::One`.
  View b;  ///< Likewise, but with grouped rows that may be the stride of k instead.
  View c;  ///< Likewise with grouped rows; else it has no strides.
  Address offsets;
  Accumulate accumulate = Accumulate::Never;  ///< Only with a grouped sum.

  static GroupedMatmul of(const Call& call) {
    const Operand &a = call["a"], &c = call["c"], &offsets = call["offsets"];
    GroupedMatmul op{.groups = offsets.shape[0],
                     .n = c.shape.back(),
                     .a = a.view,
                     .b = call["b"].view,
                     .c = c.view,
                     .offsets = offsets.view.address,
                     .accumulate = c.accumulate};
    op.grouped = call.op == "grouped_matmul" ? Grouped::Rows : Grouped::Sum;
    op.m = a.shape[op.grouped == Grouped::Rows ? 0 : 1];
    op.k = a.shape[op.grouped == Grouped::Rows ? 1 : 0];
    if (call.flag("transposed")) std::swap(op.b.strides[1], op.b.strides[2]);
    return op;
  }

  /// The batch of equal matmuls that an even routing gives.
  static MatmulShape evenShape(const SizedCall& call) {
    const SizedCall::Operand &a = call["a"], &c = call["c"];
    const double groups = call["offsets"].shape[0];
    const double each = (a.shape[0] - call.attribute("idle_rows")) / std::max(groups, 1.0);
    MatmulShape shape{groups, each, c.shape.back(), a.shape[1], call.precisionOf("a"), c.width() * (c.adds ? 2 : 1)};
    if (call.op != "grouped_matmul") std::swap(shape.m, shape.k);
    return shape;
  }
};

namespace ops {

inline std::vector<OpSchema> groupedMatmul() {
  using enum TypeRule;
  using enum Layout;
  const OperandSchema offsets{"offsets", I64, Dense, {"groups"}};
  const AttributeSchema idleRows{"idle_rows", AttributeSchema::Kind::Extent};
  const auto cost = [](const SizedCall& call) {
    const MatmulShape shape = GroupedMatmul::evenShape(call);
    // The rows are whole, though a group's share of them is not.
    return Cost{.flops = std::round(shape.flops()), .bytes = shape.bytes()};
  };
  const auto seconds = [](const SizedCall& call, const Machine& machine) {
    return machine.matmul(GroupedMatmul::evenShape(call));
  };
  return {{.name = "grouped_matmul",
           .category = "matmul",
           .label = "grouped matmul",
           .inputs = {{"a", Narrow, DenseRows, {"rows", "k"}},
                      {"b", Narrow, DenseRows, {"groups", "b's rows", "b's columns"}},
                      offsets},
           .results = {{"c", Narrow, DenseRows, {"rows", "n"}}},
           // With `transposed`, the operand `b` is [groups, n, k].
           .attributes = {{"transposed"}, idleRows, {"epilogue"}, {"temporary"}, {"epilogue_kernel"}},
           .checkSizes =
               [](const Call& call, const ExtentValues& values) {
                 const std::vector<Extent>& b = call["b"].shape;
                 const size_t read = call.flag("transposed") ? 2 : 1;
                 require(
                     values[b[read]] == values[call["a"].shape[1]] && values[b[3 - read]] == values[call["c"].shape[1]],
                     "its matrices do not fit its rows");
               },
           .cost = cost,
           .seconds = seconds},
          {.name = "grouped_weight_grad",
           .category = "matmul",
           .label = "grouped matmul",
           .inputs = {{"a", Narrow, DenseRows, {"rows", "m"}}, {"b", Narrow, DenseRows, {"rows", "n"}}, offsets},
           .results = {{"c", F32, Dense, {"groups", "m", "n"}}},
           .attributes = {idleRows},
           .accumulates = true,
           .cost = cost,
           .seconds = seconds}};
}

}  // namespace ops
}  // namespace plait::plan
