// cuDNN's fused attention, behind an interface of plain values. It is a module of its own, so that only plans with
// attention need cuDNN and only one file pays for compiling its C++ headers.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <compare>
#include <cstdint>
#include <memory>

namespace plait::cuda {

/// The bf16 operands, each [batch, position, head × headSize]. Those from `kDOut` on belong to the backward pass.
enum AttentionOperand : uint8_t { kQ, kK, kV, kOut, kDOut, kDq, kDk, kDv, kAttentionOperands };

struct AttentionShape {
  struct Strides {
    int64_t batch = 0;
    int64_t position = 0;

    auto operator<=>(const Strides&) const = default;
  };
  int64_t batch = 1;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t heads = 1;
  int64_t kvHeads = 1;
  int64_t headSize = 8;
  int64_t window = 0;  ///< 0 for none. It needs `causal`.
  float scale = 1;
  bool causal = false;
  bool endsAligned = false;  ///< Under `causal`, the last query stands at the last key, not the first at the first.
  bool backward = false;
  bool hasLengths = false;  ///< Each sample has its own number of queries and of keys.
  std::array<Strides, kAttentionOperands> strides{};

  auto operator<=>(const AttentionShape&) const = default;
};

struct AttentionPointers {
  std::array<void*, kAttentionOperands> operands{};
  void* statistics = nullptr;
  int32_t* queryLengths = nullptr;
  int32_t* keyLengths = nullptr;
};

/// The kernels for one shape on one GPU.
class FusedAttention {
 public:
  virtual ~FusedAttention() = default;
  virtual int64_t workspaceBytes() const = 0;
  /// Can be captured.
  virtual void enqueue(const AttentionPointers& pointers, void* workspace, cudaStream_t stream) = 0;
};

/// The module's entry point, `plaitBuildFusedAttention`. It compiles for the current device, from any thread, and
/// leaves `result` null where cuDNN has no sound kernel for the shape.
using BuildFusedAttention = void(const AttentionShape& shape, std::unique_ptr<FusedAttention>& result);

}  // namespace plait::cuda
