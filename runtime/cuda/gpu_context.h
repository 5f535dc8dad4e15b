// One GPU as one process uses it: the devices that share it, and what they have in common.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/cuda/library_op.h"
#include "runtime/cuda/primary_context.h"

namespace plait::cuda {

class Bf16SumChooser;
class Communicators;
struct GpuContextMap;

/// Build and use it inside its context.
class GpuContext {
  std::optional<PrimaryContext::Scope> closing_;  // First, so that the other members are destroyed inside the context.

 public:
  struct Seat {
    int32_t device = 0;
    int partition = 0;
    plan::Needs needs;
  };

  /// Throws InputError, before it allocates anything, if the devices cannot fit. `linked` says that they will need
  /// NCCL's buffers too.
  GpuContext(const plan::Plan& plan, const PrimaryContext& context, const std::vector<Seat>& seats,
             const exec::BackendOptions& options, bool linked, Compilers& compilers);
  ~GpuContext();

  /// Null for a device that is elsewhere.
  Device* find(int32_t device);
  /// For a message about a failure, if lack of memory is its likely cause; else empty.
  std::string shortageOfMemory() const;
  /// The fullest device's memory, with an equal share of all else that the GPU context has taken.
  int64_t measurePeakBytes();

  const plan::Plan& plan;
  const PrimaryContext context;
  const GpuProperties properties;
  const bool partitioned;
  const bool mayUseCudnn;
  const MatmulKernels matmuls;

 private:
  std::string adviceToFit_;
  int64_t freeAtStart_;
  int64_t peakTaken_ = 0;
  KernelLibrary kernels_;

 public:
  std::deque<Device> devices;
  std::map<std::string_view, std::unique_ptr<LibraryOp>> libraries;  ///< By op.
  Stream calls;                                                      ///< Calls start and end here, one after another.
  Stream uploads;                                                    ///< Brings the next call's inputs meanwhile.
  Stream reports;                                                    ///< Tells the host how far a call has come.
  /// All null where the whole job is on this GPU context.
  const GpuContextMap* gpuContextMap = nullptr;
  const Communicators* communicators = nullptr;
  const Bf16SumChooser* bf16Sums = nullptr;
};

}  // namespace plait::cuda
