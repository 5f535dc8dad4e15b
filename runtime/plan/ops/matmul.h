// c[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[n], and then with `relu` its positive part. Sums are f32.
//
// In each matrix the stride of one of the last two axes is `Extent::One`, and the other is at least the extent of that
// axis unless its own extent is below 2. A matmul that accumulates into bf16 may be rounded to bf16 before it is added,
// as cuBLAS does. runtime/plan/epilogue.h explains the other attributes.
#pragma once

#include <optional>

#include "runtime/plan/schema.h"

namespace plait::plan {

/// A call's operands and attributes as fields.
struct Matmul {
  Extent batch = Extent::One;
  Extent m = Extent::One;
  Extent n = Extent::One;
  Extent k = Extent::One;
  View a;
  View b;
  View c;
  std::optional<Address> bias;  ///< Only where `batch` is 1 and `c`'s rows are dense.
  bool relu = false;
  Accumulate accumulate = Accumulate::Never;  ///< Never with `bias` or `relu`.

  static Matmul of(const Call& call) {
    const Operand& a = call["a"];
    const Operand& c = call["c"];
    Matmul op{c.shape[0], c.shape[1], c.shape[2], a.shape[2], a.view, call["b"].view, c.view};
    if (const Operand* bias = call.find("bias")) op.bias = bias->view.address;
    op.relu = call.flag("relu");
    op.accumulate = c.accumulate;
    return op;
  }

  Call call() const {
    Call result{"matmul", {{"a", a, {batch, m, k}}, {"b", b, {batch, k, n}}}};
    if (bias) result.operands.push_back({"bias", {*bias}, {n}});
    result.operands.push_back({"c", c, {batch, m, n}, true, accumulate});
    if (relu) result.attributes.push_back({"relu", int64_t{1}});
    return result;
  }

  void check() const {
    for (const View* view : {&a, &b, &c}) {
      require(view->strides[1] == Extent::One || view->strides[2] == Extent::One, "a matrix has no dense axis");
    }
    require(accumulate == Accumulate::Never || (!bias && !relu), "it accumulates, and has a bias or an activation");
  }

  void checkSizes(const ExtentValues& values) const {
    const auto checkPitch = [&](const View& view, Extent rows, Extent columns) {
      const auto holds = [&](int dense, Extent denseCount, int other, Extent otherCount) {
        return view.strides[dense] == Extent::One &&
               (values[otherCount] < 2 || values[view.strides[other]] >= values[denseCount]);
      };
      require(holds(2, columns, 1, rows) || holds(1, rows, 2, columns), "the rows of a matrix overlap");
    };
    if (values[batch] == 0 || values[m] == 0 || values[n] == 0) return;
    checkPitch(c, m, n);
    require(!bias || (values[batch] == 1 && (values[n] == 1 || values[c.strides[2]] == 1)),
            "it has a bias that it cannot add");
    if (values[k] == 0) return;
    checkPitch(a, m, k);
    checkPitch(b, k, n);
  }
};

struct MatmulShape {
  double batch = 1;
  double m = 1;
  double n = 1;
  double k = 1;
  Precision precision = Precision::F32;
  double resultWidth = 4;  ///< Bytes moved for each element of the result; twice its size if it is added to.
  bool fp8 = false;        ///< The operands are FP8, and the `precision` is bf16.

  static MatmulShape of(const SizedCall& call) {
    const SizedCall::Operand& c = call["c"];
    return {
        c.shape[0], c.shape[1], c.shape[2], call["a"].shape[2], call.precisionOf("a"), c.width() * (c.adds ? 2 : 1)};
  }

  double flops() const { return 2 * batch * m * n * k; }
  double bytes() const { return batch * ((m + n) * k * (fp8 ? 1 : operandWidth(precision)) + m * n * resultWidth); }
};

namespace ops {

inline std::vector<OpSchema> matmul() {
  using enum TypeRule;
  return {
      {.name = "matmul",
       .category = "matmul",
       .label = "matmul",
       .inputs = {{"a", Narrow, Layout::Strided, {"batch", "m", "k"}},
                  {"b", Narrow, Layout::Strided, {"batch", "k", "n"}},
                  {.name = "bias", .type = Accumulator, .axes = {"n"}, .optional = true}},
       .results = {{"c", Accumulator, Layout::Strided, {"batch", "m", "n"}}},
       .attributes = {{"relu"}, {"epilogue"}, {"temporary"}, {"epilogue_kernel"}, {"addend"}},
       .accumulates = true,
       .check = [](const Call& call) { Matmul::of(call).check(); },
       .checkSizes = [](const Call& call, const ExtentValues& values) { Matmul::of(call).checkSizes(values); },
       .cost =
           [](const SizedCall& call) {
             const MatmulShape shape = MatmulShape::of(call);
             return Cost{.flops = shape.flops(), .bytes = shape.bytes()};
           },
       .seconds = [](const SizedCall& call, const Machine& machine) { return machine.matmul(MatmulShape::of(call)); }}};
}

}  // namespace ops
}  // namespace plait::plan
