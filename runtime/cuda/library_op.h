// Primitive ops that call NVIDIA's libraries. Each file of runtime/cuda/ops holds one, and the build joins them into
// one table. An op that is not among them runs on Plait's own kernels (runtime/cuda/kernels/ops).
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/cuda/device.h"

namespace plait::cuda {

class GpuContext;

/// One op on one GPU context. It keeps what it has built or tuned from one binding to the next.
class LibraryOp {
 public:
  using Operations = std::span<const plan::Operation* const>;

  virtual ~LibraryOp() = default;

  /// Called for all of a binding's calls before any is prepared, to start slow work on other threads.
  virtual void anticipate(const plan::Call& /*call*/, const exec::Frame& /*frame*/) {}
  /// Whether `prepare` waits for such work. The ops that do not are prepared first, meanwhile.
  virtual bool preparesInBackground() const { return false; }
  /// With `tune`, it may time its candidates, and the GPU is idle. The work may be empty.
  virtual Work prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue, bool tune) = 0;
  /// For a call and the operations that may run with it (runtime/plan/epilogue.h): work that does them all, or none if
  /// they are better apart.
  virtual Work prepareChain(Operations /*operations*/, const exec::Frame& /*frame*/, std::byte* /*arena*/,
                            Queue& /*queue*/, bool /*tune*/) {
    return {};
  }
};

struct LibraryOpFactory {
  std::string_view name;
  std::unique_ptr<LibraryOp> (*create)(const GpuContext& gpuContext);
};

template <class Op>
std::unique_ptr<LibraryOp> createLibraryOp(const GpuContext& gpuContext) {
  return std::make_unique<Op>(gpuContext);
}

const std::vector<LibraryOpFactory>& libraryOps();

}  // namespace plait::cuda
