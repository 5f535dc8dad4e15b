// Picks the fastest kernel for a product by timing cuBLASLt's candidates and Plait's own, and turns a choice into work.
#pragma once

#include <optional>

#include "runtime/cuda/device.h"
#include "runtime/cuda/matmul/cublas.h"

namespace plait::cuda {

/// `product` must outlive the work.
Work workOf(CublasProduct& product, const Algorithm& algorithm, const ProductPointers& pointers, Queue& queue);

/// Times them on an idle `queue`, in memory of their own that is freed again. Nothing if there is no room for it.
std::optional<Algorithm> fastestAlgorithm(CublasProduct& product, Queue& queue);

}  // namespace plait::cuda
