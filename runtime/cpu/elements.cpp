#include "runtime/cpu/elements.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/vector_math.h"
#include "support/bfloat16.h"
#include "support/float8.h"

namespace plait::cpu {
namespace {

using plan::DType;

PLAIT_INLINE float widen(uint16_t bits) { return fromBfloat16(bits); }
PLAIT_INLINE float widen(Float8E4M3 number) { return number.value(); }
PLAIT_INLINE float widen(Float8E5M2 number) { return number.value(); }
PLAIT_INLINE float widen(float value) { return value; }
PLAIT_INLINE uint64_t widen(uint64_t value) { return value; }
PLAIT_INLINE uint64_t widen(int32_t value) { return static_cast<uint64_t>(int64_t{value}); }
PLAIT_INLINE uint64_t widen(uint8_t truth) { return truth != 0 ? 1 : 0; }

PLAIT_INLINE void assign(uint16_t& target, float value) { target = toBfloat16(value); }
PLAIT_INLINE void assign(Float8E4M3& target, float value) { target = Float8E4M3::from(value); }
PLAIT_INLINE void assign(Float8E5M2& target, float value) { target = Float8E5M2::from(value); }
PLAIT_INLINE void assign(float& target, float value) { target = value; }
PLAIT_INLINE void assign(uint64_t& target, uint64_t value) { target = value; }
PLAIT_INLINE void assign(int32_t& target, uint64_t value) { target = static_cast<int32_t>(value); }
PLAIT_INLINE void assign(uint8_t& truth, uint64_t value) { truth = value != 0 ? 1 : 0; }

/// Calls `visit(stored element, dense value)` for each element.
template <typename Stored, typename Value, typename Visit>
PLAIT_INLINE void forElements(const Matrix& matrix, Value* values, Visit visit) {
  bool dense = matrix.isDense();
  int64_t rows = dense ? 1 : matrix.rows;
  int64_t columns = dense ? matrix.rows * matrix.columns : matrix.columns;
  int64_t stride = dense ? 1 : matrix.columnStride;
  for (int64_t row = 0; row < rows; ++row) {
    Stored* __restrict stored = matrix.start.as<Stored>() + matrix.rowOffset(row);
    Value* __restrict line = values + row * columns;
    if (stride == 1) {
      for (int64_t i = 0; i < columns; ++i) visit(stored[i], line[i]);
    } else {
#pragma clang loop vectorize(disable)
      for (int64_t i = 0; i < columns; ++i) visit(stored[i * stride], line[i]);
    }
  }
}

template <typename Stored, typename Value>
PLAIT_INLINE void loadAs(const Matrix& matrix, void* values) {
  forElements<Stored>(matrix, static_cast<Value*>(values), [](Stored from, Value& to) { to = widen(from); });
}

template <typename Stored, typename Value>
PLAIT_INLINE void storeAs(const Matrix& matrix, const void* values, bool add) {
  const auto* typed = static_cast<const Value*>(values);
  if (add) {
    forElements<Stored>(matrix, typed, [](Stored& to, Value from) { assign(to, widen(to) + from); });
  } else {
    forElements<Stored>(matrix, typed, [](Stored& to, Value from) { assign(to, from); });
  }
}

PLAIT_VECTORISED void loadElements(const Matrix& matrix, void* values) {
  switch (matrix.start.dtype) {
    case DType::F32: loadAs<float, float>(matrix, values); break;
    case DType::BF16: loadAs<uint16_t, float>(matrix, values); break;
    case DType::I64: loadAs<uint64_t, uint64_t>(matrix, values); break;
    case DType::I32: loadAs<int32_t, uint64_t>(matrix, values); break;
    case DType::Bool: loadAs<uint8_t, uint64_t>(matrix, values); break;
    case DType::F8E4M3: loadAs<Float8E4M3, float>(matrix, values); break;
    case DType::F8E5M2: loadAs<Float8E5M2, float>(matrix, values); break;
  }
}

PLAIT_VECTORISED void storeElements(const Matrix& matrix, const void* values, bool add) {
  switch (matrix.start.dtype) {
    case DType::F32: storeAs<float, float>(matrix, values, add); break;
    case DType::BF16: storeAs<uint16_t, float>(matrix, values, add); break;
    case DType::I64: storeAs<uint64_t, uint64_t>(matrix, values, add); break;
    case DType::I32: storeAs<int32_t, uint64_t>(matrix, values, add); break;
    case DType::Bool: storeAs<uint8_t, uint64_t>(matrix, values, add); break;
    case DType::F8E4M3: storeAs<Float8E4M3, float>(matrix, values, add); break;
    case DType::F8E5M2: storeAs<Float8E5M2, float>(matrix, values, add); break;
  }
}

}  // namespace

void load(const Matrix& matrix, void* values) { loadElements(matrix, values); }

void store(const Matrix& matrix, const void* values, bool add) { storeElements(matrix, values, add); }

void storeZeros(const Matrix& matrix) {
  int64_t run = matrix.columnStride == 1 ? matrix.columns : 1;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; column += run) {
      Pointer first = matrix.start + (matrix.rowOffset(row) + column * matrix.columnStride);
      std::memset(first.address, 0, run * plan::byteWidth(first.dtype));
    }
  }
}

}  // namespace plait::cpu
