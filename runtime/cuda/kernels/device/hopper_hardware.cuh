// The instructions of compute capability 9.0 that the Hopper matmul uses. Shared memory is named by 32-bit addresses.
//
// This file may follow any plan's prelude, so it includes none of the headers from which preludes are made.
#pragma once

#include <hopper_arguments.cuh>

#ifndef DEVICE
#define DEVICE __device__ __forceinline__
#endif

namespace plait::cuda::hopper {

using Shared = unsigned;

struct Words {
  unsigned at[4];
};

DEVICE Shared sharedStart() {
  extern __shared__ __align__(1024) char swizzledMemory[];
  return Shared(__cvta_generic_to_shared(swizzledMemory));
}

DEVICE Words readShared(Shared from) {
  Words words;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(from));
  return words;
}
DEVICE unsigned readSharedWord(Shared from) {
  unsigned word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from));
  return word;
}
DEVICE void writeSharedWord(Shared to, unsigned word) { asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word)); }
DEVICE void writeSharedPair(Shared to, unsigned x, unsigned y) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(x), "r"(y));
}
DEVICE void clearShared(Shared to) { asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(to)); }

/// Writes four 8 × 8 matrices of bf16. Lane l names the 16 bytes of row l % 8 of matrix l / 8.
DEVICE void storeMatrices(Shared row, const Words& matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(matrices.at[0]),
               "r"(matrices.at[1]), "r"(matrices.at[2]), "r"(matrices.at[3]));
}

DEVICE void writeGlobal(void* to, const Words& words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.at[0]), "r"(words.at[1]),
               "r"(words.at[2]), "r"(words.at[3])
               : "memory");
}

/// Adds four floats, without waiting for the old ones.
DEVICE void addToGlobal(void* to, const Words& floats) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(__uint_as_float(floats.at[0])),
               "f"(__uint_as_float(floats.at[1])), "f"(__uint_as_float(floats.at[2])),
               "f"(__uint_as_float(floats.at[3]))
               : "memory");
}

template <bool kRelu>
DEVICE unsigned packBf16(float low, float high) {
  unsigned pair;
  if constexpr (kRelu) {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// An `mbarrier`. A phase ends when all arrivals and all expected bytes have come, and the next then starts.
struct Barrier {
  Shared address;

  DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  /// At the same barrier of the cluster's block `rank`.
  DEVICE void arriveIn(unsigned rank) const {
    asm volatile(
        "{ .reg .b32 peer; mapa.shared::cluster.u32 peer, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [peer]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }
  DEVICE void arriveExpecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Whether a phase of this parity has just ended. On a new barrier, an odd one has.
  DEVICE bool hasEnded(unsigned parity) const {
    unsigned ended;
    asm volatile(
        "{ .reg .pred ended; mbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2; selp.b32 %0, 1, 0, ended; }"
        : "=r"(ended)
        : "r"(address), "r"(parity)
        : "memory");
    return ended != 0;
  }
  DEVICE void wait(unsigned parity) const {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1, 10000000; "
        "@!ended bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Makes new barriers known to the copy engine and to the whole cluster, all of whose threads must call it.
DEVICE void publishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}

template <int kId, int kCount>
DEVICE void syncSomeThreads() {
  asm volatile("bar.sync %0, %1;" ::"n"(kId), "n"(kCount) : "memory");
}

/// Lets the tensor cores and the copy engine see this thread's writes to shared memory.
DEVICE void publishWrites() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void awaitPreviousKernel() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

DEVICE void prefetchMap(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Starts to copy a box, with zeros for what lies outside the tensor. With `kToBoth`, both blocks of the cluster get
/// it, and both their barriers its bytes.
template <bool kToBoth>
DEVICE void fetchBox(Shared to, const TensorMap& map, int dense, int other, int group, Barrier landed) {
  if constexpr (kToBoth) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(dense), "r"(other), "r"(group), "r"(landed.address), "h"((unsigned short)3)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(&map), "r"(dense), "r"(other), "r"(group), "r"(landed.address)
        : "memory");
  }
}

/// Starts to copy a box to global memory or, with `add`, to add it to what is there.
DEVICE void storeBox(Shared from, const TensorMap& map, int dense, int other, int group, bool add) {
  if (add) {
    asm volatile(
        "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.tile.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
        "r"(dense), "r"(other), "r"(group), "r"(from)
        : "memory");
  } else {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.tile.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
                 "r"(dense), "r"(other), "r"(group), "r"(from)
                 : "memory");
  }
}
DEVICE void closeStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Until the closed ones have read their shared memory.
DEVICE void awaitStores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/// For each thread of a warpgroup, which is four warps. What some give up, others can take.
template <int kCount>
DEVICE void takeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
DEVICE void keepRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// A warpgroup's 64 × 256 sums. A warp has 16 rows. Of each 8 columns j, lane l has 2 (l % 4) and the next: at 4 j
/// those of row l / 4, and at 4 j + 2 those of the row 8 further down.
using Accumulators = float[128];

/// Describes swizzled boxes that lie one after another, from `start` on, to the tensor cores.
DEVICE unsigned long long describeBoxes(Shared start) {
  constexpr unsigned long long kNextBox = kBox * kBox * 2 / 16, kNextEightRows = 8 * kBox * 2 / 16, kSwizzle128 = 1;
  return (start & 0x3ffff) >> 4 | kNextBox << 16 | kNextEightRows << 32 | kSwizzle128 << 62;
}

#define PLAIT_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define PLAIT_16(i) PLAIT_4(i), PLAIT_4(i + 4), PLAIT_4(i + 8), PLAIT_4(i + 12)
#define PLAIT_64(i) PLAIT_16(i), PLAIT_16(i + 16), PLAIT_16(i + 32), PLAIT_16(i + 48)

/// Starts sums = a[64, 16] b[16, 256], or with `add` adds that. An operand is `kTurned` unless its dense axis is k.
template <bool kTurnedA, bool kTurnedB>
DEVICE void startProduct(Accumulators& sums, unsigned long long a, unsigned long long b, bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
      "%128, %129, add, 1, 1, %131, %132; }"
      : PLAIT_64(0), PLAIT_64(64)
      : "l"(a), "l"(b), "r"(int(add)), "n"(int(kTurnedA)), "n"(int(kTurnedB)));
}

/// The products between these two form a batch.
DEVICE void openProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void closeProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

DEVICE void awaitAllButLastBatch() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }
DEVICE void awaitSums(Accumulators& sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // No use of a sum may move above the wait.
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum));
}

#undef PLAIT_4
#undef PLAIT_16
#undef PLAIT_64

}  // namespace plait::cuda::hopper
