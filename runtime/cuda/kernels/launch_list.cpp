#include "runtime/cuda/kernels/launch_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "plait/error.h"

namespace plait::cuda {

std::byte* LaunchList::scratch(int64_t bytes) {
  if (bytes > scratchBytes_) {
    // Earlier launches keep the old buffer, and doubling keeps all of those smaller than the last.
    const int64_t grown = std::max({bytes, 2 * scratchBytes_, int64_t{1} << 20});
    scratch_ = gpu_->allocate(grown, {});
    scratchBytes_ = grown;
  }
  uses_.push_back(scratch_);
  return scratch_.get();
}

unsigned* LaunchList::counter() {
  if (!counter_) counter_ = gpu_->allocate(sizeof(unsigned), std::array<std::byte, sizeof(unsigned)>{});
  uses_.push_back(counter_);
  return reinterpret_cast<unsigned*>(counter_.get());
}

const std::byte* LaunchList::upload(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  const std::shared_ptr<std::byte> copy = gpu_->allocate(std::ssize(bytes), bytes);
  uses_.push_back(copy);
  return copy.get();
}

void LaunchList::launch(const KernelCode& code, int64_t blocks, std::span<const std::byte> argument, int64_t cluster) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int32_t>::max()) {
    throw RunError(
        fmt::format("a tensor is too large for one CUDA launch: {} would need {} blocks", code.name, blocks));
  }
  launches_.push_back({.function = gpu_->function(code).handle,
                       .blocks = blocks,
                       .threads = code.threads,
                       .sharedBytes = code.sharedBytes,
                       .cluster = cluster,
                       .mayOverlap = gpu_->hasClusters(),
                       .argument = {argument.begin(), argument.end()}});
}

std::vector<Launch> LaunchList::take() {
  uses_.push_back(gpu_);
  if (!launches_.empty()) launches_.front().uses = uses_;
  uses_.clear();
  return std::exchange(launches_, {});
}

KernelCode handWritten(const std::string& header, const std::string& function, const std::string& argumentType,
                       int64_t threads, int64_t sharedBytes, int64_t residentBlocks) {
  const std::string bounds =
      residentBlocks > 1 ? fmt::format("{}, {}", threads, residentBlocks) : std::to_string(threads);
  const std::string name = "plait_" + function.substr(0, function.find('<'));
  return {fmt::format("#include <{}>\nusing namespace ::plait::cuda::device;\nKERNEL({}) {}(const {} a) {{ {}(a); }}\n",
                      header, bounds, name, argumentType, function),
          name, threads, sharedBytes};
}

}  // namespace plait::cuda
