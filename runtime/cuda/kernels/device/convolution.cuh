// Convolutions by their definition (runtime/plan/ops/convolution.h), for what cuDNN does not take. The host reads the
// part before the kernels.
#pragma once

namespace plait::cuda::device {

constexpr int kConvolutionThreads = 128;

struct ConvolutionAxis {
  long long image, features, taps, stride, padding, dilation;
};

struct ConvolutionArguments {
  long long batch, groups, groupChannels, groupOutputs;
  long long imagePositions, featurePositions, taps;
  ConvolutionAxis axes[3];
  bool accumulate;
  void* image;
  void* weight;
  void* features;
};

}  // namespace plait::cuda::device

#ifdef PLAIT_DEVICE_CODE

#include <reductions.cuh>

namespace plait::cuda::device {

/// The image's row that `tap` meets for a row of the features, or -1.
DEVICE i64 imageRow(const ConvolutionArguments& a, i64 row, i64 tap) {
  i64 place = 0;
  i64 scale = 1;
  for (int i = 2; i >= 0; --i) {
    const ConvolutionAxis& axis = a.axes[i];
    const i64 at =
        takeDigit(row, axis.features) * axis.stride + takeDigit(tap, axis.taps) * axis.dilation - axis.padding;
    if (at < 0 || at >= axis.image) return -1;
    place += at * scale;
    scale *= axis.image;
  }
  return row * scale + place;
}

/// The inverse.
DEVICE i64 featureRow(const ConvolutionArguments& a, i64 row, i64 tap) {
  i64 place = 0;
  i64 scale = 1;
  for (int i = 2; i >= 0; --i) {
    const ConvolutionAxis& axis = a.axes[i];
    const i64 at = takeDigit(row, axis.image) + axis.padding - takeDigit(tap, axis.taps) * axis.dilation;
    if (at < 0 || at % axis.stride != 0 || at / axis.stride >= axis.features) return -1;
    place += at / axis.stride * scale;
    scale *= axis.features;
  }
  return row * scale + place;
}

DEVICE i64 convolutionThread() { return i64(blockIdx.x) * kConvolutionThreads + threadIdx.x; }

/// A thread for each element.
template <class T>
DEVICE void computeFeatures(const ConvolutionArguments& a) {
  followPreviousKernel();
  i64 row = convolutionThread();
  if (row >= a.batch * a.featurePositions * a.groups * a.groupOutputs) return;
  const i64 output = takeDigit(row, a.groups * a.groupOutputs);
  const T* weight = static_cast<const T*>(a.weight) + output * a.groupChannels * a.taps;
  float sum = 0;
  for (i64 tap = 0; tap < a.taps; ++tap) {
    const i64 place = imageRow(a, row, tap);
    if (place < 0) continue;
    const T* image = static_cast<const T*>(a.image) + (place * a.groups + output / a.groupOutputs) * a.groupChannels;
    for (i64 c = 0; c < a.groupChannels; ++c) sum += get(image + c) * get(weight + c * a.taps + tap);
  }
  put(static_cast<T*>(a.features) + convolutionThread(), sum);
}

/// A thread for each element.
template <class T>
DEVICE void computeImage(const ConvolutionArguments& a) {
  followPreviousKernel();
  i64 row = convolutionThread();
  if (row >= a.batch * a.imagePositions * a.groups * a.groupChannels) return;
  const i64 channel = takeDigit(row, a.groupChannels);
  const i64 group = takeDigit(row, a.groups);
  const T* weight = static_cast<const T*>(a.weight) + (group * a.groupOutputs * a.groupChannels + channel) * a.taps;
  float sum = 0;
  for (i64 tap = 0; tap < a.taps; ++tap) {
    const i64 place = featureRow(a, row, tap);
    if (place < 0) continue;
    const T* features = static_cast<const T*>(a.features) + (place * a.groups + group) * a.groupOutputs;
    for (i64 o = 0; o < a.groupOutputs; ++o)
      sum += get(features + o) * get(weight + o * a.groupChannels * a.taps + tap);
  }
  put(static_cast<T*>(a.image) + convolutionThread(), sum);
}

/// A block for each element. Needs 8 bytes of shared memory for each warp.
template <class T>
DEVICE void computeWeight(const ConvolutionArguments& a) {
  followPreviousKernel();
  i64 output = blockIdx.x;
  const i64 tap = takeDigit(output, a.taps);
  const i64 channel = takeDigit(output, a.groupChannels);
  const T* image = static_cast<const T*>(a.image) + output / a.groupOutputs * a.groupChannels + channel;
  const T* features = static_cast<const T*>(a.features) + output;
  float sum = 0;
  for (i64 row = threadIdx.x; row < a.batch * a.featurePositions; row += kConvolutionThreads) {
    const i64 place = imageRow(a, row, tap);
    if (place >= 0)
      sum += get(image + place * a.groups * a.groupChannels) * get(features + row * a.groups * a.groupOutputs);
  }
  sum = sumOverBlock<kConvolutionThreads>(sum, sharedMemory());
  if (threadIdx.x == 0) put(static_cast<float*>(a.weight) + blockIdx.x, sum, a.accumulate);
}

}  // namespace plait::cuda::device

#endif
