#include <fmt/core.h>

#include "runtime/cuda/kernels/device/arguments.cuh"
#include "runtime/cuda/kernels/operations.h"
#include "support/rounding.h"

namespace plait::cuda {

std::vector<KernelCode> scanKernels(plan::DType dtype) {
  const auto kernel = [&](const char* function) {
    return handWritten("scan.cuh", fmt::format("{}<{}>", function, deviceType(dtype)), "ScanArguments",
                       device::kScanThreads, device::kScanThreads / 32 * sizeof(int64_t));
  };
  return {kernel("scanByThread"), kernel("scanByBlock")};
}

void addScan(LaunchList& list, const plan::Scan& scan, const exec::Frame& frame, std::byte* arena) {
  const device::ScanArguments arguments{.outer = frame[scan.outer],
                                        .length = frame[scan.length],
                                        .inner = frame[scan.inner],
                                        .reverse = scan.reverse ? 1 : 0,
                                        .input = arena + frame.offset(scan.input),
                                        .output = arena + frame.offset(scan.output)};
  const int64_t lines = arguments.outer * arguments.inner;
  const std::vector<KernelCode> kernels = scanKernels(scan.input.dtype);
  if (arguments.length <= 32 || (arguments.inner >= 8 && lines >= 4096)) {
    list.launchWith(kernels[0], ceilDiv(lines, device::kScanThreads), arguments);
  } else {
    list.launchWith(kernels[1], lines, arguments);
  }
}

}  // namespace plait::cuda
