#include "runtime/cpu/tile_ops.h"

#include <algorithm>
#include <functional>

#include "runtime/cpu/vector_math.h"
#include "support/philox.h"

namespace plait::cpu {
namespace {

using plan::Opcode;
using plan::ValueKind;

/// `function(a[i], b[i], ...)` at each point.
template <typename Result, typename Function, typename... Operands>
PLAIT_INLINE void mapPoints(int64_t count, Result* __restrict result, Function function, const Operands*... operands) {
  // The scalar remainder of a wider loop would take longer than its body.
#pragma clang loop interleave_count(1) unroll(disable)
  for (int64_t i = 0; i < count; ++i) [[clang::always_inline]]
    result[i] = function(operands[i]...);
}

template <typename T, typename Function>
PLAIT_INLINE void unary(const TileOp& op, Function function) {
  using Result = decltype(function(T{}));
  mapPoints(op.rows * op.columns, static_cast<Result*>(op.result), function, static_cast<const T*>(op.a.data));
}

template <typename T, typename Function>
PLAIT_INLINE void binary(const TileOp& op, Function function) {
  auto* result = static_cast<decltype(function(T{}, T{}))*>(op.result);
  const auto* a = static_cast<const T*>(op.a.data);
  const auto* b = static_cast<const T*>(op.b.data);
  if (!op.a.scalar && !op.b.scalar) return mapPoints(op.rows * op.columns, result, function, a, b);

  bool uniform = (op.a.scalar ? op.a : op.b).rowStride == 0;
  int64_t columns = uniform ? op.rows * op.columns : op.columns;
  for (int64_t row = 0; row < (uniform ? 1 : op.rows); ++row) {
    int64_t first = row * columns;
    if (op.a.scalar) {
      mapPoints(columns, result + first, [&function, x = a[row]](T y) { return function(x, y); }, b + first);
    } else {
      mapPoints(columns, result + first, [&function, y = b[row]](T x) { return function(x, y); }, a + first);
    }
  }
}

template <typename T>
PLAIT_INLINE void select(const TileOp& op) {
  mapPoints(
      op.rows * op.columns, static_cast<T*>(op.result), [](int64_t a, T b, T c) { return a != 0 ? b : c; },
      static_cast<const int64_t*>(op.a.data), static_cast<const T*>(op.b.data), static_cast<const T*>(op.c.data));
}

/// `Wrapping` is `T` with defined overflow.
template <typename T, typename Wrapping>
PLAIT_INLINE void arithmetic(const TileOp& op) {
  switch (op.opcode) {
    case Opcode::Neg: return unary<Wrapping>(op, std::negate<Wrapping>());
    case Opcode::Add: return binary<Wrapping>(op, std::plus<Wrapping>());
    case Opcode::Sub: return binary<Wrapping>(op, std::minus<Wrapping>());
    case Opcode::Mul: return binary<Wrapping>(op, std::multiplies<Wrapping>());
    case Opcode::Min: return binary<T>(op, [](T a, T b) { return math::min(a, b); });
    case Opcode::Max: return binary<T>(op, [](T a, T b) { return math::max(a, b); });
    case Opcode::Less: return binary<T>(op, [](T a, T b) -> int64_t { return a < b; });
    case Opcode::Equal: return binary<T>(op, [](T a, T b) -> int64_t { return a == b; });
    default: return select<T>(op);
  }
}

PLAIT_INLINE void sine(const TileOp& op, bool cosine) {
  unary<float>(op, [cosine](float x) { return math::sine(x, cosine ? 1 : 0); });
  const auto* angles = static_cast<const float*>(op.a.data);
  int64_t count = op.rows * op.columns;
  int large = 0;
  for (int64_t i = 0; i < count; ++i) large |= static_cast<int>(std::fabs(angles[i]) > math::kLargestAngle);
  for (int64_t i = 0; large != 0 && i < count; ++i) {
    if (std::fabs(angles[i]) <= math::kLargestAngle) continue;
    static_cast<float*>(op.result)[i] = cosine ? std::cos(angles[i]) : std::sin(angles[i]);
  }
}

PLAIT_INLINE int64_t saturate(float x) {
  auto inRange = static_cast<int64_t>(std::fabs(x) < 0x1p63F ? x : 0.F);
  return x >= 0x1p63F    ? std::numeric_limits<int64_t>::max()
         : x <= -0x1p63F ? std::numeric_limits<int64_t>::min()
                         : inRange;
}

PLAIT_INLINE void random(const TileOp& op) {
  mapPoints(
      op.rows * op.columns, static_cast<float*>(op.result),
      [](uint64_t key, uint64_t stream, uint64_t index) {
        std::array<uint32_t, 4> words{};
        [[clang::always_inline]] words = philox(key, index / 4, stream);
        auto [w0, w1, w2, w3] = words;
        bool odd = (index & 1) != 0;
        return unitInterval((index & 2) != 0 ? (odd ? w3 : w2) : (odd ? w1 : w0));
      },
      static_cast<const uint64_t*>(op.a.data), static_cast<const uint64_t*>(op.b.data),
      static_cast<const uint64_t*>(op.c.data));
}

PLAIT_VECTORISED void applyOp(const TileOp& op) {
  switch (op.opcode) {
    case Opcode::Exp: return unary<float>(op, [](float x) { return math::exp(x); });
    case Opcode::Expm1: return unary<float>(op, [](float x) { return math::expm1(x); });
    case Opcode::Log: return unary<float>(op, [](float x) { return math::log(x); });
    case Opcode::Log1p: return unary<float>(op, [](float x) { return math::log1p(x); });
    case Opcode::Sqrt: return unary<float>(op, [](float x) { return std::sqrt(x); });
    case Opcode::Rsqrt: return unary<float>(op, [](float x) { return 1 / std::sqrt(x); });
    case Opcode::Tanh: return unary<float>(op, [](float x) { return math::tanh(x); });
    case Opcode::Sigmoid: return unary<float>(op, [](float x) { return math::sigmoid(x); });
    case Opcode::Erf: return unary<float>(op, [](float x) { return math::erf(x); });
    case Opcode::Sin:
    case Opcode::Cos: return sine(op, op.opcode == Opcode::Cos);
    case Opcode::Div: return binary<float>(op, std::divides<float>());
    case Opcode::ToFloat: return unary<int64_t>(op, [](int64_t x) { return static_cast<float>(x); });
    case Opcode::ToInt: return unary<float>(op, [](float x) { return saturate(x); });
    case Opcode::Random: return random(op);
    default: return op.kind == ValueKind::Float ? arithmetic<float, float>(op) : arithmetic<int64_t, uint64_t>(op);
  }
}

template <typename T>
PLAIT_INLINE void broadcastAs(TileOperand scalar, int64_t rows, int64_t columns, void* result) {
  for (int64_t row = 0; row < rows; ++row) {
    T value = static_cast<const T*>(scalar.data)[row * scalar.rowStride];
    mapPoints(columns, static_cast<T*>(result) + row * columns, [value] { return value; });
  }
}

PLAIT_VECTORISED void broadcastRows(ValueKind kind, TileOperand scalar, int64_t rows, int64_t columns, void* result) {
  if (kind == ValueKind::Float) return broadcastAs<float>(scalar, rows, columns, result);
  broadcastAs<int64_t>(scalar, rows, columns, result);
}

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();

template <typename T, typename Combine>
PLAIT_INLINE void foldAs(const void* values, int64_t rows, int64_t columns, void* result, T identity, Combine combine) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* line = static_cast<const T*>(values) + row * columns;
    T& total = static_cast<T*>(result)[row];
    total = combine(total, math::fold(columns, identity, [line](int64_t i) { return line[i]; }, combine));
  }
}

PLAIT_VECTORISED void foldEachRow(bool sum, bool real, const void* values, int64_t rows, int64_t columns, void* out) {
  auto larger = [](auto a, auto b) { return math::max(a, b); };
  if (sum && real) return foldAs<float>(values, rows, columns, out, 0, std::plus<>());
  if (sum) return foldAs<uint64_t>(values, rows, columns, out, 0, std::plus<>());
  if (real) return foldAs<float>(values, rows, columns, out, -math::kInfinity, larger);
  foldAs<int64_t>(values, rows, columns, out, kLowest, larger);
}

template <typename T, typename Sum>
PLAIT_INLINE void addRowsAs(const T* __restrict values, int64_t rows, int64_t columns, Sum* __restrict sums) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) sums[i] += values[row * columns + i];
  }
}

PLAIT_VECTORISED void addEachRow(bool real, const void* values, int64_t rows, int64_t columns, void* sums) {
  if (real) return addRowsAs(static_cast<const float*>(values), rows, columns, static_cast<double*>(sums));
  addRowsAs(static_cast<const uint64_t*>(values), rows, columns, static_cast<uint64_t*>(sums));
}

}  // namespace

void apply(const TileOp& op) { applyOp(op); }

void broadcast(ValueKind kind, TileOperand scalar, int64_t rows, int64_t columns, void* result) {
  if (scalar.rowStride == 0) return broadcastRows(kind, scalar, 1, rows * columns, result);
  broadcastRows(kind, scalar, rows, columns, result);
}

void startRows(Opcode reduction, ValueKind kind, int64_t rows, void* result) {
  bool sum = reduction == Opcode::RowSum;
  if (kind == ValueKind::Float) {
    std::fill_n(static_cast<float*>(result), rows, sum ? 0 : -math::kInfinity);
  } else {
    std::fill_n(static_cast<int64_t*>(result), rows, sum ? 0 : kLowest);
  }
}

void foldRows(Opcode reduction, ValueKind kind, const void* values, int64_t rows, int64_t columns, void* result) {
  foldEachRow(reduction == Opcode::RowSum, kind == ValueKind::Float, values, rows, columns, result);
}

void addRows(ValueKind kind, const void* values, int64_t rows, int64_t columns, void* sums) {
  addEachRow(kind == ValueKind::Float, values, rows, columns, sums);
}

}  // namespace plait::cpu
