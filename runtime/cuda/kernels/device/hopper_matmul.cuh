// A bf16 matmul for compute capability 9.0. One block stays on each multiprocessor, and its warps form a pipeline:
//
//   one warp fetches    ─ stages ─▶   eight multiply    ─ staging ─▶   three finish: they store the product,
//   boxes of a and b                  a 128 × 256 tile                 and run the epilogue on it
//
// So a tile's epilogue and its memory traffic run beside the next tile's products. runtime/plan/epilogue.h says what an
// epilogue is. More warps would leave a thread too few registers for the widest product instruction.
#pragma once

#include <hopper_finish.cuh>
#include <hopper_multiply.cuh>

namespace plait::cuda::hopper {

struct NoEpilogue {
  static constexpr int kSlices = 1;
  struct Arguments {};
};

template <class V>
struct Parameters {
  Product product;
  typename V::Epilogue::Arguments epilogue;
};

template <class V>
DEVICE void matmul(const Parameters<V>& parameters) {
  const Product& p = parameters.product;
  const Memory<V> memory;
  if (threadIdx.x == 0) {
    prefetchMap(p.a);
    prefetchMap(p.b);
    prefetchMap(p.cBoxes);
    for (int stage = 0; stage < V::kStages; ++stage) {
      memory.stageFull(stage).init(1);
      memory.stageFree(stage).init(kMultiplyingWarps * kCluster);
    }
    memory.stagingFull().init(kMultiplyingWarps);
    memory.stagingFree().init(kFinishingWarps);
  }
  publishBarriers();
  awaitPreviousKernel();
  if constexpr (V::kGrouping != Grouping::None) {
    for (int group = threadIdx.x; group <= p.groups; group += kThreads)
      writeSharedWord(memory.offset(group), group == 0 ? 0 : p.groupEnds[group - 1]);
  }
  __syncthreads();

  // A block starts with 168 registers for each thread.
  constexpr int kMoreToMultiply = V::kFloats ? 64 : 16;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), thread = threadIdx.x - 32 * kMultiplyingWarps;
  if (warp < kMultiplyingWarps) {
    takeRegisters<168 + kMoreToMultiply>();
    multiply(p, memory);
  } else {
    keepRegisters<168 - 2 * kMoreToMultiply>();
    if (warp == kMultiplyingWarps + kFinishingWarps) {
      if (thread % 32 == 0) fetchOperands(p, memory);
    } else if constexpr (sizeof parameters.epilogue == sizeof(NoEpilogue::Arguments)) {
      finishWithoutEpilogue(p, memory, thread);
    } else {
      EpilogueThread<V>(p, parameters.epilogue, memory, thread).run();
    }
  }
}

}  // namespace plait::cuda::hopper
