// Evaluates a program a row at a time, and carries a bound on the error of f32 along with each value.
#include <algorithm>
#include <bit>
#include <cmath>

#include "support/philox.h"
#include "tests/runtime/backend/reference.h"

namespace plait::testing {
namespace {

using plan::Opcode;
using plan::ValueKind;
using Mode = plan::Store::Mode;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<float>::max();
constexpr double kSmallest = std::numeric_limits<float>::min();
constexpr Value kAnything{.error = kUnknown};
/// What a function may be off by, relatively and (where it has a root or is flat) absolutely.
constexpr double kFunctionError = 8 * kRounding;

/// Adds the effect of storing `real` in f32.
Value rounded(double real, double error) {
  if (std::isnan(error)) return kAnything;
  if (!std::isfinite(real)) return {real, 0, error > 0 ? kUnknown : 0};
  if (std::abs(real) - error > 2 * kLargest) return {std::copysign(kInfinity, real)};
  if (std::abs(real) + error > kLargest / 2) return kAnything;
  bool exact = error == 0 && static_cast<float>(real) == real;
  return {real, 0, exact ? 0 : error + kRounding * (std::abs(real) + error) + kSmallest};
}

double function(Opcode opcode, double x) {
  switch (opcode) {
    case Opcode::Exp: return std::exp(x);
    case Opcode::Expm1: return std::expm1(x);
    case Opcode::Log: return std::log(x);
    case Opcode::Log1p: return std::log1p(x);
    case Opcode::Sqrt: return std::sqrt(x);
    case Opcode::Rsqrt: return 1 / std::sqrt(x);
    case Opcode::Tanh: return std::tanh(x);
    case Opcode::Sigmoid: return 1 / (1 + std::exp(-x));
    case Opcode::Erf: return std::erf(x);
    case Opcode::Sin: return std::sin(x);
    default: return std::cos(x);
  }
}

Value applyFunction(Opcode opcode, const Value& a) {
  double y = function(opcode, a.real);
  if (!std::isfinite(y)) return rounded(y, a.error);
  bool periodic = opcode == Opcode::Sin || opcode == Opcode::Cos;
  double carried =
      periodic ? a.error
               : std::abs(function(opcode, a.real + a.error) - y) + std::abs(function(opcode, a.real - a.error) - y);
  double own = kFunctionError * std::abs(y);
  // A GPU takes e^x as 2^(x log e), which rounds the exponent.
  bool exponential = opcode == Opcode::Exp || opcode == Opcode::Sigmoid;
  if (exponential && std::isfinite(a.real)) own += 2 * kRounding * std::abs(a.real * y);
  if (periodic || opcode == Opcode::Log || opcode == Opcode::Tanh || opcode == Opcode::Erf) own += kFunctionError;
  return rounded(y, carried + own);
}

Value extreme(bool largest, const Value& a, const Value& b) {
  if (std::isnan(a.real) || std::isnan(b.real)) return {a.real + b.real, 0, a.error + b.error};
  return {largest ? std::max(a.real, b.real) : std::min(a.real, b.real),
          largest ? std::max(a.integer, b.integer) : std::min(a.integer, b.integer), std::max(a.error, b.error)};
}

Value truncate(const Value& a) {
  if (a.error > 0 && std::trunc(a.real - a.error) != std::trunc(a.real + a.error)) return kAnything;
  if (std::isnan(a.real)) return {};
  if (std::abs(a.real) < 0x1p63) return {.integer = static_cast<int64_t>(a.real)};
  return {.integer = a.real > 0 ? INT64_MAX : INT64_MIN};
}

Value floatOperation(Opcode opcode, const Value& a, const Value& b) {
  auto scaled = [](double error, double factor) { return error == 0 ? 0 : error * std::abs(factor); };
  switch (opcode) {
    case Opcode::Neg: return {-a.real, 0, a.error};
    case Opcode::Add: return rounded(a.real + b.real, a.error + b.error);
    case Opcode::Sub: return rounded(a.real - b.real, a.error + b.error);
    case Opcode::Mul:
      return rounded(a.real * b.real, scaled(a.error, b.real) + scaled(b.error, a.real) + a.error * b.error);
    case Opcode::Div: {
      if (b.error > 0 && std::abs(b.real) <= 2 * b.error) return kAnything;
      double quotient = a.real / b.real;
      double own = std::isfinite(quotient) ? 4 * kRounding * std::abs(quotient) : 0;
      return rounded(quotient, own + scaled(a.error + scaled(b.error, quotient), 2 / b.real));
    }
    case Opcode::Less:
    case Opcode::Equal:
      if (a.error + b.error > 0 && std::abs(a.real - b.real) <= a.error + b.error) return kAnything;
      return {.integer = opcode == Opcode::Less ? a.real < b.real : a.real == b.real};
    case Opcode::ToInt: return truncate(a);
    default: return applyFunction(opcode, a);
  }
}

Value intOperation(Opcode opcode, uint64_t a, uint64_t b, uint64_t c) {
  auto wrapped = [](uint64_t bits) { return Value{.integer = static_cast<int64_t>(bits)}; };
  switch (opcode) {
    case Opcode::Neg: return wrapped(-a);
    case Opcode::Add: return wrapped(a + b);
    case Opcode::Sub: return wrapped(a - b);
    case Opcode::Mul: return wrapped(a * b);
    case Opcode::Less: return {.integer = static_cast<int64_t>(a) < static_cast<int64_t>(b)};
    case Opcode::Equal: return {.integer = a == b};
    case Opcode::ToFloat: return {static_cast<float>(static_cast<int64_t>(a))};
    default: return {std::ldexp(philox(a, c / 4, b)[c % 4] >> 8, -24)};
  }
}

class RowEvaluator {
 public:
  RowEvaluator(const plan::Program& program, const plan::KernelPart& part, const ReferenceContext& context)
      : program_(program),
        part_(part),
        context_(context),
        columns_(context[part.shape.back()]),
        position_(program.rank) {}

  int64_t columns() const { return columns_; }
  const Value& value(int32_t node, int64_t column) const { return values_[node][column]; }

  Place place(int64_t operand, int64_t column) {
    position_.back() = column;
    return context_.at(part_.operands[operand], position_);
  }

  /// A row without columns is evaluated at one, for its values that do not vary.
  void evaluate(int64_t row) {
    for (int axis = program_.rank - 2; axis >= 0; row /= context_[part_.shape[axis--]]) {
      position_[axis] = row % context_[part_.shape[axis]];
    }
    values_.assign(program_.nodes.size(), {});
    for (size_t index = 0; const plan::Node& node : program_.nodes) {
      std::vector<Value>& line = values_[index++];
      bool reduces = node.opcode == Opcode::RowSum || node.opcode == Opcode::RowMax;
      line.assign(std::max<int64_t>(columns_, 1), reduces ? reduce(node) : Value{});
      for (int64_t column = 0; !reduces && column < std::ssize(line); ++column) line[column] = point(node, column);
    }
  }

 private:
  Value reduce(const plan::Node& node) const {
    Sum sum;
    Value largest = node.kind == ValueKind::Float ? Value{-kInfinity} : Value{.integer = INT64_MIN};
    for (int64_t column = 0; column < columns_; ++column) {
      sum.add(value(node.a, column));
      largest = extreme(true, largest, value(node.a, column));
    }
    return node.opcode == Opcode::RowSum ? sum.total(node.kind) : largest;
  }

  Value point(const plan::Node& node, int64_t column) {
    auto operand = [&](int32_t index) { return index < 0 ? Value{} : value(index, column); };
    Value a = operand(node.a);
    Value b = operand(node.b);
    Value c = operand(node.c);
    if (node.opcode == Opcode::Select && a.error == 0) return a.integer != 0 ? b : c;
    if (a.error + b.error + c.error == kUnknown) return kAnything;
    if (context_.plan.precision == plan::Precision::BF16 &&
        (node.opcode == Opcode::Tanh || node.opcode == Opcode::Erf)) {
      Value rough = applyFunction(node.opcode, a);
      rough.error += 0x1p-11 * std::abs(rough.real) + 1e-6;
      return rough;
    }
    switch (node.opcode) {
      case Opcode::Load: return context_.memory.read(place(node.immediate, column));
      case Opcode::LoadAt:
        return b.integer == 0 ? Value{} : context_.memory.read(place(node.immediate, column) + a.integer);
      case Opcode::Constant:
        if (node.kind == ValueKind::Int) return {.integer = node.immediate};
        return {std::bit_cast<float>(static_cast<uint32_t>(node.immediate))};
      case Opcode::Parameter: return {.integer = context_[part_.parameters[node.immediate]]};
      case Opcode::Index: return {.integer = node.immediate + 1 == program_.rank ? column : position_[node.immediate]};
      case Opcode::Min:
      case Opcode::Max: return extreme(node.opcode == Opcode::Max, a, b);
      default:
        if (program_.nodes[node.a].kind == ValueKind::Float) return floatOperation(node.opcode, a, b);
        return intOperation(node.opcode, a.integer, b.integer, c.integer);
    }
  }

  const plan::Program& program_;
  const plan::KernelPart& part_;
  const ReferenceContext& context_;
  int64_t columns_;
  std::vector<int64_t> position_;
  std::vector<std::vector<Value>> values_;
};

}  // namespace

void compute(const plan::Kernel& kernel, const ReferenceContext& context) {
  const plan::Program& program = context.plan.programs[kernel.program];
  int64_t firstColumns = context[kernel.parts[0].shape.back()];
  std::vector<std::vector<Sum>> sums;
  for (const plan::Store& store : program.stores) {
    bool direct = store.mode == Mode::Element || store.mode == Mode::Row;
    sums.emplace_back(direct ? 0 : store.mode == Mode::ColumnSum ? firstColumns : 1);
  }
  auto adds = [&](const plan::Store& store) { return store.accumulate && context.frame.microbatch() > 0; };

  for (const plan::KernelPart& part : kernel.parts) {
    RowEvaluator evaluator(program, part, context);
    int64_t rows = 1;
    for (int axis = 0; axis + 1 < program.rank; ++axis) rows *= context[part.shape[axis]];
    if (const int64_t all = context[part.shape[0]]; program.rowLimit >= 0 && all > 0)
      rows = rows / all * std::min(all, context.memory.read(context[part.operands[program.rowLimit].address]).integer);
    for (int64_t row = 0; row < rows; ++row) {
      evaluator.evaluate(row);
      for (size_t i = 0; i < sums.size(); ++i) {
        const plan::Store& store = program.stores[i];
        bool once = store.mode == Mode::Row || store.mode == Mode::RowTotal;
        for (int64_t column = 0; column < (once ? 1 : evaluator.columns()); ++column) {
          const Value& value = evaluator.value(store.node, column);
          if (sums[i].empty()) {
            context.memory.write(evaluator.place(store.operand, column), value, adds(store));
          } else {
            sums[i][store.mode == Mode::ColumnSum ? column : 0].add(value);
          }
        }
      }
    }
  }

  RowEvaluator first(program, kernel.parts[0], context);
  for (size_t i = 0; i < sums.size(); ++i) {
    for (int64_t column = 0; const Sum& sum : sums[i]) {
      const plan::Store& store = program.stores[i];
      context.memory.write(first.place(store.operand, column++), sum.total(program.nodes[store.node].kind),
                           adds(store));
    }
  }
}

}  // namespace plait::testing
