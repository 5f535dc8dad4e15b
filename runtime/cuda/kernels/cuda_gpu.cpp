#include "runtime/cuda/kernels/cuda_gpu.h"

#include <cudaTypedefs.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "plait/error.h"
#include "runtime/cuda/handles.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {
namespace {

constexpr int kFirstWithClusters = 90;

int architectureOf(int gpu) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "reading a GPU's compute capability");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "reading a GPU's compute capability");
  if (10 * major + minor < kOldestArchitecture) {
    throw InputError(
        fmt::format("GPU {} has compute capability {}.{}, and Plait needs 8.0 or later; choose others with --gpus", gpu,
                    major, minor));
  }
  return 10 * major + minor;
}

class CudaGpu final : public Gpu {
 public:
  CudaGpu(int gpu, Compilers& compilers) : gpu_(gpu), architecture_(architectureOf(gpu)) {
    std::shared_ptr<Compiler>& shared = compilers[architecture_];
    if (!shared) shared = std::make_shared<Compiler>(architecture_);
    compiler_ = shared;
  }

  bool hasClusters() const override { return architecture_ >= kFirstWithClusters; }

  bool isHopper() const override { return architecture_ == kHopper; }

  hopper::TensorMap describeBoxes(const Tensor& tensor) const override {
    static void* const encode = [] {
      void* function = nullptr;
      check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
            "finding the driver's tensor maps");
      return function;
    }();
    const cuuint32_t width = tensor.floats ? 4 : 2;
    const std::vector<cuuint64_t> shape(tensor.shape.begin(), tensor.shape.end());
    std::vector<cuuint64_t> strideBytes(tensor.strides.begin(), tensor.strides.end());
    for (cuuint64_t& stride : strideBytes) stride *= width;
    const std::array<cuuint32_t, 4> box{128 / width, hopper::kBox, 1, 1};
    constexpr std::array<cuuint32_t, 4> kEveryElement{1, 1, 1, 1};
    CUtensorMap map;
    const CUresult status = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encode)(
        &map, tensor.floats ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, shape.size(),
        const_cast<void*>(tensor.data), shape.data(), strideBytes.data(), box.data(), kEveryElement.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS)
      throw RunError(fmt::format("CUDA: describing a matrix failed with error {}", static_cast<int>(status)));
    return std::bit_cast<hopper::TensorMap>(map);
  }

  Function function(const KernelCode& code) override {
    const std::scoped_lock lock(mutex_);
    Module& module = modules_[code.source];
    if (!module.library) {
      cudaLibrary_t library = nullptr;
      const std::string& cubin = compiler_->cubin(std::string(code.prelude) + code.source);
      check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "loading a kernel");
      module.library.reset(library);
    }
    const auto known = module.functions.find(code.name);
    return known != module.functions.end() ? known->second : module.functions[code.name] = find(module, code);
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes, std::span<const std::byte> contents) override {
    std::shared_ptr<std::byte> memory = cuda::allocate(bytes);
    if (contents.empty()) return memory;
    // A plain cudaMemcpy may return before the bytes have arrived, and the back end's streams do not wait for it.
    copyAsync(memory.get(), contents.data(), std::ssize(contents), cudaStreamPerThread);
    synchronize(cudaStreamPerThread);
    return memory;
  }

 private:
  struct Module {
    Owned<cudaLibrary_t, cudaLibraryUnload> library;
    std::map<std::string, Function> functions;
  };

  Function find(const Module& module, const KernelCode& code) const {
    cudaKernel_t kernel = nullptr;
    check(cudaLibraryGetKernel(&kernel, module.library.get(), code.name.c_str()), "finding a kernel");
    check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(code.sharedBytes), gpu_),
          "giving a kernel its shared memory");
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, static_cast<int>(code.threads),
                                                        code.sharedBytes),
          "finding a kernel's occupancy");
    return {kernel, std::max(blocks, 1)};
  }

  int gpu_;
  int architecture_;
  std::shared_ptr<Compiler> compiler_;  ///< It outlives the modules: the driver reads its cubins lazily.
  std::mutex mutex_;
  std::map<std::string, Module> modules_;
};

}  // namespace

std::shared_ptr<Gpu> openGpu(int gpu, Compilers& compilers) { return std::make_shared<CudaGpu>(gpu, compilers); }

}  // namespace plait::cuda
