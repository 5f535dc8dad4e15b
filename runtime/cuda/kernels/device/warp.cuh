// What the 32 lanes of a warp do together: a vote, and products on the tensor cores. All of them must make each call.
// The tests replace this file, as they do hardware.cuh.
//
// A warp holds an 8 × 8 matrix of bf16 in one register: lane l has row l / 4, and in it columns 2 (l % 4) and the next.
// Of TF32 it holds 8 × 4, and lane l has column l % 4.
#pragma once

#include <hardware.cuh>

/// Bit l is lane l's `yes`.
DEVICE unsigned vote(bool yes) { return __ballot_sync(~0u, yes); }

DEVICE int lowestBit(unsigned bits) { return __ffs(bits) - 1; }
DEVICE int countBits(unsigned bits) { return __popc(bits); }

/// Reads four 8 × 8 matrices from shared memory. Lane l names the 16 bytes of row l % 8 of matrix l / 8.
template <bool kTransposed>
DEVICE void loadMatrices(unsigned (&matrices)[4], const void* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(address)
                 : "memory");
  }
}

/// From the bits of an f32 to those of the nearest TF32.
DEVICE unsigned roundToTf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(asFloat(bits)));
  return bits;
}

/// Adds a bᵀ to a 16 × 8 matrix of floats, of which a lane has two in the `upper` half and two in the `lower`, placed
/// as bf16 is. `a` is four matrices of `T`: its upper left, lower left, upper right and lower right. b is two: its left
/// and right. A `T` of two bytes is bf16, and one of four TF32.
template <class T = unsigned short>
DEVICE void multiplyAdd(float* upper, float* lower, const unsigned (&a)[4], unsigned bLeft, unsigned bRight) {
  if constexpr (sizeof(T) == 4) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(bLeft), "r"(bRight));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(bLeft), "r"(bRight));
  }
}
