// Convolutions through cuDNN's graph interface, which offers each of its engines and tile sizes apart.
#pragma once

#include <vector>

#include "runtime/cuda/cudnn/convolution.h"
#include "runtime/cuda/cudnn/handles.h"

namespace plait::cuda {

using CudnnHandle = std::shared_ptr<cudnnContext>;

/// As cuDNN orders them: the tensors are [batch or outputs, channels, positions...], with two or three axes.
template <class Integer>
struct ConvolutionDims {
  explicit ConvolutionDims(const plan::ConvolutionShape& shape) {
    const auto append = [](std::vector<Integer>& list, auto... values) {
      (list.push_back(static_cast<Integer>(values)), ...);
    };
    append(image, shape.batch, shape.channels);
    append(features, shape.batch, shape.outputs);
    append(filters, shape.outputs, shape.groupChannels());
    for (size_t i = shape.axes[0] == plan::ConvolutionShape::Axis() ? 1 : 0; i < shape.axes.size(); ++i) {
      const plan::ConvolutionShape::Axis& axis = shape.axes[i];
      append(image, axis.image);
      append(features, axis.features);
      append(filters, axis.taps);
      append(strides, axis.stride);
      append(paddings, axis.padding);
      append(dilations, axis.dilation);
    }
  }

  std::vector<Integer> image, features, filters, strides, paddings, dilations;
};

/// See `ConvolutionLibrary::engines`.
ConvolutionLibrary::Engines convolutionEngines(const CudnnHandle& handle, const plan::ConvolutionShape& shape,
                                               plan::Precision precision, int64_t first, size_t count);

}  // namespace plait::cuda
