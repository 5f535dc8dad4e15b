// Loads and stores of the neighbouring elements that one thread works on.
#pragma once

#include <arithmetic.cuh>

struct bf16 {
  u16 bits;
};

template <int kBits>
struct Float8 {
  static constexpr int kExponentBits = kBits;
  unsigned char bits;
};
using f8e4m3 = Float8<4>;
using f8e5m2 = Float8<5>;

struct Bool {
  unsigned char bits;
};

template <class T>
struct Widened {
  using Type = T;
};
template <>
struct Widened<bf16> {
  using Type = float;
};
template <int kBits>
struct Widened<Float8<kBits>> {
  using Type = float;
};
template <>
struct Widened<int> {
  using Type = i64;
};
template <>
struct Widened<Bool> {
  using Type = i64;
};
/// The type in which a stored type is computed.
template <class T>
using Value = typename Widened<T>::Type;

template <class T>
constexpr bool kIsInteger = sizeof(Value<T>) == 8;

/// Elements as they lie in memory. They are widened only when used, which halves the registers that bf16 takes.
template <class T, int kCount>
struct Vector {
  u32 words[(kCount * sizeof(T) + 3) / 4];

  DEVICE Value<T> operator[](int e) const {
    if constexpr (sizeof(T) == 1 && !kIsInteger<T>) {
      return widenFloat8<T::kExponentBits>(u16(words[e / 4] >> e % 4 / 2 * 16), e % 2 == 1);
    } else if constexpr (sizeof(T) == 1) {
      return (words[e / 4] >> e % 4 * 8 & 0xffu) != 0;
    } else if constexpr (sizeof(T) == 2) {
      return asFloat(e % 2 ? words[e / 2] & 0xffff0000u : words[e / 2] << 16);
    } else if constexpr (sizeof(T) == 4 && kIsInteger<T>) {
      return int(words[e]);
    } else if constexpr (sizeof(T) == 4) {
      return asFloat(words[e]);
    } else {
      return i64(u64(words[2 * e + 1]) << 32 | words[2 * e]);
    }
  }
};

template <class T, int kCount>
DEVICE void widen(const Vector<T, kCount>& vector, Value<T> (&values)[kCount]) {
#pragma unroll
  for (int e = 0; e < kCount; ++e) values[e] = vector[e];
}

/// Reads `count` of `kCount` elements; the others are 0. If `kChunk` is above 1, the stride is 1 and `source` is
/// aligned to that many elements.
template <int kCount, int kChunk, class T, class Index>
DEVICE Vector<T, kCount> load(const T* source, Index stride, int count) {
  constexpr int kBytes = sizeof(T);
  Vector<T, kCount> result = {};
  if constexpr (kChunk > 1 && kChunk * kBytes >= 4) {
    if (count >= kCount) {
#pragma unroll
      for (int e = 0; e < kCount; e += kChunk)
        readWords<kChunk * kBytes / 4>(result.words + e * kBytes / 4, source + e);
      return result;
    }
  }
#pragma unroll
  for (int e = 0; e < kCount; ++e) {
    if (e >= count) continue;
    if constexpr (kBytes < 4) {
      result.words[e * kBytes / 4] |= u32(source[e * stride].bits) << e * kBytes % 4 * 8;
    } else {
      readWords<kBytes / 4>(result.words + e * kBytes / 4, source + e * stride);
    }
  }
  return result;
}

/// Rounds and writes `count` of `kCount` values to global memory, under the conditions of `load`.
template <int kCount, int kChunk, class T, class Index>
DEVICE void store(T* target, Index stride, int count, const Value<T> (&values)[kCount]) {
  constexpr int kBytes = sizeof(T);
  Vector<T, kCount> packed;
#pragma unroll
  for (int e = 0; e < kCount; ++e) {
    if constexpr (kBytes == 1 && !kIsInteger<T>) {
      if (e % 2 == 1) continue;
      const u32 pair = roundToFloat8Pair<T::kExponentBits>(values[e], values[(e + 1) % kCount]);
      packed.words[e / 4] = e % 4 == 0 ? pair : packed.words[e / 4] | pair << 16;
    } else if constexpr (kBytes == 1) {
      packed.words[e / 4] = (e % 4 == 0 ? 0 : packed.words[e / 4]) | u32(values[e] != 0) << e % 4 * 8;
    } else if constexpr (kBytes == 2) {
      if (e % 2 == 0) packed.words[e / 2] = roundToBf16Pair(values[e], values[(e + 1) % kCount]);
    } else if constexpr (kBytes == 4 && kIsInteger<T>) {
      packed.words[e] = u32(values[e]);
    } else if constexpr (kBytes == 4) {
      packed.words[e] = asBits(values[e]);
    } else {
      packed.words[2 * e] = u32(values[e]);
      packed.words[2 * e + 1] = u32(u64(values[e]) >> 32);
    }
  }
  if constexpr (kChunk > 1 && kChunk * kBytes >= 4) {
    if (count >= kCount) {
#pragma unroll
      for (int e = 0; e < kCount; e += kChunk)
        writeWords<kChunk * kBytes / 4>(target + e, packed.words + e * kBytes / 4);
      return;
    }
  }
#pragma unroll
  for (int e = 0; e < kCount; ++e) {
    if (e >= count) continue;
    if constexpr (kBytes < 4) {
      target[e * stride].bits = decltype(T::bits)(packed.words[e * kBytes / 4] >> e * kBytes % 4 * 8);
    } else {
      writeWords<kBytes / 4>(target + e * stride, packed.words + e * kBytes / 4);
    }
  }
}

template <class T>
DEVICE Value<T> get(const T* source) {
  return load<1, 1>(source, 0, 1)[0];
}

/// Writes one value or, with `accumulate`, adds it.
template <class T>
DEVICE void put(T* target, Value<T> value, bool accumulate = false) {
  if (accumulate) {
    if constexpr (kIsInteger<T>) {
      value = add(value, get(target));
    } else {
      value += get(target);
    }
  }
  const Value<T> values[1] = {value};
  store<1, 1>(target, 0, 1, values);
}

/// Starts to copy `count` of `kCount` elements, which fill whole units of 16 aligned bytes, to shared memory.
template <int kCount, class T>
DEVICE void copyToShared(T* shared, const T* source, int count) {
  constexpr int kChunk = 16 / sizeof(T);
#pragma unroll
  for (int e = 0; e < kCount; e += kChunk) {
    if (e < count) startCopy(shared + e, source + e, least(count - e, kChunk) * int(sizeof(T)));
  }
}
