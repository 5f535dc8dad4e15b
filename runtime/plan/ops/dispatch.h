// The way of tokens to their experts and back.
//
// `sort_by_expert` numbers the picks of the experts from `first` on, of which there is one for each offset: expert by
// expert, and for each in the order of the picks. `positions` gets those numbers, and -1 for any other pick and for
// those past `capacity`. `offsets` gets the end of each expert's.
//
// `dispatch` copies each token to the rows at its picks' positions, and leaves the other rows alone. `combine` gives
// each token the f32 sum of those rows, in the order of its picks. Both ignore positions outside the rows. Their
// `_weights` forms take each pick for a token of its own, with one feature.
#pragma once

#include "runtime/plan/schema.h"

namespace plait::plan {

/// The CUDA kernels count each expert's picks in shared memory.
inline constexpr int64_t kMaxExperts = 8192;

/// A `dispatch` or `combine` at one call's sizes: between [tokens, width] and [capacity, width].
struct Dispatch {
  int64_t tokens = 0;
  int64_t picks = 0;  ///< Of each token.
  int64_t width = 0;
  int64_t capacity = 0;
  int64_t pitch = 0;  ///< Of the rows.

  static bool isPerPick(const Call& call) { return call.op.ends_with("_weights"); }

  static Dispatch of(const Call& call, const ExtentValues& values) {
    const Operand &positions = call["positions"], &rows = call["rows"];
    const size_t tokenAxes = positions.shape.size() - (isPerPick(call) ? 0 : 1);
    return {.tokens = positions.elements(values, 0, tokenAxes),
            .picks = positions.elements(values, tokenAxes),
            .width = values[rows.shape[1]],
            .capacity = values[rows.shape[0]],
            .pitch = values[rows.view.strides[0]]};
  }

  static void check(const Call& call) {
    std::vector<Extent> shape = call["positions"].shape;
    const Extent width = call["rows"].shape[1];
    require(!shape.empty() && (!isPerPick(call) || width == Extent::One), "its rows do not fit its picks");
    if (!isPerPick(call)) shape.back() = width;
    require(call["tokens"].shape == shape, "its tokens do not fit its picks and rows");
  }

  static Cost cost(const SizedCall& call) {
    const SizedCall::Operand& rows = call["rows"];
    return {.bytes = costOfOperands(call).bytes - call.attribute("idle_rows") * rows.shape[1] * rows.width()};
  }
};

namespace ops {

inline std::vector<OpSchema> dispatch() {
  using enum TypeRule;
  constexpr auto kExtent = AttributeSchema::Kind::Extent;
  const auto move = [&](std::string_view name, TypeRule type) {
    const bool back = name.starts_with("combine");
    const OperandSchema tokens{"tokens", type}, rows{"rows", type, Layout::DenseRows, {"capacity", "width"}};
    return OpSchema{.name = name,
                    .category = "routing",
                    .label = back ? "combine" : "dispatch",
                    .inputs = {back ? rows : tokens, {"positions", I64}},
                    .results = {back ? tokens : rows},
                    .attributes = {{"idle_rows", kExtent}},
                    .check = Dispatch::check,
                    .cost = Dispatch::cost};
  };
  return {{.name = "sort_by_expert",
           .category = "routing",
           .label = "sort by expert",
           .inputs = {{"picks", I64}},
           .results = {{"positions", I64}, {"offsets", I64, Layout::Dense, {"experts"}}},
           .attributes = {{"capacity", kExtent}, {"first", kExtent}},
           .check =
               [](const Call& call) {
                 require(call["picks"].shape == call["positions"].shape, "it has not one position for each pick");
               },
           .checkSizes =
               [](const Call& call, const ExtentValues& values) {
                 require(values[call["offsets"].shape[0]] <= kMaxExperts, "it has too many experts");
                 require(values[call.attribute<Extent>("capacity")] >= 0, "its capacity is negative");
               },
           // It counts, sums the counts, and places.
           .seconds = [](const SizedCall& call,
                         const Machine& machine) { return 2 * secondsOfOneKernel(call, machine) + machine.launch(); }},
          move("dispatch", Narrow),
          move("combine", Narrow),
          move("dispatch_weights", F32),
          move("combine_weights", F32)};
}

}  // namespace ops
}  // namespace plait::plan
