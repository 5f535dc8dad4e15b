// Where launches are prepared. Nothing here needs CUDA, so the tests can put an emulated GPU behind it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/error.h"
#include "runtime/cuda/kernels/device/hopper_arguments.cuh"
#include "support/rounding.h"

namespace plait::cuda {

/// A kernel, and the block that it is written for.
struct KernelCode {
  std::string source;
  std::string name;
  int64_t threads = 1;
  int64_t sharedBytes = 0;
  /// What precedes a generated kernel's source. One `Gpu` serves one plan, so the source alone identifies the code.
  std::string_view prelude;
};

class Gpu {
 public:
  /// It stays valid as long as the `Gpu`.
  struct Function {
    const void* handle = nullptr;
    int64_t blocksPerMultiprocessor = 1;
  };

  /// With the dense axis first. The strides are those of the others, in elements.
  struct Tensor {
    const void* data = nullptr;
    bool floats = false;  ///< f32, and else bf16.
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
  };

  virtual ~Gpu() = default;
  /// Whether it has compute capability 9.0, as `describeBoxes` and the Hopper kernels need.
  virtual bool isHopper() const { return false; }
  virtual hopper::TensorMap describeBoxes(const Tensor& /*tensor*/) const {
    throw InternalError("this GPU has no copy engine for tensors");
  }
  /// Clusters, and launches that overlap, came together in compute capability 9.0.
  virtual bool hasClusters() const = 0;
  virtual Function function(const KernelCode& code) = 0;
  /// Device memory that starts with `contents`.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes, std::span<const std::byte> contents) = 0;
};

struct Launch {
  const void* function = nullptr;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t sharedBytes = 0;
  int64_t cluster = 1;
  bool mayOverlap = false;                  ///< The GPU can start it before the previous kernel has ended.
  std::vector<std::byte> argument;          ///< The kernel's one parameter.
  std::vector<std::shared_ptr<void>> uses;  ///< The code and memory that must outlive it.
};

/// One stream's view of a GPU. It collects the launches of one operation at a time.
class LaunchList {
 public:
  LaunchList(std::shared_ptr<Gpu> gpu, int64_t multiprocessors)
      : gpu_(std::move(gpu)), multiprocessors_(multiprocessors) {}

  Gpu& gpu() const { return *gpu_; }
  int64_t multiprocessors() const { return multiprocessors_; }

  /// Memory for this operation's launches, which the stream's other operations overwrite.
  std::byte* scratch(int64_t bytes);
  /// Points each pointer at an array of its own in such memory. Those of empty arrays become null.
  template <class... T>
  void scratch(std::pair<T*&, int64_t>... arrays) {
    const auto bytes = []<class U>(const std::pair<U*&, int64_t>& array) {
      return roundUp(array.second * static_cast<int64_t>(sizeof(U)), 128);
    };
    std::byte* next = scratch((bytes(arrays) + ...));
    ((arrays.first = arrays.second > 0 ? reinterpret_cast<T*>(next) : nullptr, next += bytes(arrays)), ...);
  }
  /// A word that each launch finds at 0, and must leave so.
  unsigned* counter();
  /// A copy on the device, which lasts as long as this operation's launches.
  const std::byte* upload(std::span<const std::byte> bytes);

  /// Adds a launch, unless it has no blocks.
  void launch(const KernelCode& code, int64_t blocks, std::span<const std::byte> argument, int64_t cluster = 1);
  template <class Arguments>
  void launchWith(const KernelCode& code, int64_t blocks, const Arguments& arguments) {
    launch(code, blocks, std::as_bytes(std::span(&arguments, 1)));
  }

  /// Ends the operation.
  std::vector<Launch> take();

 private:
  std::shared_ptr<Gpu> gpu_;
  int64_t multiprocessors_;
  std::shared_ptr<std::byte> scratch_;
  int64_t scratchBytes_ = 0;
  std::shared_ptr<std::byte> counter_;
  std::vector<std::shared_ptr<void>> uses_;
  std::vector<Launch> launches_;
};

/// An argument of `LaunchList::scratch`.
template <class T>
std::pair<T*&, int64_t> arrayOf(T*& pointer, int64_t count) {
  return {pointer, count};
}

/// A kernel that calls `function`, with its template arguments, from the file `header` of runtime/cuda/kernels/device.
/// It gets so few registers that `residentBlocks` fit on a multiprocessor.
KernelCode handWritten(const std::string& header, const std::string& function, const std::string& argumentType,
                       int64_t threads, int64_t sharedBytes = 0, int64_t residentBlocks = 1);

}  // namespace plait::cuda
