#include "runtime/cuda/cudnn/convolution.h"

#include <algorithm>
#include <vector>

#include "runtime/cuda/cudnn/convolution_engines.h"

namespace plait::cuda {
namespace {

using plan::ConvolutionShape;
using Result = ConvolutionShape::Result;

constexpr size_t kMaxWorkspaceBytes = size_t{1} << 30;
constexpr int kMaxAlgorithms = 16;

class CudnnConvolution final : public LibraryConvolution {
 public:
  CudnnConvolution(CudnnHandle handle, const ConvolutionShape& shape, plan::Precision precision)
      : result_(shape.result),
        math_(precision == plan::Precision::F32    ? CUDNN_FMA_MATH
              : precision == plan::Precision::TF32 ? CUDNN_DEFAULT_MATH
                                                   : CUDNN_TENSOR_OP_MATH),
        handle_(std::move(handle)) {
    const auto [image, features, filters, strides, paddings, dilations] = ConvolutionDims<int>(shape);
    const auto rank = static_cast<int>(image.size());
    const cudnnDataType_t type = precision == plan::Precision::BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    const std::string what = "describing a convolution";
    checkCudnn(cudnnSetTensorNdDescriptorEx(image_.get(), CUDNN_TENSOR_NHWC, type, rank, image.data()), what);
    checkCudnn(cudnnSetTensorNdDescriptorEx(features_.get(), CUDNN_TENSOR_NHWC, type, rank, features.data()), what);
    checkCudnn(cudnnSetFilterNdDescriptor(filters_.get(), type, CUDNN_TENSOR_NHWC, rank, filters.data()), what);
    checkCudnn(cudnnSetConvolutionNdDescriptor(window_.get(), rank - 2, paddings.data(), strides.data(),
                                               dilations.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
               what);
    checkCudnn(cudnnSetConvolutionGroupCount(window_.get(), static_cast<int>(shape.groups)), what);
    checkCudnn(cudnnSetConvolutionMathType(window_.get(), math_), what);
  }

  /// False if no algorithm will do. Those by transforms are left out, since they round much more.
  bool chooseAlgorithm() {
    switch (result_) {
      case Result::Features:
        return choose<cudnnConvolutionFwdAlgoPerf_t>(
            cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize, image_.get(),
            filters_.get(), features_.get(),
            {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM});
      case Result::Image:
        return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
            cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnGetConvolutionBackwardDataWorkspaceSize, filters_.get(),
            features_.get(), image_.get(), {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1});
      case Result::Weight:
        return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
            cudnnGetConvolutionBackwardFilterAlgorithm_v7, cudnnGetConvolutionBackwardFilterWorkspaceSize, image_.get(),
            features_.get(), filters_.get(), {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1});
    }
    return false;
  }

  int64_t workspaceBytes() const override { return static_cast<int64_t>(workspaceBytes_); }

  void enqueue(void* image, void* filters, void* features, void* workspace, cudaStream_t stream) override {
    checkCudnn(cudnnSetStream(handle_.get(), stream), "setting the stream");
    const float one = 1, zero = 0;
    const std::string what = "launching a convolution";
    switch (result_) {
      case Result::Features:
        return checkCudnn(cudnnConvolutionForward(handle_.get(), &one, image_.get(), image, filters_.get(), filters,
                                                  window_.get(), static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_),
                                                  workspace, workspaceBytes_, &zero, features_.get(), features),
                          what);
      case Result::Image:
        return checkCudnn(
            cudnnConvolutionBackwardData(handle_.get(), &one, filters_.get(), filters, features_.get(), features,
                                         window_.get(), static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_),
                                         workspace, workspaceBytes_, &zero, image_.get(), image),
            what);
      case Result::Weight:
        return checkCudnn(
            cudnnConvolutionBackwardFilter(handle_.get(), &one, image_.get(), image, features_.get(), features,
                                           window_.get(), static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_),
                                           workspace, workspaceBytes_, &zero, filters_.get(), filters),
            what);
    }
  }

 private:
  /// Takes the first of `allowed` in the order of cuDNN's heuristics.
  template <typename Estimate, typename Rank, typename Size, typename First, typename Second, typename Made>
  bool choose(Rank rank, Size size, First first, Second second, Made made, std::initializer_list<int> allowed) {
    std::vector<Estimate> estimates(kMaxAlgorithms);
    int count = 0;
    if (rank(handle_.get(), first, second, window_.get(), made, kMaxAlgorithms, &count, estimates.data()) !=
        CUDNN_STATUS_SUCCESS)
      return false;
    estimates.resize(count);
    for (const Estimate& estimate : estimates) {
      algorithm_ = estimate.algo;
      if (estimate.status == CUDNN_STATUS_SUCCESS && estimate.determinism == CUDNN_DETERMINISTIC &&
          std::ranges::count(allowed, algorithm_) > 0 &&
          size(handle_.get(), first, second, window_.get(), made, estimate.algo, &workspaceBytes_) ==
              CUDNN_STATUS_SUCCESS &&
          workspaceBytes_ <= kMaxWorkspaceBytes)
        return true;
    }
    return false;
  }

  Result result_;
  cudnnMathType_t math_;
  int algorithm_ = 0;
  size_t workspaceBytes_ = 0;
  CudnnHandle handle_;
  CudnnPointer<cudnnTensorStruct> image_ = createCudnn(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  CudnnPointer<cudnnTensorStruct> features_ = createCudnn(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  CudnnPointer<cudnnFilterStruct> filters_ = createCudnn(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  CudnnPointer<cudnnConvolutionStruct> window_ =
      createCudnn(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
};

/// Where the outputs do not fill the tensor cores' 16 bytes, cuDNN has been seen to round partial sums to bf16.
bool roundsPartialSums(const ConvolutionShape& shape, plan::Precision precision) {
  const bool depthwise = shape.groups > 1 && shape.groupChannels() == 1 && shape.groupOutputs() == 1;
  return precision == plan::Precision::BF16 && shape.result == Result::Weight && !depthwise &&
         shape.groupOutputs() % 8 != 0;
}

class Cudnn final : public ConvolutionLibrary {
 public:
  std::shared_ptr<LibraryConvolution> usual(const ConvolutionShape& shape, plan::Precision precision) override {
    if (roundsPartialSums(shape, precision)) return nullptr;
    auto convolution = std::make_shared<CudnnConvolution>(handle_, shape, precision);
    return convolution->chooseAlgorithm() ? convolution : nullptr;
  }

  Engines engines(const ConvolutionShape& shape, plan::Precision precision, int64_t first, size_t count) override {
    return roundsPartialSums(shape, precision) ? Engines()
                                               : convolutionEngines(handle_, shape, precision, first, count);
  }

 private:
  CudnnHandle handle_ = createCudnn(cudnnCreate, cudnnDestroy);
};

}  // namespace

extern "C" PLAIT_API void plaitOpenConvolutions(std::unique_ptr<ConvolutionLibrary>& result) {
  result = std::make_unique<Cudnn>();
}

static_assert(std::is_same_v<decltype(plaitOpenConvolutions), OpenConvolutions>);

}  // namespace plait::cuda
