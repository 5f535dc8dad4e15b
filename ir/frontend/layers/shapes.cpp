// Layers that rearrange elements.
#include <fmt/core.h>

#include <numeric>

#include "ir/frontend/json/limits.h"
#include "ir/frontend/layers/functions.h"
#include "ir/frontend/layers/registry.h"

namespace plait::layers {
namespace {

Extent exactQuotient(const Context& c, const Extent& a, const Extent& b) {
  const Extent quotient = floorDiv(a, b);
  c.require(quotient * b, a, fmt::format("{} must be a multiple of {}", a.str(), b.str()));
  return quotient;
}

/// A size that sees the call's actual batch axes and variable sizes.
Extent actualSize(const Context& c, const json::Field& field) {
  return readExtent(field, *c.layer.sizes, c.model,
                    [&](const Extent& a, const Extent& b) { return exactQuotient(c, a, b); });
}

Extent positiveSize(const Context& c, const json::Field& field) {
  const Extent size = actualSize(c, field);
  if (size.atBounds() < 1) field.expected("at least 1");
  c.require(max(size, 0), size, fmt::format("{} must not be negative", size.str()));
  return size;
}

Value expand(Context& c) {
  Shape shape;
  for (const json::Field& item : c.layer.spec.required("shape").list()) shape.push_back(positiveSize(c, item));
  c.checkLimits(shape);
  Shape own = shapeOf(c.operand());
  for (auto [size, wanted] : llvm::zip(llvm::reverse(own), llvm::reverse(shape)))
    if (size != 1) size = wanted;
  const Value x = own.size() <= shape.size() ? c.conform(c.operand(), own) : Value();
  if (!x) c.fail(fmt::format("shape {} does not broadcast to {}", shapeText(c.operand()), ir::formatShape(shape)), {0});
  return c.b.broadcast(x, shape);
}

Value arange(Context& c) { return c.b.index(positiveSize(c, c.layer.spec.required("size"))); }

Value sizeLayer(Context& c) { return c.b.integer(actualSize(c, c.layer.spec.required("size"))); }

Value reshape(Context& c) {
  const Value x = c.operand();
  Shape shape;
  std::optional<size_t> inferred;
  for (const json::Field& item : c.layer.spec.required("shape").list()) {
    shape.push_back(actualSize(c, item));
    if (shape.back() != -1) {
      if (shape.back().atBounds() < 1) item.expected("at least 1, or -1");
      continue;
    }
    if (inferred) item.fail("only one size may be -1");
    inferred = shape.size() - 1;
    shape.back() = 1;
  }
  c.checkLimits(shape);

  const Extent elements = typeOf(x).elements(), given = ir::product(shape);
  const int64_t found = elements.atBounds(), wanted = given.atBounds();
  if (inferred ? found % wanted != 0 : found != wanted) {
    if (inferred) shape[*inferred] = -1;
    c.fail(fmt::format("{} has {} elements, which do not fill {}", shapeText(x), found, ir::formatShape(shape)), {0});
  }
  if (inferred) {
    const std::optional<Extent> exact = elements.exactDiv(given);
    shape[*inferred] = exact ? *exact : exactQuotient(c, elements, given);
  } else {
    c.require(elements, given,
              fmt::format("{} must have as many elements as {}", shapeText(x), ir::formatShape(shape)));
  }
  return c.b.reshape(x, shape);
}

Value transpose(Context& c) {
  std::vector<int32_t> order(shapeOf(c.operand()).size());
  std::iota(order.begin(), order.end(), 0);
  const int32_t first = c.axis("dim0", order.size()), second = c.axis("dim1", order.size());
  std::swap(order[first], order[second]);
  return c.b.transpose(c.operand(), order);
}

Value unsqueeze(Context& c) {
  Shape shape = shapeOf(c.operand()).vec();
  shape.insert(shape.begin() + c.axis("dim", shape.size() + 1), 1);
  c.checkLimits(shape);
  return c.b.reshape(c.operand(), shape);
}

/// A slice's start or end as Python takes it: a negative one counts from the end, and either stops at the axis's ends.
Extent slicePosition(int64_t given, const Extent& size) {
  const int64_t position = std::clamp(given, -frontend::kMaxModelElements, frontend::kMaxModelElements);
  return position < 0 ? max(size + position, 0) : min(size, position);
}

/// A slice whose length may follow a call's sizes, such as the rows of a table for a sequence's positions.
Value sliceOfLength(Context& c, int32_t axis, const json::Field& field) {
  if (c.find("end") || c.find("step")) field.fail("it cannot go with 'end' or 'step'");
  const Value x = c.operand();
  const Extent size = shapeOf(x)[axis];
  const Extent start = slicePosition(c.integer("start", 0), size);
  const Extent length =
      readExtent(field, *c.layer.sizes, c.model, [&](const Extent& a, const Extent& b) { return floorDiv(a, b); });
  const int64_t room = (size - start).atBounds();
  if (length.atBounds() < 1 || length.atBounds() > room) field.expected(fmt::format("1 to {}", room));
  const Extent count = max(min(length, size - start), 0);
  c.require(count, length, fmt::format("{} must be from 0 to {}", length.str(), (size - start).str()));
  return c.b.slice(x, axis, start, length);
}

Value slice(Context& c) {
  const Value x = c.operand();
  const int32_t axis = c.axis("dim", shapeOf(x).size(), /*lastByDefault=*/true);
  if (const auto length = c.find("length")) return sliceOfLength(c, axis, *length);
  const Extent size = shapeOf(x)[axis];
  const int64_t first = c.integer("start", 0), last = c.integer("end", size.upperBound());
  const Extent start = slicePosition(first, size), count = max(slicePosition(last, size) - start, 0);
  if (count.atBounds() == 0) {
    c.fail(fmt::format("{} to {} on axis {} of {} is empty", first, last, axis, shapeText(x)), {0});
  }
  const int64_t step = c.count("step", 1);
  if (step == 1) return c.b.slice(x, axis, start, count);
  const Extent taken = floorDiv(count + step - 1, step);
  if (size.asConstant() && size == taken * step) {
    // One of each run of `step` elements, as in `x[..., 1::2]`, needs no gather.
    Shape runs = shapeOf(x), result = shapeOf(x);
    runs[axis] = result[axis] = taken;
    runs.insert(runs.begin() + axis + 1, step);
    if (runs.size() <= frontend::kMaxModelRank)
      return c.b.reshape(c.b.slice(c.b.reshape(x, runs), axis + 1, start, 1), result);
  }
  const Value picks = c.b.index(taken), offsets = c.b.mul(picks, c.b.integer(step));
  return gathered(c.b, x, axis, c.b.add(offsets, c.b.integer(start)));
}

Value select(Context& c) {
  const Value x = c.operand();
  Shape shape = shapeOf(x).vec();
  const int32_t axis = c.axis("dim", shape.size());
  const Extent size = shape[axis];
  const int64_t index = c.integer("index"), bound = size.atBounds();
  if (index < -bound || index >= bound) {
    c.fail(
        fmt::format("'index' is {}, expected {} to {} on axis {} of {}", index, -bound, bound - 1, axis, shapeText(x)),
        {0});
  }
  const int64_t least = index < 0 ? -index : index + 1;
  c.require(min(size, least), least, fmt::format("{} must be at least {}", size.str(), least));
  shape.erase(shape.begin() + axis);
  return c.b.reshape(c.b.slice(x, axis, index < 0 ? size + index : Extent(index), 1), shape);
}

Value concat(Context& c) {
  Shape shape = shapeOf(c.operand()).vec();
  const int32_t axis = c.axis("dim", shape.size(), /*lastByDefault=*/true);
  bool anyFloat = false;
  for (size_t i = 0; i < c.operandCount(); ++i) anyFloat |= typeOf(c.operand(i)).isFloat();
  std::vector<Value> pieces;
  Extent length = 0;
  for (size_t i = 0; i < c.operandCount(); ++i) {
    const Value x = c.operand(i);
    if (shapeOf(x).size() == shape.size()) shape[axis] = shapeOf(x)[axis];
    const Value piece = c.conform(x, shape);
    if (!piece) {
      c.fail(fmt::format("shapes {} and {} may differ on axis {} only", shapeText(c.operand()), shapeText(x), axis),
             {0, i});
    }
    pieces.push_back(anyFloat ? c.asFloat(piece) : piece);
    length = length + shape[axis];
  }
  shape[axis] = length;
  c.checkLimits(shape);
  return c.b.concat(pieces, axis);
}

}  // namespace

Family shapeLayers() {
  return {
      {{"reshape", 1, 1, {"shape"}}, reshape},
      {{"transpose", 1, 1, {"dim0", "dim1"}}, transpose},
      {{"unsqueeze", 1, 1, {"dim"}}, unsqueeze},
      {{"slice", 1, 1, {"dim", "start", "end", "length", "step"}}, slice},
      {{"expand", 1, 1, {"shape"}}, expand},
      {{"arange", 0, 0, {"size"}}, arange},
      {{"size", 0, 0, {"size"}}, sizeLayer},
      {{"select", 1, 1, {"dim", "index"}}, select},
      {{"concat", 1, frontend::kMaxOperands, {"dim"}}, concat},
  };
}

}  // namespace plait::layers
