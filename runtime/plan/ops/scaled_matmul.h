// FP8 matrices, whose elements count times a scale: their matmul, and the transpose that its gradients need.
//
// scaled_matmul: c[m, n] = a_scales[m] b_scales[n] Σ a[m, k] b[n, k] + bias[n]. Either both scales are vectors, and c
// is bf16 and not added to; or both are scalars, and there is no bias. Sums are f32. With `fast_accumulation` they may
// have only the 14 or so bits that the tensor cores keep.
//
// scaled_transpose: each of `result_scales` is the largest of `scales`, and at least the least normal f32. Then
// result[c, r] = input[r, c] scales[r] / that, rounded as a store does, and 0 past the input's rows.
//
// FP8 rows and the rows of c are multiples of `kFp8Multiple` long, and all but the bias start at multiples of 16 bytes.
#pragma once

#include "runtime/plan/ops/matmul.h"

namespace plait::plan {

constexpr int64_t kFp8Multiple = 16;

/// Whether a `scaled_matmul` has a scale for each row of `a` and `b`.
inline bool scalesRows(const Call& call) { return !call["a_scales"].shape.empty(); }

namespace ops {

inline void checkScaledMatmul(const Call& call) {
  const Operand& c = call["c"];
  const size_t rank = call["a_scales"].shape.size();
  require(rank <= 1 && call["b_scales"].shape.size() == rank, "its scales are not two scalars or two vectors");
  require(call["a"].dtype() != DType::F8E5M2 || call["b"].dtype() != DType::F8E5M2, "both matrices are f8e5m2");
  require(!scalesRows(call) || (c.dtype() == DType::BF16 && c.accumulate == Accumulate::Never),
          "it scales rows, and does not simply write bf16");
  const Operand* bias = call.find("bias");
  require(bias == nullptr || (scalesRows(call) && bias->dtype() == DType::BF16), "it has a bias that it cannot add");
}

inline void checkFp8Alignment(const Call& call, const ExtentValues& values) {
  for (const Operand& operand : call.operands) {
    require(operand.name == "bias" || values[operand.view.address.offset] * byteWidth(operand.dtype()) % 16 == 0,
            "an operand is not aligned");
    require((!isFloat8(operand.dtype()) && operand.name != "c") || values[operand.shape[1]] % kFp8Multiple == 0,
            "its rows are not multiples of 16 long");
  }
}

inline MatmulShape scaledMatmulShape(const SizedCall& call) {
  const SizedCall::Operand& c = call["c"];
  return {.m = c.shape[0],
          .n = c.shape[1],
          .k = call["a"].shape[1],
          .precision = Precision::BF16,
          .resultWidth = c.width() * (c.adds ? 2 : 1),
          .fp8 = true};
}

inline std::vector<OpSchema> scaledMatmul() {
  using enum TypeRule;
  const OpSchema matmul{
      .name = "scaled_matmul",
      .category = "matmul",
      .label = "FP8 matmul",
      .inputs = {{"a", Float8, Layout::Dense, {"m", "k"}},
                 {"a_scales", F32},
                 {"b", Float8, Layout::Dense, {"n", "k"}},
                 {"b_scales", F32},
                 {.name = "bias", .type = Float, .axes = {"n"}, .optional = true}},
      .results = {{"c", Float, Layout::Dense, {"m", "n"}}},
      .attributes = {{"fast_accumulation"}},
      .accumulates = true,
      .check = checkScaledMatmul,
      .checkSizes =
          [](const Call& call, const ExtentValues& values) {
            checkFp8Alignment(call, values);
            require(!scalesRows(call) || (call["a_scales"].elements(values) == values[call["a"].shape[0]] &&
                                          call["b_scales"].elements(values) == values[call["b"].shape[0]]),
                    "it has not one scale for each row");
          },
      .cost =
          [](const SizedCall& call) {
            const MatmulShape shape = scaledMatmulShape(call);
            return Cost{.flops = shape.flops(), .bytes = shape.bytes()};
          },
      .seconds = [](const SizedCall& call, const Machine& machine) { return machine.matmul(scaledMatmulShape(call)); }};
  const OpSchema transpose{
      .name = "scaled_transpose",
      .category = "kernel",
      .label = "FP8 transpose",
      .inputs = {{"input", Float8, Layout::Dense, {"rows", "columns"}}, {"scales", F32, Layout::Dense, {"rows"}}},
      .results = {{"result", Float8, Layout::Dense, {"columns", "padded rows"}}, {"result_scales", F32}},
      .check =
          [](const Call& call) { require(call["input"].dtype() == call["result"].dtype(), "it changes the dtype"); },
      .checkSizes =
          [](const Call& call, const ExtentValues& values) {
            checkFp8Alignment(call, values);
            require(values[call["result"].shape[1]] >= values[call["input"].shape[0]], "its result is too small");
          }};
  return {matmul, transpose};
}

}  // namespace ops
}  // namespace plait::plan
