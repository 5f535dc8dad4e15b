// A GPU's primary context. Entering it pushes it on the thread's stack, so the caller's current device never changes.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

namespace plait::cuda {

/// Throws RunError, naming `what` and the driver's reason, unless `status` is success.
void check(CUresult status, std::string_view what);

/// How many GPUs this process sees. Throws RunError if the driver cannot start.
int countGpus();

struct GpuProperties {
  std::string name;
  std::string uuid;
  int multiprocessors = 0;
  int architecture = 0;  ///< 90 for Hopper.
  int64_t memoryBytes = 0;
};

/// It creates no context.
GpuProperties propertiesOf(int gpu);

/// As with the CUDA runtime, the context lasts until the process ends.
class PrimaryContext {
 public:
  class [[nodiscard]] Scope {
   public:
    explicit Scope(const PrimaryContext& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_;
  };

  explicit PrimaryContext(int gpu);

  int gpu() const { return gpu_; }
  Scope enter() const { return Scope(*this); }

 private:
  int gpu_;
  CUcontext handle_ = nullptr;
};

}  // namespace plait::cuda
