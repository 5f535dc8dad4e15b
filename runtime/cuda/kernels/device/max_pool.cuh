// Max pooling and its gradient (runtime/plan/ops/max_pool.h) over [outer, positions..., inner]. A thread has `kWidth`
// neighbours along `inner`, so with the channels last its accesses are 16 bytes wide. Windows that overlap find their
// elements in the caches. The host reads the part before the kernels.
#pragma once

namespace plait::cuda::device {

constexpr int kPoolThreads = 256;

struct PoolAxis {
  int image, windows, taps, stride, padding, dilation;
};

struct PoolArguments {
  long long vectors;  ///< Of the result: one for each thread.
  long long inner;
  PoolAxis axes[3];  ///< With fewer than three, the last ones.
  void* image;
  void* values;
  int* indices;
};

}  // namespace plait::cuda::device

#ifdef PLAIT_DEVICE_CODE

#include <vectors.cuh>

namespace plait::cuda::device {

/// Where a thread's vector lies in the result, whose positions along each axis `extent` gives.
template <int kAxes, int kWidth>
struct PoolPlace {
  i64 element;  ///< In the whole result.
  i64 outer;
  i64 inner;
  int at[3] = {};

  DEVICE PoolPlace(const PoolArguments& a, i64 vector, int PoolAxis::* extent)
      : element(vector * kWidth), outer(vector), inner(takeDigit(outer, a.inner / kWidth) * kWidth) {
#pragma unroll
    for (int i = 2; i >= 3 - kAxes; --i) at[i] = int(takeDigit<i64>(outer, a.axes[i].*extent));
  }
};

/// Axis `i`, with constants in place of those that the call lacks.
template <int kAxes>
DEVICE PoolAxis poolAxis(const PoolArguments& a, int i) {
  return i < 3 - kAxes ? PoolAxis{1, 1, 1, 1, 0, 1} : a.axes[i];
}

/// Calls `visit` with each position of the image that a window meets along one axis.
template <class Visit>
DEVICE void forTaps(const PoolAxis& axis, int window, Visit visit) {
  for (int tap = 0, at = window * axis.stride - axis.padding; tap < axis.taps; ++tap, at += axis.dilation) {
    if (at >= 0 && at < axis.image) visit(at);
  }
}

/// Calls `visit` with each window whose span holds a position of the image along one axis.
template <class Visit>
DEVICE void forWindows(const PoolAxis& axis, int at, Visit visit) {
  const int padded = at + axis.padding;
  const int reach = (axis.taps - 1) * axis.dilation;
  for (int window = least(quotient(padded, axis.stride), axis.windows - 1);
       window >= 0 && window * axis.stride + reach >= padded; --window)
    visit(window);
}

template <class T, int kAxes, int kWidth>
DEVICE void poolLargest(const PoolArguments& a) {
  followPreviousKernel();
  const i64 vector = i64(blockIdx.x) * kPoolThreads + threadIdx.x;
  if (vector >= a.vectors) return;
  const PoolPlace<kAxes, kWidth> place(a, vector, &PoolAxis::windows);
  const PoolAxis depth = poolAxis<kAxes>(a, 0), height = poolAxis<kAxes>(a, 1), width = poolAxis<kAxes>(a, 2);
  const T* image =
      static_cast<const T*>(a.image) + place.outer * (depth.image * height.image * width.image) * a.inner + place.inner;
  float best[kWidth];
  int chosen[kWidth];
#pragma unroll
  for (int e = 0; e < kWidth; ++e) {
    best[e] = -infinity();
    chosen[e] = -1;
  }
  forTaps(depth, place.at[0], [&](int z) {
    forTaps(height, place.at[1], [&](int y) {
      forTaps(width, place.at[2], [&](int x) {
        const int position = (z * height.image + y) * width.image + x;
        const auto met = load<kWidth, kWidth>(image + position * a.inner, 1, kWidth);
#pragma unroll
        for (int e = 0; e < kWidth; ++e) {
          const bool wins = met[e] > best[e] || met[e] != met[e] || chosen[e] < 0;
          best[e] = wins ? met[e] : best[e];
          chosen[e] = wins ? position : chosen[e];
        }
      });
    });
  });
  i64 indices[kWidth];
#pragma unroll
  for (int e = 0; e < kWidth; ++e) indices[e] = chosen[e];
  store<kWidth, kWidth>(static_cast<T*>(a.values) + place.element, 1, kWidth, best);
  store<kWidth, (kWidth < 4 ? kWidth : 4)>(a.indices + place.element, 1, kWidth, indices);
}

/// Each element of the image asks the windows around it, in a fixed order, and so needs no atomics.
template <class T, int kAxes, int kWidth>
DEVICE void poolGradient(const PoolArguments& a) {
  followPreviousKernel();
  const i64 vector = i64(blockIdx.x) * kPoolThreads + threadIdx.x;
  if (vector >= a.vectors) return;
  const PoolPlace<kAxes, kWidth> place(a, vector, &PoolAxis::image);
  const PoolAxis depth = poolAxis<kAxes>(a, 0), height = poolAxis<kAxes>(a, 1), width = poolAxis<kAxes>(a, 2);
  const int position = (place.at[0] * height.image + place.at[1]) * width.image + place.at[2];
  float sums[kWidth] = {};
  forWindows(depth, place.at[0], [&](int z) {
    forWindows(height, place.at[1], [&](int y) {
      const i64 line = ((place.outer * depth.windows + z) * height.windows + y) * width.windows;
      forWindows(width, place.at[2], [&](int x) {
        const i64 element = (line + x) * a.inner + place.inner;
        const auto chosen = load<kWidth, (kWidth < 4 ? kWidth : 4)>(a.indices + element, 1, kWidth);
        const auto values = load<kWidth, kWidth>(static_cast<const T*>(a.values) + element, 1, kWidth);
#pragma unroll
        for (int e = 0; e < kWidth; ++e) {
          if (int(chosen[e]) == position) sums[e] += values[e];
        }
      });
    });
  });
  store<kWidth, kWidth>(static_cast<T*>(a.image) + place.element, 1, kWidth, sums);
}

}  // namespace plait::cuda::device

#endif
