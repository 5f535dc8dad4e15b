// The instructions of compute capability 9.0 for copies and waits. Shared memory is named by 32-bit addresses.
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
DEVICE void writeShared(Shared to, const Words& words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.at[0]), "r"(words.at[1]),
               "r"(words.at[2]), "r"(words.at[3]));
}
DEVICE void clearShared(Shared to) { asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(to)); }

/// Writes four 8 × 8 matrices of bf16. Lane l names the 16 bytes of row l % 8 of matrix l / 8.
DEVICE void storeMatrices(Shared row, const Words& matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(matrices.at[0]),
               "r"(matrices.at[1]), "r"(matrices.at[2]), "r"(matrices.at[3]));
}

DEVICE Words readMatrices(Shared row) {
  Words matrices;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices.at[0]), "=r"(matrices.at[1]), "=r"(matrices.at[2]), "=r"(matrices.at[3])
               : "r"(row));
  return matrices;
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

/// The same from a tensor with four axes.
DEVICE void fetchBox(Shared to, const TensorMap& map, const int (&at)[4], Barrier landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(landed.address)
      : "memory");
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

/// As `fetchBox`, for consecutive bytes.
DEVICE void fetchBytes(Shared to, const void* from, int bytes, Barrier landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(landed.address)
               : "memory");
}
/// As `storeBox`, for consecutive bytes. With `add` they are floats.
DEVICE void storeBytes(Shared from, void* to, int bytes, bool add) {
  if (add) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to), "r"(from),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
                 : "memory");
  }
}

DEVICE void closeStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Until the closed ones have read their shared memory.
DEVICE void awaitStores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/// A counter in global memory, by which blocks take turns at some data. One's stores, by the copy engine too, are seen
/// by the next.
struct Turns {
  int* counter;

  DEVICE void await(int turn) const {
    for (int now = -1; now != turn;)
      asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    asm volatile("fence.proxy.async.global;" ::: "memory");
  }
  /// Waits for this thread's closed stores first.
  DEVICE void passTo(int turn) const {
    asm volatile("cp.async.bulk.wait_group 0; st.release.gpu.global.b32 [%0], %1;" ::"l"(counter), "r"(turn)
                 : "memory");
  }
};

/// For each thread of a warpgroup, which is four warps. What some give up, others can take.
template <int kCount>
DEVICE void takeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
DEVICE void keepRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace plait::cuda::hopper
