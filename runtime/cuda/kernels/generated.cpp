// Launches generated kernels as runtime/plan/cuda_kernel.h lays down.
#include "runtime/cuda/kernels/generated.h"

#include <algorithm>

#include "runtime/cuda/kernels/operations.h"
#include "runtime/plan/cuda_kernel.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

using Grid = plan::CudaLaunch::Grid;

constexpr int64_t kMaxRecordBytes = int64_t{32} << 20;
/// Enough that the last wave of a multi-tensor kernel is a small part of it, and few enough that the list of spans
/// stays small.
constexpr int64_t kSpansPerMultiprocessor = 128;

int64_t asWord(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

class GeneratedLaunch {
 public:
  GeneratedLaunch(LaunchList& list, const plan::Plan& plan, const plan::Kernel& kernel, const exec::Frame& frame)
      : list_(list), kernel_(kernel), frame_(frame), launch_(plan.cudaKernels[kernel.cudaKernel].launch) {
    const bool fitsCluster = launch_.cluster == 1 || list.gpu().hasClusters();
    cluster_ = fitsCluster ? launch_.cluster : 1;
    code_ = {plan.cudaKernels[kernel.cudaKernel].source, plan::kMainKernelName, launch_.threads,
             launch_.sharedBytes + (fitsCluster ? launch_.sharedCacheBytes : 0), plan.cudaPrelude};
  }

  void add(std::byte* arena) {
    const plan::KernelPart& part = kernel_.parts.front();
    const int64_t columns = frame_[part.shape.back()];
    int64_t teamBlocks = cluster_;
    if (launch_.columnsPerBlock > 0) teamBlocks = std::max<int64_t>(1, ceilDiv(columns, launch_.columnsPerBlock));
    const std::vector<int64_t> spans = launch_.grid == Grid::MultiTensor ? listSpans() : std::vector<int64_t>();
    const int64_t teams = launch_.grid == Grid::MultiTensor
                              ? std::ssize(spans) / (plan::kSpanHeaderWords + std::ssize(launch_.moving))
                              : countTeams(teamBlocks);

    const std::vector<int64_t> words = argumentsOf(kernel_, launch_, frame_, arena,
                                                   {list_.scratch(teams * teamBlocks * launch_.recordBytes),
                                                    list_.upload(std::as_bytes(std::span(spans))), teams});
    list_.launch(code_, teams * teamBlocks, std::as_bytes(std::span(words)), cluster_);
    addFinish(list_, code_, launch_, columns, words);
  }

 private:
  int64_t countTeams(int64_t teamBlocks) const {
    if (launch_.grid == Grid::Single) return 1;
    int64_t units = 1;
    for (size_t axis = 0; axis < launch_.tile.size(); ++axis) {
      if (launch_.tile[axis] > 0) units *= ceilDiv(frame_[kernel_.parts.front().shape[axis]], launch_.tile[axis]);
    }
    const int64_t turns = ceilDiv(units, launch_.unitsPerTeam);
    int64_t most = turns;
    if (launch_.recordBytes > 0) most = std::min(most, kMaxRecordBytes / (teamBlocks * launch_.recordBytes));
    if (launch_.grid == Grid::Resident) {
      most = std::min(most, list_.multiprocessors() * list_.gpu().function(code_).blocksPerMultiprocessor / teamBlocks);
    }
    // The fewest teams that need no more turns each: they end together, and leave fewer records.
    return turns == 0 ? 0 : ceilDiv(turns, ceilDiv(turns, std::max<int64_t>(most, 1)));
  }

  std::vector<int64_t> listSpans() const {
    int64_t total = 0;
    for (const plan::KernelPart& part : kernel_.parts) total += frame_[part.shape[0]];
    const int64_t length =
        roundUp(total / (list_.multiprocessors() * kSpansPerMultiprocessor) + 1, launch_.unitsPerTeam);
    std::vector<int64_t> spans;
    for (const plan::KernelPart& part : kernel_.parts) {
      std::vector<int64_t> starts;
      bool aligned = true;
      for (const int64_t operand : launch_.moving) {
        const plan::Address& address = part.operands[operand].address;
        const int64_t bytes = plan::byteWidth(address.dtype);
        aligned &= frame_.offset(address) / bytes % launch_.tile[0] == 0;
        starts.push_back((frame_.offset(address) - frame_.offset(kernel_.parts.front().operands[operand].address)) /
                         bytes);
      }
      const int64_t count = frame_[part.shape[0]];
      for (int64_t first = 0; first < count; first += length) {
        spans.insert(spans.end(), {first, std::min(length, count - first), aligned ? 1 : 0});
        for (const int64_t start : starts) spans.push_back(start + first);
      }
    }
    return spans;
  }

  LaunchList& list_;
  const plan::Kernel& kernel_;
  const exec::Frame& frame_;
  const plan::CudaLaunch& launch_;
  int64_t cluster_ = 1;
  KernelCode code_;
};

}  // namespace

std::vector<int64_t> argumentsOf(const plan::Kernel& kernel, const plan::CudaLaunch& launch, const exec::Frame& frame,
                                 std::byte* arena, const Teams& teams) {
  const plan::KernelPart& part = kernel.parts.front();
  std::vector<int64_t> words;
  std::vector<plan::Extent> extents = part.shape;
  for (const plan::View& view : part.operands) {
    words.push_back(asWord(arena + frame.offset(view.address)));
    extents.insert(extents.end(), view.strides.begin(), view.strides.end());
  }
  extents.insert(extents.end(), part.parameters.begin(), part.parameters.end());
  for (const int64_t field : launch.fields) words.push_back(frame[extents.at(field)]);
  words.insert(words.end(), {asWord(teams.records), asWord(teams.spans), teams.teams, frame.microbatch() > 0 ? 1 : 0});
  return words;
}

void addFinish(LaunchList& list, const KernelCode& code, const plan::CudaLaunch& launch, int64_t columns,
               std::span<const int64_t> arguments) {
  if (launch.recordBytes == 0) return;
  list.launch({code.source, plan::kFinishKernelName, plan::kFinishThreads, plan::kFinishSharedBytes, code.prelude},
              launch.columnSums * ceilDiv(columns, plan::kFinishColumns) + (launch.totals > 0 ? 1 : 0),
              std::as_bytes(arguments));
}

void addKernel(LaunchList& list, const plan::Plan& plan, const plan::Kernel& kernel, const exec::Frame& frame,
               std::byte* arena) {
  if (kernel.cudaKernel < 0) throw InputError("the plan has no CUDA kernels; compile the model again");
  if (!kernel.parts.empty()) GeneratedLaunch(list, plan, kernel, frame).add(arena);
}

}  // namespace plait::cuda
