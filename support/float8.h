// The two 8-bit float formats of the OCP's specification, converted as NVIDIA's GPUs do.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

namespace plait {

/// A sign, an exponent, and `kFraction` bits of fraction. `kLargestBits` encode the largest finite number.
template <uint32_t kFraction, uint32_t kLargestBits>
struct Float8 {
  uint8_t bits = 0;

  /// Rounds to nearest even. Whatever is too large, infinity too, becomes the largest number; a NaN stays one.
  static constexpr Float8 from(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7FFFFFFF;
    // The last bit of this sum is worth the smallest number, so the addition does the rounding.
    constexpr float kCarrier = kSmallest * 0x1p23F;
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + kCarrier) - std::bit_cast<uint32_t>(kCarrier);
    const uint32_t normal =
        ((magnitude + (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped) - kExponentShift;
    const uint32_t code = subnormal <= kFirstNormal ? subnormal : normal < kLargestBits ? normal : kLargestBits;
    return {static_cast<uint8_t>(magnitude > 0x7F800000 ? 0x7F : (all >> 24 & 0x80) | code)};
  }

  constexpr float value() const {
    const uint32_t code = bits & 0x7FU;
    constexpr bool kHasInfinity = kLargestBits < 0x7E;
    const bool infinite = kHasInfinity && code == kLargestBits + 1;
    const float special = infinite ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
    const float finite = code < kFirstNormal ? static_cast<float>(code) * kSmallest
                                             : std::bit_cast<float>((code + kExponentShift) << kDropped);
    const float magnitude = code > kLargestBits ? special : finite;
    return bits == code ? magnitude : -magnitude;
  }

  static constexpr float largest() { return Float8{kLargestBits}.value(); }

 private:
  static constexpr uint32_t kBias = (1U << (6 - kFraction)) - 1;
  static constexpr uint32_t kDropped = 23 - kFraction;  ///< Bits of an f32's fraction.
  static constexpr uint32_t kExponentShift = (127 - kBias) << kFraction;
  static constexpr uint32_t kFirstNormal = 1U << kFraction;
  static constexpr float kSmallest = std::bit_cast<float>((128 - kBias - kFraction) << 23);
};

using Float8E4M3 = Float8<3, 0x7E>;  ///< Up to 448, without infinity.
using Float8E5M2 = Float8<2, 0x7B>;  ///< Up to 57,344.

}  // namespace plait
