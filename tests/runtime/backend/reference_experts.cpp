#include <cmath>

#include "tests/runtime/backend/reference.h"

namespace plait::testing {
namespace {

int64_t integerAt(const plan::Call& call, const char* operand, int64_t index, const ReferenceContext& context) {
  return context.memory.read(context[call[operand].view.address] + index).integer;
}

}  // namespace

void sortByExpert(const plan::Call& call, const ReferenceContext& context) {
  const int64_t count = call["picks"].elements(context.frame.values());
  const int64_t first = context[call.attribute<plan::Extent>("first")];
  const int64_t capacity = context[call.attribute<plan::Extent>("capacity")];
  std::vector<int64_t> positions(count, -1);
  for (int64_t expert = 0, row = 0; expert < context[call["offsets"].shape[0]]; ++expert) {
    for (int64_t pick = 0; pick < count && row < capacity; ++pick)
      if (integerAt(call, "picks", pick, context) == first + expert) positions[pick] = row++;
    context.memory.write(context[call["offsets"].view.address] + expert, {.integer = row});
  }
  for (int64_t pick = 0; pick < count; ++pick)
    context.memory.write(context[call["positions"].view.address] + pick, {.integer = positions[pick]});
}

void dispatchOrCombine(const plan::Call& call, const ReferenceContext& context) {
  const plan::Operand &tokens = call["tokens"], &rows = call["rows"];
  const int64_t width = context[rows.shape[1]];
  const int64_t picks = call.op.ends_with("_weights") ? 1 : context[call["positions"].shape.back()];
  for (int64_t element = 0; element < tokens.elements(context.frame.values()); ++element) {
    const Place own = context[tokens.view.address] + element;
    Sum sum;
    for (int64_t pick = 0; pick < picks; ++pick) {
      const int64_t row = integerAt(call, "positions", element / width * picks + pick, context);
      if (row < 0 || row >= context[rows.shape[0]]) continue;
      const Place routed = context.at(rows.view, {row, element % width});
      if (rows.writes) context.memory.write(routed, context.memory.read(own));
      sum.add(context.memory.read(routed));
    }
    if (tokens.writes) context.memory.write(own, sum.total(plan::ValueKind::Float));
  }
}

void groupedMatmul(const plan::Call& call, const ReferenceContext& context) {
  const plan::Operand &a = call["a"], &b = call["b"], &c = call["c"];
  const int64_t width = context[a.shape[1]], n = context[c.shape.back()];
  const auto product = [&](Place left, Place right) {
    const double exact = context.memory.read(left).real * context.memory.read(right).real;
    return Value{.real = exact, .error = 16 * kRounding * std::abs(exact)};
  };
  for (int64_t group = 0, first = 0; group < context[call["offsets"].shape[0]]; ++group) {
    const int64_t end = integerAt(call, "offsets", group, context);
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t row = first; call.op == "grouped_matmul" && row < end; ++row) {
        Sum sum;
        for (int64_t k = 0; k < width; ++k) {
          sum.add(product(context.at(a.view, {row, k}), call.flag("transposed") ? context.at(b.view, {group, j, k})
                                                                                : context.at(b.view, {group, k, j})));
        }
        context.memory.write(context.at(c.view, {row, j}), sum.total(plan::ValueKind::Float));
      }
      for (int64_t i = 0; call.op == "grouped_weight_grad" && i < width; ++i) {
        Sum sum;
        for (int64_t row = first; row < end; ++row)
          sum.add(product(context.at(a.view, {row, i}), context.at(b.view, {row, j})));
        const Place place = context[c.view.address] + ((group * width + i) * n + j);
        if (context.frame.adds(c.accumulate)) sum.add(context.memory.read(place));
        context.memory.write(place, sum.total(plan::ValueKind::Float));
      }
    }
    first = end;
  }
}

}  // namespace plait::testing
