// Stands in for runtime/cuda/kernels/device/hardware.cuh, so that the kernels compile for the host.
#pragma once

#include "../thread.h"

#define DEVICE inline
#define KERNEL(...) static void

inline plait::testing::EmulatedThread* const* runningThread;
#define SELF (**runningThread)
#define threadIdx (SELF.thread)
#define blockIdx (SELF.block)
#define gridDim (SELF.grid)

template <class Arguments>
void enter(void (*kernel)(Arguments), plait::testing::EmulatedThread* const* running, const void* argument,
           unsigned long bytes) {
  runningThread = running;
  if (bytes != sizeof(Arguments)) return SELF.fault("arguments of the wrong size");
  kernel(*static_cast<const Arguments*>(argument));
}

// <cmath> takes longer to compile than most kernels.
extern "C" float expf(float), expm1f(float), logf(float), log1pf(float), sqrtf(float), tanhf(float), erff(float),
    sinf(float), cosf(float), exp2f(float), fabsf(float), copysignf(float, float);
DEVICE float rsqrtf(float x) { return 1 / sqrtf(x); }

constexpr bool kHasClusters = EMULATE_CLUSTERS;

DEVICE void followPreviousKernel() {}
DEVICE char* sharedMemory() { return SELF.shared; }
DEVICE void syncWarp() { SELF.wait(plait::testing::EmulatedThread::Scope::Warp); }
DEVICE void syncBlock() { SELF.wait(plait::testing::EmulatedThread::Scope::Block); }
DEVICE void syncCluster() { SELF.wait(plait::testing::EmulatedThread::Scope::Cluster); }
DEVICE void meetCluster() { syncCluster(); }
DEVICE void* inPeer(void* shared, unsigned rank) { return SELF.inPeer(shared, rank); }

template <class T>
DEVICE T fromLane(T value, int lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = SELF.exchange(bits)[lane];
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}
template <class T>
DEVICE T fromLaneXor(T value, int mask) {
  return fromLane(value, threadIdx.x % 32 ^ mask);
}

DEVICE void expectAligned(const void* address, unsigned long bytes) {
  if (reinterpret_cast<unsigned long>(address) % bytes != 0) SELF.fault("a misaligned access");
}

DEVICE void startCopy(void* shared, const void* global, int bytes) {
  expectAligned(shared, 16);
  expectAligned(global, 16);
  SELF.startCopy(shared, global, bytes);
}
DEVICE void finishCopies() { SELF.finishCopies(); }

template <int kCount>
DEVICE void addToMemory(float* target, const float (&values)[kCount]) {
  expectAligned(target, sizeof(values));
  for (int e = 0; e < kCount; ++e) target[e] += values[e];
}

template <int kWords>
DEVICE void readWords(unsigned* words, const void* source) {
  static_assert(kWords == 1 || kWords == 2 || kWords == 4);
  expectAligned(source, 4 * kWords);
  __builtin_memcpy(words, source, 4 * kWords);
}
template <int kWords>
DEVICE void writeWords(void* global, const unsigned* words) {
  static_assert(kWords == 1 || kWords == 2 || kWords == 4);
  expectAligned(global, 4 * kWords);
  __builtin_memcpy(global, words, 4 * kWords);
}

DEVICE float asFloat(unsigned bits) { return __builtin_bit_cast(float, bits); }
DEVICE unsigned asBits(float value) { return __builtin_bit_cast(unsigned, value); }

DEVICE unsigned roundToBf16(float x) { return x != x ? 0x7fff : (asBits(x) + 0x7fff + (asBits(x) >> 16 & 1)) >> 16; }
DEVICE unsigned roundToBf16Pair(float low, float high) { return roundToBf16(high) << 16 | roundToBf16(low); }

/// The number that a code without a sign stands for, as if there were no codes for infinity and NaN.
template <int kExponentBits>
DEVICE float float8Number(unsigned code) {
  constexpr int kSteps = 128 >> kExponentBits, kBias = (1 << (kExponentBits - 1)) - 1;
  const int exponent = code / kSteps;
  const float fraction = float(code % kSteps) / kSteps;
  return exponent == 0 ? fraction * exp2f(1 - kBias) : (1 + fraction) * exp2f(exponent - kBias);
}

template <int kExponentBits>
DEVICE unsigned roundToFloat8(float x) {
  if (x != x) return 0x7f;
  unsigned low = 0, high = kExponentBits == 4 ? 0x7e : 0x7b;
  while (low < high) {
    const unsigned code = (low + high) / 2;
    const float between = (float8Number<kExponentBits>(code) + float8Number<kExponentBits>(code + 1)) / 2;
    fabsf(x) > between || (fabsf(x) == between && code % 2 == 1) ? low = code + 1 : high = code;
  }
  return (asBits(x) >> 31 << 7) | low;
}
template <int kExponentBits>
DEVICE unsigned roundToFloat8Pair(float low, float high) {
  return roundToFloat8<kExponentBits>(high) << 8 | roundToFloat8<kExponentBits>(low);
}
template <int kExponentBits>
DEVICE float widenFloat8(unsigned short pair, bool high) {
  const unsigned bits = pair >> (high ? 8 : 0) & 0xff, code = bits & 0x7f;
  const bool special = code >= (kExponentBits == 4 ? 0x7f : 0x7c);
  const float magnitude = special ? asFloat(code == 0x7c ? 0x7f800000 : 0x7fffffff) : float8Number<kExponentBits>(code);
  return bits == code ? magnitude : -magnitude;
}

DEVICE float roughExp2(float x) { return exp2f(x); }
DEVICE float roughInverse(float x) { return 1 / x; }
DEVICE float roughTanh(float x) { return tanhf(x); }
DEVICE float minOrNan(float x, float y) { return x != x || x < y ? x : y; }
DEVICE float maxOrNan(float x, float y) { return x != x || x > y ? x : y; }
