// FP8: its loads and stores, its transpose and its matmul.
#include <cmath>
#include <limits>

#include "support/rounding.h"
#include "tests/runtime/backend/backend_test.h"
#include "tests/runtime/backend/kernel_builder.h"

namespace plait::testing {
namespace {

using enum plan::DType;
using plan::Accumulate;
using Mode = plan::Store::Mode;

plan::Operand dense(Rig& rig, const char* name, plan::DType dtype, const Shape& shape, Fill fill = {}) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return {name, {rig.buffer(name, dtype, count, std::move(fill))}, rig.extents(shape, Form::VariableRows)};
}

Fill powersOfTwo(int lowest, int highest) {
  return [=](int64_t, std::mt19937_64& random) {
    return Value{std::ldexp(1.0, std::uniform_int_distribution(lowest, highest)(random))};
  };
}

TEST_P(BackendTest, Fp8RoundsToNearestEvenAndSaturates) {
  // Each number of both formats, each tie between two, and the floats next to those.
  std::vector<double> values = {0, 1e-30, 1e30, INFINITY, -INFINITY, NAN};
  for (int exponent = -24; exponent <= 13; ++exponent) {
    for (int digits = 16; digits < 32; ++digits) {
      const float x = std::ldexp(static_cast<float>(digits), exponent);
      values.insert(values.end(), {x, -x, std::nextafter(x, 0.F), std::nextafter(x, INFINITY)});
    }
  }
  Rig rig;
  for (const plan::DType dtype : {F8E4M3, F8E5M2}) {
    KernelBuilder k(rig, "conversions of " + describe(dtype), {{std::ssize(values)}});
    k.store(k.load(F32, cycle(values)), Mode::Element, dtype);
    k.store(k.load(dtype, cycle(values)));
    k.add();
  }
  check(rig);
}

TEST_P(BackendTest, Fp8BesideRowMaxima) {
  Rig rig;
  for (const auto& [shape, layout] : {std::pair{Shape{33, 64}, Layout::Dense},
                                      {{5, 131}, Layout::Padded},
                                      {{9, 2050}, Layout::Aligned},
                                      {{2, 20003}, Layout::Aligned},
                                      {{37, 45}, Layout::Transposed}}) {
    KernelBuilder k(rig, "rows " + describe(shape), {shape}, Form::VariableRows, layout);
    const int32_t x = k.load(BF16, uniform(-9, 9));
    const int32_t largest = k(plan::Opcode::RowMax, x);
    k.store(largest, Mode::Row);
    k.store(k(plan::Opcode::Min, x, largest), Mode::Element, F8E4M3);
    k.store(k.load(F8E4M3, uniform(-400, 400)), Mode::Element, F8E5M2);
    k.add();
  }
  check(rig);
}

TEST_P(BackendTest, Fp8Transposes) {
  Rig rig;
  for (const plan::DType dtype : {F8E4M3, F8E5M2}) {
    for (const Shape& s : std::vector<Shape>{{16, 16}, {1, 32}, {259, 272}, {1797, 16}, {0, 16}, {5, 0}}) {
      rig.begin("transpose " + describe(s) + " " + describe(dtype));
      // Scales so far apart that some rows underflow in part, and some wholly.
      rig.add(plan::makeCall(
          "scaled_transpose",
          {dense(rig, "input", dtype, s, uniform(-448, 448)), dense(rig, "scales", F32, {s[0]}, powersOfTwo(-40, -10)),
           dense(rig, "result", dtype, {s[1], roundUp(s[0], 16)}),
           dense(rig, "result_scales", F32, dtype == F8E4M3 ? Shape{s[1]} : Shape{})}));
    }
  }
  check(rig);
}

TEST_P(BackendTest, Fp8TransposeKeepsAScaleThatIsNan) {
  Rig rig;
  rig.add(plan::makeCall(
      "scaled_transpose",
      {dense(rig, "input", F8E5M2, {16, 16}, uniform()), dense(rig, "scales", F32, {16}, cycle({1, 2, 4, NAN, 8})),
       dense(rig, "result", F8E5M2, {16, 16}), dense(rig, "result_scales", F32, {})}));
  check(rig);
}

struct Fp8Matmul {
  Shape shape;  ///< m, n and k.
  plan::DType a = F8E4M3;
  plan::DType b = F8E4M3;
  bool scalesRows = true;
  bool bias = false;
  plan::DType result = BF16;
  Accumulate accumulate = Accumulate::Never;
};

/// Of small integers, whose sums are exact even with fast accumulation.
void add(Rig& rig, const Fp8Matmul& p) {
  rig.begin("FP8 matmul " + describe(p.shape) + " " + describe(p.a) + " " + describe(p.b) + " to " +
            describe(p.result) + (p.scalesRows ? " by rows" : "") + (p.bias ? " bias" : ""));
  const auto [m, n, k] = std::tuple(p.shape[0], p.shape[1], p.shape[2]);
  std::vector<plan::Operand> operands{
      dense(rig, "a", p.a, {m, k}, integers(-2, 2)),
      dense(rig, "a_scales", F32, p.scalesRows ? Shape{m} : Shape{}, powersOfTwo(-9, 2)),
      dense(rig, "b", p.b, {n, k}, integers(-2, 2)),
      dense(rig, "b_scales", F32, p.scalesRows ? Shape{n} : Shape{}, powersOfTwo(-9, 2))};
  if (p.bias) operands.push_back(dense(rig, "bias", BF16, {n}, uniform()));
  operands.push_back(dense(rig, "c", p.result, {m, n}));
  operands.back().accumulate = p.accumulate;
  rig.add(plan::makeCall("scaled_matmul", operands, {{"fast_accumulation", int64_t{p.a == p.b}}}));
}

TEST_P(BackendTest, MatmulInFp8) {
  Rig rig({groupOf(1, 1, {0})}, 2);
  for (const Shape& shape : std::vector<Shape>{
           {128, 128, 128}, {1, 16, 16}, {37, 48, 400}, {515, 16, 32}, {0, 16, 16}, {3, 0, 16}, {5, 16, 0}}) {
    add(rig, {.shape = shape});
    add(rig, {.shape = shape, .bias = true});
    add(rig, {.shape = shape, .a = F8E5M2});
    add(rig, {.shape = shape, .a = F8E5M2, .scalesRows = false});
    add(rig, {shape, F8E5M2, F8E4M3, false, false, F32, Accumulate::AfterFirstMicrobatch});
    add(rig, {shape, F8E4M3, F8E5M2, false, false, F32});
  }
  check(rig);
}

}  // namespace
}  // namespace plait::testing
