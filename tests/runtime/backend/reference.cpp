#include "tests/runtime/backend/reference.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/plan/ops/attention.h"
#include "runtime/plan/ops/matmul.h"
#include "runtime/plan/ops/max_pool.h"

namespace plait::testing {
namespace {

using plan::DType;

void compute(const plan::Matmul& op, const ReferenceContext& context) {
  int64_t depth = context[op.k];
  // TF32 keeps ten bits of each operand's fraction.
  bool tf32 = context.plan.precision == plan::Precision::TF32 && op.a.address.dtype == DType::F32;
  double relative = (16 + std::sqrt(depth)) * kRounding + (tf32 ? 0x1p-9 : 0);
  auto line = [&](Place start, plan::Extent stride) {
    std::vector<Value> values(depth);
    for (int64_t k = 0; k < depth; ++k) values[k] = context.memory.read(start + k * context[stride]);
    return values;
  };
  for (int64_t batch = 0; batch < context[op.batch]; ++batch) {
    std::vector<std::vector<Value>> columns(context[op.n]);
    for (int64_t n = 0; n < context[op.n]; ++n) columns[n] = line(context.at(op.b, {batch, 0, n}), op.b.strides[1]);
    for (int64_t m = 0; m < context[op.m]; ++m) {
      std::vector<Value> row = line(context.at(op.a, {batch, m, 0}), op.a.strides[2]);
      for (int64_t n = 0; n < context[op.n]; ++n) {
        Value sum = op.bias ? context.memory.read(context[*op.bias] + n) : Value{};
        sum.error += relative * std::abs(sum.real);
        for (int64_t k = 0; k < depth; ++k) {
          const Value& a = row[k];
          const Value& b = columns[n][k];
          sum.real += a.real * b.real;
          sum.error += relative * std::abs(a.real * b.real) + a.error * std::abs(b.real) + b.error * std::abs(a.real);
        }
        if (op.relu && sum.real < 0) sum.real = 0;
        if (context.frame.adds(op.accumulate) && op.c.address.dtype == DType::BF16) {
          sum.error += 0x1p-8 * (std::abs(sum.real) + sum.error);  // `Matmul` allows this rounding.
        }
        context.memory.write(context.at(op.c, {batch, m, n}), sum, context.frame.adds(op.accumulate));
      }
    }
  }
}

/// One key-value head of one sample. An error is a fraction of the magnitudes of the terms that make up a value.
class AttentionHead {
 public:
  AttentionHead(const plan::Attention& op, const ReferenceContext& context, int64_t batch, int64_t kvHead)
      : op_(op), context_(context), batch_(batch), kvHead_(kvHead) {
    // Fused bf16 kernels round the probabilities and their gradients.
    relative_ = op.q.address.dtype == DType::BF16                 ? 0x1p-7
                : context.plan.precision == plan::Precision::TF32 ? 0x1p-8
                                                                  : 1e-5;
    for (int64_t key = 0; key < context[op.keys]; ++key) {
      keys_.push_back(read(op.k, key, kvHead, op.headSize));
      values_.push_back(read(op.v, key, kvHead, op.valueSize));
    }
    dKeys_ = std::vector<Row>(keys_.size(), Row(op.headSize));
    dValues_ = std::vector<Row>(keys_.size(), Row(op.valueSize));
  }

  void run() {
    for (int64_t head = 0; head < context_[op_.heads]; ++head) {
      if ((context_[op_.firstHead] + head) / op_.headsPerKv != kvHead_) continue;
      for (int64_t query = 0; query < context_[op_.queries]; ++query) attend(head, query);
    }
    for (int64_t key = 0; op_.gradients && key < std::ssize(keys_); ++key) {
      write(op_.gradients->dk, key, kvHead_, dKeys_[key]);
      write(op_.gradients->dv, key, kvHead_, dValues_[key]);
    }
  }

 private:
  using Row = std::vector<Value>;

  /// A key that a query sees.
  struct Pair {
    int64_t key;
    double probability;
    double slope;  ///< Of the score, against the product of query and key.
    double kept;   ///< What dropout multiplies the probability by.
  };

  Row read(const plan::View& view, int64_t position, int64_t head, int64_t size) const {
    Row row(size);
    for (int64_t d = 0; d < size; ++d)
      row[d] = context_.memory.read(context_.at(view, {batch_, position, head * size + d}));
    return row;
  }

  void write(const plan::View& view, int64_t position, int64_t head, const Row& row) const {
    for (int64_t d = 0; d < std::ssize(row); ++d)
      context_.memory.write(context_.at(view, {batch_, position, head * std::ssize(row) + d}), row[d]);
  }

  static double dot(const Row& a, const Row& b, bool magnitudes = false) {
    double sum = 0;
    for (size_t d = 0; d < a.size(); ++d) sum += magnitudes ? std::abs(a[d].real * b[d].real) : a[d].real * b[d].real;
    return sum;
  }

  void addScaled(Row& sum, double factor, double magnitude, const Row& row) const {
    for (size_t d = 0; d < sum.size(); ++d) {
      sum[d].real += factor * row[d].real;
      sum[d].error += relative_ * magnitude * std::abs(row[d].real);
    }
  }

  bool sees(int64_t query, int64_t key) const {
    const auto at = [&](const plan::View& view, int64_t position) {
      return context_.memory.read(context_.at(view, {batch_, position}));
    };
    const int64_t position = context_[op_.firstQuery] + query;
    if ((op_.causal && key > position) || (op_.window > 0 && std::abs(position - key) >= op_.window)) return false;
    if (op_.mask && at(*op_.mask, key).real == 0 && at(*op_.mask, key).integer == 0) return false;
    return !op_.documents || at(op_.documents->ofQueries, query).integer == at(op_.documents->ofKeys, key).integer;
  }

  double biasAt(std::vector<int64_t> position) const {
    if (!op_.bias) return 0;
    for (size_t axis = 0; axis < position.size(); ++axis) position[axis] %= context_[op_.bias->shape[axis]];
    return context_.memory.read(context_.at(op_.bias->view, position)).real;
  }

  std::vector<Pair> pairsOf(const Row& q, int64_t head, int64_t query, int64_t rowNumber) const {
    std::vector<Pair> pairs;
    double largest = -HUGE_VAL;
    for (int64_t key = 0; key < std::ssize(keys_); ++key) {
      if (!sees(query, key)) continue;
      double score = op_.scale * dot(q, keys_[key]);
      const double slope = op_.softCap == 0 ? 1 : std::pow(std::cosh(score / op_.softCap), -2);
      if (op_.softCap != 0) score = op_.softCap * std::tanh(score / op_.softCap);
      score += biasAt({batch_, head, query, key});
      if (score == -HUGE_VAL) continue;
      const int64_t seed = op_.seeds ? context_.memory.read(context_[*op_.seeds] + rowNumber).integer : 0;
      const bool dropped = plan::dropoutBits(seed, key) * 0x1p-32 < op_.dropout;
      pairs.push_back({key, score, slope * op_.scale, dropped ? 0 : 1 / (1 - op_.dropout)});
      largest = std::max(largest, score);
    }
    double total = 0;
    for (Pair& pair : pairs) total += pair.probability = std::exp(pair.probability - largest);
    for (Pair& pair : pairs) pair.probability /= total;
    return pairs;
  }

  void attend(int64_t head, int64_t query) {
    const int64_t rowNumber = (batch_ * context_[op_.heads] + head) * context_[op_.queries] + query;
    Row q = read(op_.q, query, head, op_.headSize);
    const std::vector<Pair> pairs = pairsOf(q, head, query, rowNumber);
    Row out(op_.valueSize);
    for (auto [key, p, slope, kept] : pairs) addScaled(out, p * kept, p * kept, values_[key]);
    if (!op_.gradients) {
      write(op_.out, query, head, out);
      return context_.memory.write(context_[op_.statistics] + rowNumber, {.error = kUnknown});
    }
    Row dOut = read(op_.gradients->dOut, query, head, op_.valueSize);
    Row dq(op_.headSize);
    Row dBias(keys_.size());
    double mean = dot(dOut, out);
    double meanMagnitude = dot(dOut, out, true);
    for (auto [key, p, slope, kept] : pairs) {
      double dp = kept * dot(dOut, values_[key]);
      double magnitude = p * (std::abs(dp) + meanMagnitude);
      dBias[key] = {.real = p * (dp - mean), .error = relative_ * magnitude};
      addScaled(dValues_[key], p * kept, p * kept, dOut);
      addScaled(dKeys_[key], slope * dBias[key].real, std::abs(op_.scale) * magnitude, q);
      addScaled(dq, slope * dBias[key].real, std::abs(op_.scale) * magnitude, keys_[key]);
    }
    write(op_.gradients->dq, query, head, dq);
    for (int64_t key = 0; op_.gradients->dBias && key < std::ssize(keys_); ++key)
      context_.memory.write(context_[*op_.gradients->dBias] + (rowNumber * std::ssize(keys_) + key), dBias[key]);
  }

  const plan::Attention& op_;
  const ReferenceContext& context_;
  int64_t batch_;
  int64_t kvHead_;
  double relative_;
  std::vector<Row> keys_, values_, dKeys_, dValues_;
};

void compute(const plan::Attention& op, const ReferenceContext& context) {
  for (int64_t batch = 0; batch < context[op.batch]; ++batch) {
    for (int64_t head = 0; head < op.kvHeads(context.frame.values()); ++head)
      AttentionHead(op, context, batch, head).run();
  }
}

void scatterRows(const plan::Call& call, const ReferenceContext& context) {
  const plan::Operand& table = call["table"];
  int64_t rows = context[table.shape[0]];
  int64_t width = context[table.shape[1]];
  int64_t firstRow = context[call.attribute<plan::Extent>("first_row")];
  std::vector<Sum> sums(rows * width);
  for (int64_t i = 0; i < context[call["ids"].shape[0]]; ++i) {
    int64_t id = context.memory.read(context[call["ids"].view.address] + i).integer;
    if (id == call.attribute<int64_t>("padding_id", -1) || id < firstRow || id >= firstRow + rows) continue;
    for (int64_t column = 0; column < width; ++column) {
      sums[(id - firstRow) * width + column].add(
          context.memory.read(context[call["updates"].view.address] + (i * width + column)));
    }
  }
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    if (context.frame.adds(table.accumulate)) sums[i].add(context.memory.read(context[table.view.address] + i));
    context.memory.write(context[table.view.address] + i, sums[i].total(plan::ValueKind::Float));
  }
}

/// Along the middle of three axes.
void scan(const plan::Call& call, const ReferenceContext& context) {
  const plan::Operand& input = call["input"];
  int64_t length = context[input.shape[1]];
  int64_t inner = context[input.shape[2]];
  for (int64_t line = 0; line < context[input.shape[0]] * inner; ++line) {
    Sum sum;
    for (int64_t step = 0; step < length; ++step) {
      int64_t index =
          (line / inner * length + (call.flag("reverse") ? length - 1 - step : step)) * inner + line % inner;
      sum.add(context.memory.read(context[input.view.address] + index));
      context.memory.write(context[call["result"].view.address] + index, sum.total(plan::kindOf(input.dtype())));
    }
  }
}

/// Along the middle axis of three, by counting for each element those that come before it.
void topK(const plan::Call& call, const ReferenceContext& context) {
  const plan::Operand& input = call["input"];
  int64_t length = context[input.shape[1]];
  int64_t inner = context[input.shape[2]];
  int64_t k = context[call["values"].shape[1]];
  for (int64_t line = 0; line < context[input.shape[0]] * inner; ++line) {
    std::vector<Value> elements(length);
    for (int64_t i = 0; i < length; ++i)
      elements[i] =
          context.memory.read(context[input.view.address] + ((line / inner * length + i) * inner + line % inner));
    auto key = [&](int64_t i) { return std::tuple(elements[i].real, elements[i].integer, -i); };
    for (int64_t i = 0; i < length; ++i) {
      int64_t rank = 0;
      for (int64_t other = 0; other < length && rank < k; ++other) rank += key(other) > key(i) ? 1 : 0;
      if (rank == k) continue;
      int64_t index = (line / inner * k + rank) * inner + line % inner;
      context.memory.write(context[call["values"].view.address] + index, elements[i]);
      context.memory.write(context[call["indices"].view.address] + index, {.integer = i});
    }
  }
}

/// `gather` and `scatter`, along the middle axis of three.
void picks(const plan::Call& call, const ReferenceContext& context) {
  const bool gathers = call.op == "gather";
  const plan::Operand &whole = call[gathers ? "input" : "result"], &picked = call[gathers ? "result" : "updates"];
  const int64_t length = context[whole.shape[1]], count = context[picked.shape[1]], inner = context[whole.shape[2]];
  for (int64_t line = 0; line < context[whole.shape[0]] * inner; ++line) {
    const auto offset = [&](int64_t size, int64_t i) { return (line / inner * size + i) * inner + line % inner; };
    std::vector<Sum> sums(length);
    std::vector largest(length, isFloat(whole.dtype()) ? Value{.real = -INFINITY} : Value{.integer = INT64_MIN});
    for (int64_t k = 0; k < count; ++k) {
      const Place index =
          context[call["indices"].view.address] + (call["indices"].shape.size() == 1 ? k : offset(count, k));
      const int64_t at = context.memory.read(index).integer - context[call.attribute<plan::Extent>("first")];
      const bool inside = at >= 0 && at < length;
      const Place pick = context[picked.view.address] + offset(count, k);
      if (gathers) {
        context.memory.write(pick,
                             inside ? context.memory.read(context[whole.view.address] + offset(length, at)) : Value());
      } else if (inside) {
        const Value update = context.memory.read(pick);
        sums[at].add(update);
        largest[at] = {.real = std::max(largest[at].real, update.real),
                       .integer = std::max(largest[at].integer, update.integer)};
      }
    }
    for (int64_t i = 0; !gathers && i < length; ++i) {
      context.memory.write(context[whole.view.address] + offset(length, i),
                           call.flag("maximum") ? largest[i] : sums[i].total(plan::kindOf(whole.dtype())));
    }
  }
}

/// The three ops of a convolution, by visiting each product of its definition.
void convolution(const plan::Call& call, const ReferenceContext& context) {
  const plan::Operand &image = call["image"], &weight = call["weight"], &features = call["features"];
  const plan::Operand& result = image.writes ? image : weight.writes ? weight : features;
  const auto count = [&](const plan::Operand& operand, size_t first, size_t end) {
    return operand.elements(context.frame.values(), first, end);
  };
  const size_t last = image.shape.size() - 1;
  const int64_t channels = context[image.shape[last]], outputs = context[weight.shape[0]],
                width = context[weight.shape[1]];
  const int64_t taps = count(weight, 2, last + 1);
  std::vector<Sum> sums(count(result, 0, last + 1));
  for (int64_t pair = 0; pair < count(features, 0, last) * taps; ++pair) {
    int64_t row = pair / taps, tap = pair % taps, place = 0;
    bool inside = true;
    for (size_t axis = last - 1; axis > 0; --axis) {
      const auto setting = [&](const std::string& name) {
        return call.attribute<int64_t>(name + std::to_string(axis - 1));
      };
      const int64_t at = row % context[features.shape[axis]] * setting("stride.") - setting("padding.") +
                         tap % context[weight.shape[axis + 1]] * setting("dilation.");
      inside &= at >= 0 && at < context[image.shape[axis]];
      place += at * count(image, axis + 1, last);
      row /= context[features.shape[axis]];
      tap /= context[weight.shape[axis + 1]];
    }
    place += row * count(image, 1, last);
    for (int64_t filter = 0; inside && filter < outputs * width; ++filter) {
      const int64_t output = filter / width, group = output / (outputs / (channels / width));
      double product = 1;
      int64_t target = 0;
      for (const auto& [operand, index] : {std::pair{&image, place * channels + group * width + filter % width},
                                           {&weight, filter * taps + pair % taps},
                                           {&features, pair / taps * outputs + output}}) {
        if (operand == &result) {
          target = index;
        } else {
          product *= context.memory.read(context[operand->view.address] + index).real;
        }
      }
      sums[target].add({.real = product, .error = kRounding * std::abs(product)});
    }
  }
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    Sum total;
    Value sum = sums[i].total(plan::ValueKind::Float);
    // cuDNN gives a weight's gradient in the dtype of the other two tensors.
    if (weight.writes && image.dtype() == DType::BF16) sum.error += 0x1p-8 * std::abs(sum.real);
    total.add(sum);
    if (context.frame.adds(result.accumulate)) total.add(context.memory.read(context[result.view.address] + i));
    context.memory.write(context[result.view.address] + i, total.total(plan::ValueKind::Float));
  }
}

void scaledMatmul(const plan::Call& call, const ReferenceContext& context) {
  const auto read = [&](std::string_view name, int64_t index) {
    return context.memory.read(context[call[name].view.address] + (call[name].shape.empty() ? 0 : index)).real;
  };
  const plan::Operand& c = call["c"];
  const int64_t columns = context[c.shape[1]], depth = context[call["a"].shape[1]];
  for (int64_t element = 0; element < context[c.shape[0]] * columns; ++element) {
    const int64_t m = element / columns, n = element % columns;
    Sum products;
    for (int64_t k = 0; k < depth; ++k) products.add({read("a", m * depth + k) * read("b", n * depth + k)});
    Value sum = products.total(plan::ValueKind::Float);
    const double scale = read("a_scales", m) * read("b_scales", n);
    sum = {.real = sum.real * scale, .error = sum.error * scale};
    // The bias may be added after the sum is rounded.
    if (call.find("bias") != nullptr)
      sum = {sum.real + read("bias", n), 0, sum.error + 0x1p-8 * std::abs(sum.real) + kRounding};
    context.memory.write(context[c.view.address] + element, sum, context.frame.adds(c.accumulate));
  }
}

void scaledTranspose(const plan::Call& call, const ReferenceContext& context) {
  const auto at = [&](std::string_view name, int64_t index) { return context[call[name].view.address] + index; };
  const int64_t rows = context[call["input"].shape[0]], columns = context[call["input"].shape[1]];
  const int64_t paddedRows = context[call["result"].shape[1]];
  double largest = 0x1p-126;
  for (int64_t row = 0; row < rows; ++row) {
    const double scale = context.memory.read(at("scales", row)).real;
    if (scale > largest || std::isnan(scale)) largest = scale;
  }
  for (int64_t i = 0; i < call["result_scales"].elements(context.frame.values()); ++i)
    context.memory.write(at("result_scales", i), {largest});
  for (int64_t element = 0; element < columns * paddedRows; ++element) {
    const int64_t column = element / paddedRows, row = element % paddedRows;
    const double value = row < rows ? context.memory.read(at("input", row * columns + column)).real *
                                          context.memory.read(at("scales", row)).real / largest
                                    : 0;
    context.memory.write(at("result", element), {value});
  }
}

/// Max pooling and its gradient, by visiting each tap of each window.
void maxPool(const plan::Call& call, const ReferenceContext& context) {
  const auto shape = plan::PoolShape::of(call, context.frame.values());
  const Place image = context[call["image"].view.address], values = context[call["values"].view.address],
              indices = context[call["indices"].view.address];
  const bool gradient = call["image"].writes;
  std::vector<Sum> sums(gradient ? shape.outer * shape.imagePositions() * shape.inner : 0);
  for (int64_t i = 0; i < shape.outer * shape.windows() * shape.inner; ++i) {
    const auto elementAt = [&](int64_t position) {
      return (i / shape.inner / shape.windows() * shape.imagePositions() + position) * shape.inner + i % shape.inner;
    };
    if (gradient) {
      const int64_t position = context.memory.read(indices + i).integer;
      if (position >= 0) sums[elementAt(position)].add(context.memory.read(values + i));
      continue;
    }
    double best = -std::numeric_limits<double>::infinity();
    int64_t chosen = -1;
    for (int64_t each = 0; each < shape.axes[0].taps * shape.axes[1].taps * shape.axes[2].taps; ++each) {
      int64_t window = i / shape.inner, tap = each, position = 0, pitch = 1;
      bool inside = true;
      for (const auto& axis : {shape.axes[2], shape.axes[1], shape.axes[0]}) {
        const int64_t at = window % axis.features * axis.stride + tap % axis.taps * axis.dilation - axis.padding;
        inside &= at >= 0 && at < axis.image;
        position += at * std::exchange(pitch, pitch * axis.image);
        window /= axis.features;
        tap /= axis.taps;
      }
      if (!inside) continue;
      const double met = context.memory.read(image + elementAt(position)).real;
      if (chosen < 0 || met > best || std::isnan(met)) std::tie(best, chosen) = std::pair(met, position);
    }
    context.memory.write(values + i, {.real = best});
    context.memory.write(indices + i, {.integer = chosen});
  }
  for (int64_t i = 0; i < std::ssize(sums); ++i) context.memory.write(image + i, sums[i].total(plan::ValueKind::Float));
}

void compute(const plan::Call& call, const ReferenceContext& context) {
  using Reference = void (*)(const plan::Call&, const ReferenceContext&);
  const Reference attention = [](const auto& op, const auto& at) { compute(plan::Attention::of(op), at); };
  const std::map<std::string, Reference> references{
      {"matmul", [](const auto& op, const auto& at) { compute(plan::Matmul::of(op), at); }},
      {"attention", attention},
      {"attention_grad", attention},
      {"scatter_rows", scatterRows},
      {"gather", picks},
      {"scatter", picks},
      {"convolution", convolution},
      {"convolution_transpose", convolution},
      {"convolution_weight_grad", convolution},
      {"sort_by_expert", sortByExpert},
      {"dispatch", dispatchOrCombine},
      {"dispatch_weights", dispatchOrCombine},
      {"combine", dispatchOrCombine},
      {"combine_weights", dispatchOrCombine},
      {"grouped_matmul", groupedMatmul},
      {"grouped_weight_grad", groupedMatmul},
      {"scaled_matmul", scaledMatmul},
      {"scaled_transpose", scaledTranspose},
      {"max_pool", maxPool},
      {"max_pool_grad", maxPool},
      {"scan", scan},
      {"top_k", topK}};
  references.at(call.op)(call, context);
}

void compute(const plan::Collective& /*op*/, const ReferenceContext& /*context*/) {}

Value reduce(const std::vector<Value>& terms, plan::Collective::Reduction reduction, DType dtype) {
  Sum sum;
  Value largest = terms[0];
  for (const Value& term : terms) {
    sum.add(term);
    largest = {std::isnan(term.real) ? term.real : std::max(largest.real, term.real),
               std::max(largest.integer, term.integer), std::max(largest.error, term.error)};
  }
  return reduction == plan::Collective::Reduction::Sum ? sum.total(plan::kindOf(dtype)) : largest;
}

/// `sides` are by rank.
void meet(const std::vector<const exec::BoundCollective*>& sides, std::vector<MemoryModel>& devices) {
  using Kind = plan::Collective::Kind;
  const exec::BoundCollective& op = *sides[0];
  for (size_t index = 0; index < op.items.size(); ++index) {
    const exec::BoundCollective::Item& item = op.items[index];
    auto read = [&](size_t rank, int64_t element) {
      return devices[op.members[rank]].read(Place{sides[rank]->items[index].input, item.dtype} + element);
    };
    auto write = [&](size_t rank, int64_t element, const Value& value) {
      devices[op.members[rank]].write(Place{sides[rank]->items[index].output, item.dtype} + element, value);
    };
    size_t owner = 0;
    for (int64_t element = 0, inPart = 0; element < item.count; ++element, ++inPart) {
      for (; op.kind != Kind::AllReduce && inPart == item.partCounts[owner]; inPart = 0) ++owner;
      std::vector<Value> terms;
      for (size_t rank = 0; op.kind != Kind::AllGather && rank < sides.size(); ++rank)
        terms.push_back(read(rank, element));
      Value value = op.kind == Kind::AllGather ? read(owner, inPart) : reduce(terms, op.reduction, item.dtype);
      if (op.kind == Kind::ReduceScatter) write(owner, inPart, value);
      for (size_t rank = 0; op.kind != Kind::ReduceScatter && rank < sides.size(); ++rank) write(rank, element, value);
    }
  }
}

/// Done at the receiving side, since its source changes only after the rendezvous.
void receive(const exec::Binding& binding, const exec::Command& command, std::vector<MemoryModel>& devices) {
  const auto& side = std::get<exec::BoundTransfer>(command.work);
  for (const exec::Command& other : binding.commands) {
    const auto* peer = std::get_if<exec::BoundTransfer>(&other.work);
    if (peer == nullptr || peer->rendezvous != side.rendezvous) continue;
    for (const auto& [source, offset, bytes, dtype, item] : side.receives) {
      for (const exec::BoundTransfer::Message& sent : peer->sends) {
        if (source != other.device || sent.peer != command.device || sent.item != item) continue;
        for (int64_t byte = 0; byte < bytes; byte += byteWidth(dtype)) {
          devices[command.device].write({offset + byte, dtype}, devices[source].read({sent.offset + byte, dtype}));
        }
      }
    }
  }
}

}  // namespace

void runReference(const exec::Binding& binding, std::vector<MemoryModel>& devices) {
  std::vector<const exec::BoundCollective*> arrived;
  for (const exec::Command& command : binding.commands) {
    if (const auto* work = std::get_if<exec::Compute>(&command.work)) {
      ReferenceContext context{*binding.plan, work->frame, devices[command.device]};
      std::visit([&](const auto& operation) { compute(operation, context); }, *work->operation);
    } else if (const auto* side = std::get_if<exec::BoundCollective>(&command.work)) {
      arrived.push_back(side);
      if (arrived.size() < side->members.size()) continue;
      std::ranges::sort(arrived, {}, &exec::BoundCollective::rank);
      meet(arrived, devices);
      arrived.clear();
    } else if (std::holds_alternative<exec::BoundTransfer>(command.work)) {
      receive(binding, command, devices);
    }
  }
}

}  // namespace plait::testing
