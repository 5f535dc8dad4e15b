// A GPU whose kernels the host's C++ compiler builds, and whose memory is the host's.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "tests/cuda_kernels/emulator/machine.h"

namespace plait::testing {

class EmulatedGpu final : public cuda::Gpu {
 public:
  explicit EmulatedGpu(bool clusters) : clusters_(clusters) {}

  bool hasClusters() const override { return clusters_; }
  Function function(const cuda::KernelCode& code) override;
  /// What `contents` leaves is NaNs.
  std::shared_ptr<std::byte> allocate(int64_t bytes, std::span<const std::byte> contents) override;

  /// Compiles, in one go, all functions that have been asked for since the last time.
  void run(std::span<const cuda::Launch> launches);

 private:
  void compile();

  bool clusters_;
  std::map<std::string, std::map<std::string, EmulatedKernel>> kernels_;  ///< By source and name.
  std::vector<std::shared_ptr<void>> libraries_;
  Machine machine_;
};

}  // namespace plait::testing
