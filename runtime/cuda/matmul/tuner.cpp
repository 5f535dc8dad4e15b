#include "runtime/cuda/matmul/tuner.h"

#include <algorithm>
#include <cstring>

#include "runtime/cuda/kernels/disk_cache.h"
#include "runtime/cuda/kernels/hopper_matmul.h"
#include "runtime/cuda/matmul/race.h"

namespace plait::cuda {
namespace {

constexpr int kCandidates = 8;

int64_t padded(int64_t bytes) { return (bytes / plan::kAlignment + 2) * plan::kAlignment; }

}  // namespace

Work workOf(CublasGemm& gemm, const Algorithm& algorithm, const GemmPointers& pointers, Queue& queue) {
  const auto variant = static_cast<int>(algorithm.ownVariant);
  if (variant == kHopperVariant) {
    const HopperMatmul matmul = HopperMatmul::of(gemm.shape(), pointers).value();
    return asWork(queue.kernels().collect([&](LaunchList& list) { addHopperMatmul(list, matmul); }));
  }
  if (variant >= 0) return asWork(queue.kernels().prepare(gemm.shape(), pointers, variant));
  return [&gemm, algorithm, pointers](cudaStream_t stream, bool) { gemm.enqueue(algorithm, pointers, stream); };
}

std::optional<Algorithm> fastestAlgorithm(CublasGemm& gemm, Queue& queue, bool withHopper) {
  const GemmShape& shape = gemm.shape();
  std::vector<Algorithm> candidates = gemm.candidates(kCandidates);
  if (isSmallGemm(shape)) {
    for (int variant = 0; variant < kGemmVariants; ++variant) candidates.push_back({.ownVariant = variant});
  }
  if (withHopper) candidates.push_back({.ownVariant = kHopperVariant});
  const int64_t b = padded(shape.aBytes());
  const int64_t bias = b + padded(shape.bBytes());
  const int64_t scales = bias + padded(shape.m * plan::byteWidth(shape.outputType));
  const int64_t c = scales + padded(std::max(shape.m, shape.n) * plan::byteWidth(plan::DType::F32));
  const int64_t workspace = c + padded(shape.cBytes());
  const int64_t bytes = workspace + std::ranges::max(candidates, {}, &Algorithm::workspaceBytes).workspaceBytes;
  if (bytes > freeDeviceBytes() / 2) return std::nullopt;
  const DeviceMemory memory = allocate(bytes);
  fillWithNoise(memory.get(), shape.accumulate ? workspace : c, queue.stream(), isFloat8(shape.inputType));
  const auto at = [&](int64_t offset, int64_t alignment) {
    return memory.get() + offset + alignment % plan::kAlignment;
  };
  const GemmPointers pointers{at(0, shape.a.alignment),
                              at(b, shape.b.alignment),
                              at(c, shape.c.alignment),
                              at(bias, shape.biasAlignment),
                              memory.get() + workspace,
                              at(scales, 0),
                              at(scales, 0)};

  std::vector<Work> works;
  works.reserve(candidates.size());
  for (const Algorithm& candidate : candidates) works.push_back(workOf(gemm, candidate, pointers, queue));
  for (size_t i = 0; const double seconds : race(works, queue)) candidates[i++].seconds = seconds;
  const Algorithm fastest = std::ranges::min(candidates, {}, &Algorithm::seconds);
  return fastest.seconds < kNoise * candidates.front().seconds ? fastest : candidates.front();
}

std::string tuningKey(const std::string& gpuName) {
  return "cuBLASLt " + std::to_string(cublasLtGetVersion()) + " on " + gpuName;
}

std::optional<Algorithm> tunedAlgorithm(CublasGemm& gemm, const std::string& gpuKey, Queue& queue, bool withHopper) {
  const DiskCache cache;
  const std::string key = gpuKey + (withHopper ? " or the Hopper matmul: " : ": ") + gemm.shape().key();
  if (const auto stored = cache.read(key); stored && stored->size() == sizeof(Algorithm)) {
    Algorithm algorithm;
    std::memcpy(&algorithm, stored->data(), sizeof algorithm);
    const int64_t own = algorithm.ownVariant;
    if (own < 0               ? gemm.accepts(algorithm)
        : own < kGemmVariants ? isSmallGemm(gemm.shape())
                              : own == kHopperVariant && withHopper)
      return algorithm;
  }
  const std::optional<Algorithm> fastest = fastestAlgorithm(gemm, queue, withHopper);
  if (fastest) cache.write(key, {reinterpret_cast<const char*>(&*fastest), sizeof(Algorithm)});
  return fastest;
}

}  // namespace plait::cuda
