// `wgmma`: products that a warpgroup starts, and that the tensor cores compute while it goes on.
#pragma once

#include <hopper_hardware.cuh>

namespace plait::cuda::hopper {

/// A warpgroup's sums for 64 rows. A warp has 16 rows. Of each 8 columns j, lane l has 2 (l % 4) and the next: at 4 j
/// those of row l / 4, and at 4 j + 2 those of the row 8 further down.
template <int kColumns>
using Accumulators = float[kColumns / 2];

/// An operand in shared memory. Adding n to it moves it by 16 n bytes.
using Descriptor = unsigned long long;

/// Describes swizzled boxes that lie one after another, from `start` on, to the tensor cores.
DEVICE Descriptor describeBoxes(Shared start) {
  constexpr Descriptor kNextBox = kBox * kBox * 2 / 16, kNextEightRows = 8 * kBox * 2 / 16, kSwizzle128 = 1;
  return (start & 0x3ffff) >> 4 | kNextBox << 16 | kNextEightRows << 32 | kSwizzle128 << 62;
}

#define PLAIT_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define PLAIT_16(i) PLAIT_4(i), PLAIT_4(i + 4), PLAIT_4(i + 8), PLAIT_4(i + 12)
#define PLAIT_32(i) PLAIT_16(i), PLAIT_16(i + 16)
#define PLAIT_64(i) PLAIT_32(i), PLAIT_32(i + 32)
#define PLAIT_NAMES_32                                                                                             \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31"
#define PLAIT_NAMES_64                                                                                          \
  PLAIT_NAMES_32                                                                                                \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
  "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PLAIT_NAMES_128                                                                                             \
  PLAIT_NAMES_64                                                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, "     \
  "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, " \
  "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, "    \
  "%124, %125, %126, %127"
#define PLAIT_PRODUCT(columns, sums, add, operands, turned)                                  \
  "{ .reg .pred add; setp.ne.b32 add, " add ", 0; wgmma.mma_async.sync.aligned.m64n" columns \
  "k16.f32.bf16."                                                                            \
  "bf16 {" sums "}, " operands ", add, 1, 1, " turned "; }"

/// Starts sums = a[64, 16] b[16, columns], or with `add` adds that. An operand is `kTurned` unless its dense axis is k.
template <bool kTurnedA, bool kTurnedB, int kCount>
DEVICE void startProduct(float (&sums)[kCount], Descriptor a, Descriptor b, bool add) {
#define PLAIT_INPUTS "r"(int(add)), "l"(a), "l"(b), "n"(int(kTurnedA)), "n"(int(kTurnedB))
  if constexpr (kCount == 32) {
    asm volatile(PLAIT_PRODUCT("64", PLAIT_NAMES_32, "%32", "%33, %34", "%35, %36") : PLAIT_32(0) : PLAIT_INPUTS);
  } else if constexpr (kCount == 64) {
    asm volatile(PLAIT_PRODUCT("128", PLAIT_NAMES_64, "%64", "%65, %66", "%67, %68") : PLAIT_64(0) : PLAIT_INPUTS);
  } else {
    asm volatile(PLAIT_PRODUCT("256", PLAIT_NAMES_128, "%128", "%129, %130", "%131, %132")
                 : PLAIT_64(0), PLAIT_64(64)
                 : PLAIT_INPUTS);
  }
#undef PLAIT_INPUTS
}

/// The same with `a` in registers, as pairs of bf16 that are placed as eight sums are.
template <bool kTurnedA, bool kTurnedB, int kCount>
DEVICE void startProduct(float (&sums)[kCount], const Words& a, Descriptor b, bool add) {
  static_assert(!kTurnedA);
#define PLAIT_INPUTS "r"(int(add)), "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b), "n"(int(kTurnedB))
  if constexpr (kCount == 32) {
    asm volatile(PLAIT_PRODUCT("64", PLAIT_NAMES_32, "%32", "{%33, %34, %35, %36}, %37", "%38")
                 : PLAIT_32(0)
                 : PLAIT_INPUTS);
  } else {
    asm volatile(PLAIT_PRODUCT("128", PLAIT_NAMES_64, "%64", "{%65, %66, %67, %68}, %69", "%70")
                 : PLAIT_64(0)
                 : PLAIT_INPUTS);
  }
#undef PLAIT_INPUTS
}

#undef PLAIT_4
#undef PLAIT_16
#undef PLAIT_32
#undef PLAIT_64
#undef PLAIT_NAMES_32
#undef PLAIT_NAMES_64
#undef PLAIT_NAMES_128
#undef PLAIT_PRODUCT

/// The products between these two form a batch.
DEVICE void openProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void closeProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// The compiler does not know when the tensor cores use registers. No arithmetic on `sums` moves across this.
template <int kCount>
DEVICE void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int n = 0; n < kCount; ++n) asm volatile("" : "+f"(sums[n]));
}

/// Waits for all batches but the last `kPending`. `ready` are the sums that may be used afterwards.
template <int kPending = 0, class... Sums>
DEVICE void awaitBatches(Sums&... ready) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(ready), ...);
}

}  // namespace plait::cuda::hopper
