// cuDNN's convolutions, behind an interface of plain values. They live in the module that `library.h` opens.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>

#include "runtime/plan/ops/convolution.h"

namespace plait::cuda {

/// A little speed is not worth more memory than this.
constexpr int64_t kMaxEngineWorkspaceBytes = int64_t{64} << 20;

/// The kernels for one shape on one GPU. They give the same bits in every run.
class LibraryConvolution {
 public:
  virtual ~LibraryConvolution() = default;
  virtual int64_t workspaceBytes() const = 0;
  /// `filters` is the weight as [outputs, taps..., channels of a group]. Overwrites the result. Can be captured.
  virtual void enqueue(void* image, void* filters, void* features, void* workspace, cudaStream_t stream) = 0;
};

/// A cuDNN handle. No two of the convolutions that it makes may run at once. Their tensors are bf16 for that precision,
/// and else f32.
class ConvolutionLibrary {
 public:
  /// By their place in the order of cuDNN's heuristics, which is the same in every run of one version.
  using Engines = std::map<int64_t, std::shared_ptr<LibraryConvolution>>;

  virtual ~ConvolutionLibrary() = default;
  /// What cuDNN picks by itself. Null if it has nothing that will do.
  virtual std::shared_ptr<LibraryConvolution> usual(const plan::ConvolutionShape& shape, plan::Precision precision) = 0;
  /// Up to `count` others that are worth timing, from the place `first` on.
  virtual Engines engines(const plan::ConvolutionShape& shape, plan::Precision precision, int64_t first,
                          size_t count) = 0;
};

/// The entry point `plaitOpenConvolutions`, for the current device.
using OpenConvolutions = void(std::unique_ptr<ConvolutionLibrary>& result);

}  // namespace plait::cuda
