// Picks the fastest kernel for a GEMM by timing cuBLASLt's candidates and Plait's own, and turns a choice into work.
#pragma once

#include <optional>

#include "runtime/cuda/device.h"
#include "runtime/cuda/matmul/cublas.h"

namespace plait::cuda {

/// As `Algorithm::ownVariant`, the Hopper matmul.
constexpr int kHopperVariant = kGemmVariants;

/// `gemm` must outlive the work.
Work workOf(CublasGemm& gemm, const Algorithm& algorithm, const GemmPointers& pointers, Queue& queue);

/// Times them on an idle `queue`, in memory of their own that is freed again. Nothing if there is no room for it.
std::optional<Algorithm> fastestAlgorithm(CublasGemm& gemm, Queue& queue, bool withHopper);

/// How the keys of the disk cache begin for what was timed on that model of GPU.
std::string tuningKey(const std::string& gpuName);

/// As `fastestAlgorithm`, but from the disk cache if that knows the shape under the `tuningKey`.
std::optional<Algorithm> tunedAlgorithm(CublasGemm& gemm, const std::string& gpuKey, Queue& queue, bool withHopper);

}  // namespace plait::cuda
