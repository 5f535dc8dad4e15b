// Everything that only a GPU can do, for compute capability 8.0 and later. The other device files are plain C++ on top
// of this one, so the tests can replace it and run them on the host.
#pragma once

#define DEVICE __device__ __forceinline__
/// Takes a block's threads, and optionally how many blocks must find registers on one multiprocessor.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

constexpr bool kHasClusters = __CUDA_ARCH__ >= 900;

/// Must come before any access to tensors: a kernel may start while the stream's previous one still runs.
DEVICE void followPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE char* sharedMemory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

DEVICE void syncWarp() { __syncwarp(); }
DEVICE void syncBlock() { __syncthreads(); }

DEVICE void syncCluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

/// Returns when all blocks of the cluster have started, and orders no accesses.
DEVICE void meetCluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same place in the shared memory of another block of the cluster.
DEVICE void* inPeer(void* shared, unsigned rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
  return shared;
}

/// The whole warp must call these.
template <class T>
DEVICE T fromLane(T value, int lane) {
  return __shfl_sync(~0u, value, lane);
}
template <class T>
DEVICE T fromLaneXor(T value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

/// Starts to fill 16 bytes of shared memory with `bytes` from global memory and then zeros.
DEVICE void startCopy(void* shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(bytes)
               : "memory");
}
DEVICE void finishCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Adds without waiting for the old values. Four of them must be aligned to 16 bytes.
template <int kCount>
DEVICE void addToMemory(float* target, const float (&values)[kCount]) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kCount == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
                 : "memory");
    return;
  }
#endif
  for (int e = 0; e < kCount; ++e) atomicAdd(target + e, values[e]);
}

/// One access of 1, 2 or 4 aligned words.
template <int kWords>
DEVICE void readWords(unsigned* words, const void* source) {
  if constexpr (kWords == 4) {
    const uint4 value = *static_cast<const uint4*>(source);
    words[0] = value.x, words[1] = value.y, words[2] = value.z, words[3] = value.w;
  } else if constexpr (kWords == 2) {
    const uint2 value = *static_cast<const uint2*>(source);
    words[0] = value.x, words[1] = value.y;
  } else {
    words[0] = *static_cast<const unsigned*>(source);
  }
}
template <int kWords>
DEVICE void writeWords(void* global, const unsigned* words) {
  // The compiler splits a plain vector store where a branch beside it stores the same values one by one.
  if constexpr (kWords == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3])
                 : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(global), "r"(words[0]), "r"(words[1]) : "memory");
  } else {
    *static_cast<unsigned*>(global) = words[0];
  }
}

DEVICE float asFloat(unsigned bits) { return __uint_as_float(bits); }
DEVICE unsigned asBits(float value) { return __float_as_uint(value); }

DEVICE unsigned roundToBf16Pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// The formats E4M3 and E5M2, which saturate. The back end refuses FP8 plans on GPUs that cannot convert them.
template <int kExponentBits>
DEVICE unsigned roundToFloat8Pair(float low, float high) {
  unsigned short pair = 0;
#if __CUDA_ARCH__ >= 890
  if constexpr (kExponentBits == 4) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
#else
  __trap();
#endif
  return pair;
}

/// The low or the high one of a pair. The compiler shares the conversion of the pair between the two.
template <int kExponentBits>
DEVICE float widenFloat8(unsigned short pair, bool high) {
  unsigned halves = 0;
#if __CUDA_ARCH__ >= 890
  if constexpr (kExponentBits == 4) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
  }
#else
  __trap();
#endif
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(high ? halves >> 16 : halves)));
  return value;
}

#define PLAIT_UNARY(name, instruction)     \
  DEVICE float name(float x) {             \
    asm(instruction " %0, %0;" : "+f"(x)); \
    return x;                              \
  }
#define PLAIT_BINARY(name, instruction)                 \
  DEVICE float name(float x, float y) {                 \
    asm(instruction " %0, %0, %1;" : "+f"(x) : "f"(y)); \
    return x;                                           \
  }
PLAIT_UNARY(roughExp2, "ex2.approx.ftz.f32")
PLAIT_UNARY(roughInverse, "rcp.approx.ftz.f32")
PLAIT_UNARY(roughTanh, "tanh.approx.f32")
PLAIT_BINARY(minOrNan, "min.NaN.f32")
PLAIT_BINARY(maxOrNan, "max.NaN.f32")
