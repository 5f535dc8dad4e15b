// Copies a convolution's image and weight into the layouts of runtime/cuda/kernels/packed_convolution.h. No tensor has
// 2^31 elements, since cuDNN would not take it. The host reads the part before the kernels.
#pragma once

namespace plait::cuda::device {

constexpr int kPackingThreads = 128;

/// The packed position p has the image's from p × fold - shift on, and the packed tap t the weight's from t × fold on.
struct PackingAxis {
  int fold, shift, image, packedImage, taps, packedTaps;
};

/// A packed channel counts [place within each axis's fold..., channel], and then padding.
struct PackingArguments {
  int items;  ///< One for each thread.
  int channels, packedChannels;
  PackingAxis axes[3];
  bool accumulate;
  void* original;
  void* packed;
};

}  // namespace plait::cuda::device

#ifdef PLAIT_DEVICE_CODE

#include <vectors.cuh>

namespace plait::cuda::device {

struct PackedChannel {
  int channel, x, y, z;

  DEVICE PackedChannel(const PackingArguments& a, int packed)
      : channel(takeDigit(packed, a.channels)),
        x(takeDigit(packed, a.axes[2].fold)),
        y(takeDigit(packed, a.axes[1].fold)),
        z(packed) {}

  DEVICE bool isPadding(const PackingArguments& a) const { return z >= a.axes[0].fold; }

  /// Goes on to the next without dividing.
  DEVICE void advance(const PackingArguments& a) {
    if (++channel < a.channels) return;
    channel = 0;
    if (++x < a.axes[2].fold) return;
    x = 0;
    if (++y < a.axes[1].fold) return;
    y = 0;
    ++z;
  }
};

/// A thread writes `kWidth` channels of one position.
template <class T, int kWidth>
DEVICE void packImage(const PackingArguments& a) {
  followPreviousKernel();
  const u32 item = blockIdx.x * kPackingThreads + threadIdx.x;
  if (item >= u32(a.items)) return;
  int sample = int(item);
  PackedChannel from(a, takeDigit(sample, a.packedChannels / kWidth) * kWidth);
  int first[3];
#pragma unroll
  for (int i = 2; i >= 0; --i) first[i] = takeDigit(sample, a.axes[i].packedImage) * a.axes[i].fold - a.axes[i].shift;
  const u32 depth = a.axes[0].image, height = a.axes[1].image, width = a.axes[2].image;
  float values[kWidth];
#pragma unroll
  for (int e = 0; e < kWidth; ++e, from.advance(a)) {
    // A negative position wraps round to a large one.
    const u32 z = first[0] + from.z, y = first[1] + from.y, x = first[2] + from.x;
    const u32 element = (((sample * depth + z) * height + y) * width + x) * a.channels + from.channel;
    const bool inside = !from.isPadding(a) && z < depth && y < height && x < width;
    values[e] = inside ? get(static_cast<const T*>(a.original) + element) : 0;
  }
  store<kWidth, kWidth>(static_cast<T*>(a.packed) + item * kWidth, 1, kWidth, values);
}

/// Copies the weight to the filters, or with `kBack` its gradient from there. A thread has all taps of one output and
/// packed channel: those are neighbours in the weight, and the threads of a warp are neighbours in the filters.
template <class T, bool kBack>
DEVICE void moveFilters(const PackingArguments& a) {
  followPreviousKernel();
  const u32 item = blockIdx.x * kPackingThreads + threadIdx.x;
  if (item >= u32(a.items)) return;
  int output = int(item);
  const int channel = takeDigit(output, a.packedChannels);
  const PackedChannel from(a, channel);
  const PackingAxis &depth = a.axes[0], &height = a.axes[1], &width = a.axes[2];
  T* filter = static_cast<T*>(a.packed) + channel +
              output * depth.packedTaps * height.packedTaps * width.packedTaps * a.packedChannels;
  for (int i = 0, z = from.z; i < depth.packedTaps; ++i, z += depth.fold) {
    for (int j = 0, y = from.y; j < height.packedTaps; ++j, y += height.fold) {
      for (int k = 0, x = from.x; k < width.packedTaps; ++k, x += width.fold, filter += a.packedChannels) {
        if (from.isPadding(a) || z >= depth.taps || y >= height.taps || x >= width.taps) {
          if constexpr (!kBack) put(filter, 0);
          continue;
        }
        const int element =
            (((output * a.channels + from.channel) * depth.taps + z) * height.taps + y) * width.taps + x;
        if constexpr (kBack) {
          put(static_cast<float*>(a.original) + element, get(filter), a.accumulate);
        } else {
          *filter = static_cast<const T*>(a.original)[element];
        }
      }
    }
  }
}

}  // namespace plait::cuda::device

#endif
