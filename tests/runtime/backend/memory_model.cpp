#include "tests/runtime/backend/memory_model.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace plait::testing {
namespace {

using plan::DType;

/// Worked out with numbers, where the back ends work with bits.
float roundToBf16(float value) {
  if (!std::isfinite(value)) return value;
  int exponent = 0;
  std::frexp(value, &exponent);
  double unit = std::ldexp(1.0, std::max(exponent, -125) - 8);
  return static_cast<float>(std::nearbyint(value / unit) * unit);
}

/// The FP8 formats, by their numbers as well.
struct Float8Format {
  explicit Float8Format(DType dtype)
      : steps(dtype == DType::F8E4M3 ? 8 : 4),
        bias(dtype == DType::F8E4M3 ? 7 : 15),
        lastCode(dtype == DType::F8E4M3 ? 0x7e : 0x7b) {}

  double decode(int bits) const {
    const int code = bits & 0x7f;
    const double finite =
        std::ldexp((code % steps + (code < steps ? 0.0 : steps)) / steps, std::max(code / steps, 1) - bias);
    const double magnitude = code <= lastCode ? finite : code == 0x7c ? INFINITY : NAN;
    return bits == code ? magnitude : -magnitude;
  }

  int encode(double value) const {
    if (std::isnan(value)) return 0x7f;
    int code = 0;
    for (; code < lastCode; ++code) {
      const double tie = (decode(code) + decode(code + 1)) / 2;
      if (std::abs(value) < tie || (std::abs(value) == tie && code % 2 == 0)) break;
    }
    return code | (std::signbit(value) ? 0x80 : 0);
  }

  int steps;  ///< From one power of two to the next.
  int bias;
  int lastCode;
};

}  // namespace

void Sum::add(const Value& term) {
  sum_.real += term.real;
  sum_.integer = static_cast<int64_t>(static_cast<uint64_t>(sum_.integer) + static_cast<uint64_t>(term.integer));
  sum_.error += term.error;
  magnitude_ += std::abs(term.real);
  ++terms_;
}

Value Sum::total(plan::ValueKind kind) const {
  Value total = sum_;
  // Roundings mostly cancel. A bound for the worst order would hide a dropped term of a long sum.
  if (kind == plan::ValueKind::Float && terms_ > 1 && std::isfinite(magnitude_)) {
    total.error += (4 + std::pow(terms_, 0.25)) * kRounding * magnitude_;
  }
  return total;
}

Value decode(const std::byte* arena, Place place) {
  uint64_t bits = 0;
  std::memcpy(&bits, arena + place.offset, plan::byteWidth(place.dtype));
  if (isFloat8(place.dtype)) return {Float8Format(place.dtype).decode(static_cast<int>(bits))};
  if (place.dtype == DType::I32) return {.integer = static_cast<int32_t>(bits)};
  if (!isFloat(place.dtype)) return {.integer = static_cast<int64_t>(bits)};
  return {std::bit_cast<float>(static_cast<uint32_t>(place.dtype == DType::BF16 ? bits << 16 : bits))};
}

void encode(std::byte* arena, Place place, const Value& value) {
  auto real = static_cast<float>(value.real);
  uint64_t bits = !isFloat(place.dtype)       ? static_cast<uint64_t>(value.integer)
                  : isFloat8(place.dtype)     ? Float8Format(place.dtype).encode(real)
                  : place.dtype == DType::F32 ? std::bit_cast<uint32_t>(real)
                                              : std::bit_cast<uint32_t>(roundToBf16(real)) >> 16;
  std::memcpy(arena + place.offset, &bits, plan::byteWidth(place.dtype));
}

Value MemoryModel::read(Place place) const {
  const Value* value = written(place.offset);
  return value != nullptr ? *value : decode(bytes_.data(), place);
}

void MemoryModel::write(Place place, Value value, bool add) {
  if (add) {
    Sum sum;
    sum.add(read(place));
    sum.add(value);
    value = sum.total(plan::kindOf(place.dtype));
  }
  if (place.dtype == DType::BF16 && value.error == 0) {
    value.real = roundToBf16(static_cast<float>(value.real));
  } else if (place.dtype == DType::BF16 && std::isfinite(value.real)) {
    value.error += 0x1p-8 * (std::abs(value.real) + value.error);
  }
  if (isFloat8(place.dtype)) {
    const Float8Format format(place.dtype);
    const auto rounded = [&](double real) { return format.decode(format.encode(real)); };
    if (value.error != 0) value.error = rounded(value.real + value.error) - rounded(value.real - value.error);
    value.real = rounded(value.real);
  }
  if (place.dtype == DType::I32) value.integer = static_cast<int32_t>(value.integer);
  if (place.dtype == DType::Bool) value.integer = value.integer != 0 ? 1 : 0;
  computed_.at(place.offset) = static_cast<int32_t>(values_.size());
  values_.push_back(value);
}

const Value* MemoryModel::written(int64_t offset) const {
  int32_t index = computed_.at(offset);
  return index < 0 ? nullptr : &values_[index];
}

}  // namespace plait::testing
