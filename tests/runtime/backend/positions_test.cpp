// Gathers, scatters, convolutions and pooling.
#include <numeric>

#include "tests/runtime/backend/backend_test.h"

namespace plait::testing {
namespace {

using enum plan::DType;

plan::Operand denseOperand(Rig& rig, const std::string& name, plan::DType dtype, const Shape& shape, const Fill& fill) {
  const int64_t elements = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  return {name, {rig.buffer(name, dtype, elements, fill)}, rig.extents(shape, Form::Constant)};
}

TEST_P(BackendTest, GatherAndScatter) {
  Rig rig;
  // Outer, length, inner, picks, first. Some indices lie outside.
  for (const Shape& s : std::vector<Shape>{{1, 1, 1, 1, 0},
                                           {3, 7, 5, 9, 0},
                                           {2, 300, 1, 4, 20},
                                           {1, 3, 600, 5, 1},
                                           {0, 3, 2, 2, 0},
                                           {2, 0, 2, 3, 0},
                                           {2, 3, 0, 1, 0},
                                           {2, 3, 2, 0, 0}}) {
    for (const auto& [dtype, shared] : {std::pair{F32, false}, {F32, true}, {I64, false}}) {
      const Shape whole = {s[0], s[1], s[2]}, picks = {s[0], s[3], s[2]};
      const auto add = [&, dtype = dtype, shared = shared](const std::string& op, int64_t maximum) {
        rig.begin(op + (maximum != 0 ? " maximum " : " ") + describe(s) + (shared ? " shared" : ""));
        const bool gathers = op == "gather";
        std::vector<plan::Attribute> attributes = {{"dim", int64_t{1}}, {"first", rig.constant(s[4])}};
        if (!gathers) attributes.push_back({"maximum", maximum});
        rig.add(plan::makeCall(
            op,
            {denseOperand(rig, gathers ? "input" : "updates", dtype, gathers ? whole : picks, anyOf(dtype)),
             denseOperand(rig, "indices", I64, shared ? Shape{s[3]} : picks, integers(-1, s[1] + s[4] + 1)),
             denseOperand(rig, "result", dtype, gathers ? picks : whole, {})},
            attributes));
      };
      add("gather", 0);
      add("scatter", 0);
      add("scatter", 1);
    }
  }
  check(rig);
}

struct Convolution {
  Shape image;
  Shape weight;
  Shape features;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

void addConvolutions(Rig& rig, const Convolution& p, plan::DType dtype) {
  std::vector<plan::Attribute> window;
  for (size_t axis = 0; axis + 2 < p.image.size(); ++axis) {
    for (const auto& [name, value] :
         {std::pair{"stride.", p.stride}, {"padding.", p.padding}, {"dilation.", p.dilation}})
      window.push_back({name + std::to_string(axis), value});
  }
  rig.begin("convolution of " + describe(p.image) + " with " + describe(p.weight) + " " + describe(dtype));
  const plan::Operand image = denseOperand(rig, "image", dtype, p.image, uniform());
  const plan::Operand weight = denseOperand(rig, "weight", dtype, p.weight, uniform());
  const plan::Operand features = denseOperand(rig, "features", dtype, p.features, uniform());
  rig.add(plan::makeCall("convolution", {image, weight, denseOperand(rig, "features", dtype, p.features, {})}, window));
  rig.add(plan::makeCall("convolution_transpose", {features, weight, denseOperand(rig, "image", dtype, p.image, {})},
                         window));
  plan::Operand gradient = denseOperand(rig, "weight", F32, p.weight, {});
  gradient.accumulate = plan::Accumulate::AfterFirstMicrobatch;
  rig.add(plan::makeCall("convolution_weight_grad", {image, features, gradient}, window));
}

TEST_P(BackendTest, Convolutions) {
  Rig rig({groupOf(1, 1, {0})}, 2);
  for (const Convolution& p :
       std::vector<Convolution>{{{2, 9, 4}, {6, 4, 3}, {2, 5, 6}, 2, 1},
                                {{2, 7, 6, 3}, {4, 3, 3, 2}, {2, 7, 8, 4}, 1, 2, 2},
                                {{1, 6, 6, 8}, {8, 1, 3, 3}, {1, 3, 3, 8}, 2, 1},  // Depthwise
                                {{2, 5, 5, 4}, {6, 2, 2, 2}, {2, 4, 4, 6}},        // Two groups
                                {{1, 4, 3, 5, 2}, {3, 2, 2, 2, 2}, {1, 2, 1, 2, 3}, 2},
                                {{2, 40, 40, 2}, {2, 2, 1, 1}, {2, 40, 40, 2}},  // Several tiles and parts
                                // Many samples, whose sums a GPU must keep in f32 whichever kernel it takes.
                                {{24, 12, 12, 3}, {8, 3, 3, 3}, {24, 5, 5, 8}, 2},
                                {{24, 8, 8, 8}, {16, 8, 1, 1}, {24, 8, 8, 16}},
                                {{24, 8, 8, 8}, {8, 1, 3, 3}, {24, 6, 6, 8}},
                                // Large enough that a GPU times cuDNN's engines, and the packings of three channels.
                                {{4, 21, 22, 3}, {16, 3, 7, 7}, {4, 11, 11, 16}, 2, 3},
                                {{4, 8, 8, 16}, {16, 16, 3, 3}, {4, 8, 8, 16}, 1, 1},
                                {{1, 9, 2}, {2, 2, 2}, {1, 3, 2}},  // The image has places that no window meets
                                {{0, 4, 2}, {3, 2, 2}, {0, 3, 3}},
                                {{2, 4, 0}, {3, 0, 2}, {2, 3, 3}},
                                {{2, 4, 2}, {0, 2, 2}, {2, 3, 0}},
                                {{2, 4, 0}, {0, 2, 2}, {2, 3, 0}}}) {
    for (const plan::DType dtype : {F32, BF16}) addConvolutions(rig, p, dtype);
  }
  check(rig);
}

struct Pooling {
  Shape image;
  Shape values;
  int64_t dim = 1;
  int64_t axes = 1;
  int64_t kernel = 2;
  int64_t stride = 2;
  int64_t padding = 0;
  int64_t dilation = 1;
};

void addPooling(Rig& rig, const Pooling& p, plan::DType dtype, const Fill& fill) {
  std::vector<plan::Attribute> window = {{"dim", p.dim}};
  for (int64_t axis = 0; axis < p.axes; ++axis) {
    for (const auto& [name, value] :
         {std::pair{"kernel.", p.kernel}, {"stride.", p.stride}, {"padding.", p.padding}, {"dilation.", p.dilation}})
      window.push_back({name + std::to_string(axis), value});
  }
  rig.begin("max pooling of " + describe(p.image) + " to " + describe(p.values) + " " + describe(dtype));
  const plan::Operand indices = denseOperand(rig, "indices", I32, p.values, {});
  rig.add(plan::makeCall(
      "max_pool",
      {denseOperand(rig, "image", dtype, p.image, fill), denseOperand(rig, "values", dtype, p.values, {}), indices},
      window));
  rig.add(plan::makeCall("max_pool_grad",
                         {denseOperand(rig, "values", dtype, p.values, uniform()), indices,
                          denseOperand(rig, "image", dtype, p.image, {})},
                         window));
}

TEST_P(BackendTest, MaxPooling) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity(), kNan = std::numeric_limits<double>::quiet_NaN();
  const Fill awkward = cycle({1, 1, -kInfinity, -kInfinity, -kInfinity, kNan, 2, kNan, 0, 2, 2, kInfinity, -3});
  Rig rig;
  for (const Pooling& p :
       std::vector<Pooling>{{{3, 9, 10, 16}, {3, 5, 5, 16}, 1, 2, 3, 2, 1},  // Channels last
                            {{2, 3, 7, 8}, {2, 3, 4, 4}, 2, 2},              // The last windows overhang
                            {{2, 11, 3, 1}, {2, 9, 1, 1}, 1, 2, 3, 1, 1, 2},
                            {{1, 5, 4, 6, 3}, {1, 4, 3, 5, 3}, 1, 3, 2, 1},
                            {{14, 3}, {3, 3}, 0, 1, 2, 5},       // The image has places that no window meets
                            {{2, 1}, {2, 1}, 1, 1, 2, 1, 1, 2},  // A window meets nothing
                            {{0, 4, 3}, {0, 2, 3}},
                            {{2, 4, 0}, {2, 2, 0}}}) {
    for (const plan::DType dtype : {F32, BF16}) {
      for (const Fill& fill : {uniform(), awkward}) addPooling(rig, p, dtype, fill);
    }
  }
  check(rig);
}

}  // namespace
}  // namespace plait::testing
