// Turns instructions into launches of Plait's own kernels.
#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/kernels/device/arguments.cuh"
#include "runtime/cuda/kernels/launch_list.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/exec/binding.h"
#include "runtime/plan/ops/attention.h"

namespace plait::cuda {

/// Each output gets the reduction of the inputs, taken in their order; floats are summed in f32. An output may be one
/// of the inputs. So an all-reduce is one item, a reduce-scatter is one for each member's part, and an all-gather is
/// one with a single input for each part. Without inputs, the outputs get zeros.
struct CombineItem {
  plan::DType dtype = plan::DType::F32;
  int64_t count = 0;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
};

/// A primitive op on Plait's own kernels. Each file of runtime/cuda/kernels/ops holds one, and the build joins them
/// into one table.
struct KernelOp {
  std::string_view name;
  /// Null if only a library computes the op.
  void (*add)(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena);
  /// The kernels that a call is likely to need, so that they can be compiled ahead of time.
  std::vector<KernelCode> (*likelyKernels)(const plan::Call& call, const plan::ExtentTable& extents);
  /// Each of its kernels in a variant or two, for the test that they compile.
  std::vector<KernelCode> samples;
};

const std::vector<KernelOp>& kernelOps();

/// A generated kernel, or a call. Throws InputError if Plait has no kernels for the op.
void addOperation(LaunchList& list, const plan::Plan& plan, const plan::Operation& operation, const exec::Frame& frame,
                  std::byte* arena);
void addKernel(LaunchList& list, const plan::Plan& plan, const plan::Kernel& kernel, const exec::Frame& frame,
               std::byte* arena);
void addCombine(LaunchList& list, std::span<const CombineItem> items, plan::Collective::Reduction reduction);
/// Multiplies the result of a `scaled_matmul` by the scales of its rows and columns, and adds its bias.
void addScaling(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena);
/// Zeroes a few aligned words.
void addClear(LaunchList& list, void* words, int64_t bytes);

/// Whether cuDNN has this kind of attention, for some shapes and at least for some samples.
bool suitsCudnn(const plan::Attention& attention);
/// Arrays on the device, with a number for each sample.
struct LibraryLengths {
  int32_t* queries = nullptr;
  int32_t* keys = nullptr;
  // The keys that cuDNN gets, and whether it puts the last query at the last of them.
  int64_t firstKey = 0;
  int64_t keyEnd = 0;
  bool endsAligned = false;
};
/// For attention with a mask or documents, which cuDNN knows only as lengths. The first launch writes those, and cuDNN
/// runs after it. The other launches then compute the samples that lengths cannot describe. Without `lengths`, they
/// compute all.
void addAttentionAround(LaunchList& list, const plan::Attention& attention, const exec::Frame& frame, std::byte* arena,
                        const LibraryLengths& lengths);

/// The GEMM kernel comes in this many shapes, of which timing picks one.
constexpr int kGemmVariants = 3;
/// Whether `addGemm` takes it.
bool isSmallGemm(const GemmShape& shape);
void addGemm(LaunchList& list, const GemmShape& shape, const GemmPointers& pointers, int variant);

KernelCode combineKernel(plan::Collective::Reduction reduction);
KernelCode clearKernel();
/// Sums up the mask and the documents of an attention, a block for each sample.
KernelCode surveyKernel();

/// The sources that `entries`, or if it is empty all, are likely to need: each once, in the order of their first use.
std::vector<std::string> sourcesOf(const plan::Plan& plan, std::span<const std::string> entries);

/// For kernels that learn a dtype from their arguments.
device::Stored storedAs(DType dtype);

/// The lists, one after another.
std::vector<KernelCode> joined(std::initializer_list<std::vector<KernelCode>> lists);

}  // namespace plait::cuda
