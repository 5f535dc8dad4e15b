// Turns matmuls into work for cuBLASLt or for Plait's own kernels, which may take several instructions at once.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/cuda/gpu_context.h"
#include "runtime/cuda/kernels/disk_cache.h"
#include "runtime/cuda/kernels/hopper_matmul.h"
#include "runtime/cuda/matmul/cublas.h"
#include "runtime/cuda/matmul/race.h"
#include "runtime/cuda/matmul/stand_in.h"
#include "runtime/cuda/matmul/tuner.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {
namespace {

/// For shapes that are not timed: its tiles keep most of the GPU busy, and their products can hide an epilogue.
bool likelyRepaysFusing(const HopperMatmul& matmul, int multiprocessors) {
  constexpr double kMinUtilization = 0.8;
  return matmul.k >= kMinTermsForEpilogue && matmul.utilization(multiprocessors) >= kMinUtilization;
}

class MatmulPlanner final : public LibraryOp {
 public:
  explicit MatmulPlanner(const GpuContext& gpuContext)
      : plan_(gpuContext.plan), kernels_(gpuContext.matmuls), cacheKey_(tuningKey(gpuContext.properties.name)) {}

  /// With `tune`, a shape that the disk cache does not know has its candidates timed. A shape keeps its first kernel,
  /// so devices that compute the same thing get the same bits.
  Work prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue, bool tune) override;
  Work prepareChain(Operations operations, const exec::Frame& frame, std::byte* arena, Queue& queue,
                    bool tune) override;

 private:
  struct Choice {
    CublasGemm gemm;
    Algorithm algorithm;
  };

  const std::shared_ptr<Choice>& choose(const GemmShape& shape, Queue& queue, bool tune);
  bool mayUseHopper(const GemmShape& shape, Queue& queue) const;
  /// A chain that the Hopper matmul can do whole.
  struct Fusable {
    Chain chain;
    HopperMatmul matmul;
  };
  std::optional<Fusable> findFusable(Operations operations, const exec::Frame& frame, std::byte* arena) const;
  Work fuse(const Fusable& found, const exec::Frame& frame, std::byte* arena, Queue& queue) const;
  /// Nothing if there is no room to time it.
  std::optional<bool> fusingIsFaster(Operations operations, const exec::Frame& frame, Queue& queue);
  Work prepareGemm(const Gemm& whole, std::byte* arena, Queue& queue, bool tune);
  Work prepareEmptySum(Gemm gemm, std::byte* arena, Queue& queue);

  const plan::Plan& plan_;
  MatmulKernels kernels_;
  std::string cacheKey_;
  CublasHandle handle_;
  std::map<GemmShape, std::shared_ptr<Choice>> choices_;
  std::map<std::string, bool> fuses_;  ///< For the chains of full batches, which keep their first answer.
};

bool MatmulPlanner::mayUseHopper(const GemmShape& shape, Queue& queue) const {
  return prefersHopper(kernels_, shape.flops()) && queue.kernels().gpu().isHopper() && HopperMatmul::of(shape, {});
}

std::optional<MatmulPlanner::Fusable> MatmulPlanner::findFusable(Operations operations, const exec::Frame& frame,
                                                                 std::byte* arena) const {
  const std::optional<Chain> chain = Chain::of(plan_, operations, frame);
  const std::optional<HopperMatmul> matmul = chain ? HopperMatmul::of(*chain, frame, arena) : std::nullopt;
  return matmul ? std::optional(Fusable{*chain, *matmul}) : std::nullopt;
}

Work MatmulPlanner::fuse(const Fusable& found, const exec::Frame& frame, std::byte* arena, Queue& queue) const {
  return asWork(queue.kernels().collect(
      [&](LaunchList& list) { addHopperMatmul(list, found.matmul, plan_, found.chain, frame, arena); }));
}

std::optional<bool> MatmulPlanner::fusingIsFaster(Operations operations, const exec::Frame& frame, Queue& queue) {
  std::vector<plan::Operation> copies;
  for (const plan::Operation* operation : operations) copies.push_back(*operation);
  const DeviceMemory arena = moveToStandIn(plan_, copies, frame, queue);
  if (!arena) return std::nullopt;
  std::vector<const plan::Operation*> moved;
  std::vector<Work> apart;
  for (const plan::Operation& operation : copies) {
    const auto* call = std::get_if<plan::Call>(moved.emplace_back(&operation));
    apart.push_back(call != nullptr ? prepare(*call, frame, arena.get(), queue, true)
                                    : asWork(queue.kernels().prepare(operation, frame, arena.get())));
  }
  const Work inTurn = [&](cudaStream_t stream, bool overlap) {
    for (const Work& work : apart) work(stream, std::exchange(overlap, true));
  };
  const std::optional<Fusable> found = findFusable(moved, frame, arena.get());
  if (!found) return false;
  const std::vector<double> seconds = race(std::array{inTurn, fuse(*found, frame, arena.get(), queue)}, queue);
  return seconds[1] < seconds[0];
}

Work MatmulPlanner::prepareChain(Operations operations, const exec::Frame& frame, std::byte* arena, Queue& queue,
                                 bool tune) {
  if (!queue.kernels().gpu().isHopper()) return {};
  const std::optional<Fusable> found = findFusable(operations, frame, arena);
  if (!found || !prefersHopper(kernels_, found->matmul.flops())) return {};
  if (kernels_ == MatmulKernels::Own) return fuse(*found, frame, arena, queue);

  const auto& [chain, matmul] = *found;
  std::string key =
      bindGemm(plan::Matmul::of(*chain.matmul), frame, plan_.precision, queue.multiprocessors()).shape.key();
  for (const HopperMatmul::Addend& addend : matmul.addends) key += fmt::format(" after {} by {}", addend.n, addend.k);
  if (chain.code != nullptr) key += " with " + chain.code->source;
  if (tune && !fuses_.contains(key)) {
    const DiskCache cache;
    if (const std::optional<std::string> stored = cache.read(cacheKey_ + key)) {
      fuses_[key] = *stored == "fused";
    } else if (const std::optional<bool> faster = fusingIsFaster(operations, frame, queue)) {
      fuses_[key] = *faster;
      cache.write(cacheKey_ + key, *faster ? "fused" : "apart");
    }
  }
  const bool likely = likelyRepaysFusing(matmul, queue.multiprocessors());
  if (tune) fuses_.try_emplace(key, likely);
  const auto known = fuses_.find(key);
  return (known != fuses_.end() ? known->second : likely) ? fuse(*found, frame, arena, queue) : Work();
}

const std::shared_ptr<MatmulPlanner::Choice>& MatmulPlanner::choose(const GemmShape& shape, Queue& queue, bool tune) {
  // Variable sizes bring new shapes without end. Work that is still in use keeps its own choices.
  constexpr size_t kMaxShapes = 4096;
  if (choices_.size() > kMaxShapes)
    std::erase_if(choices_, [](const auto& item) { return item.second.use_count() < 2; });
  std::shared_ptr<Choice>& choice = choices_[shape];
  if (choice) return choice;
  if (!handle_) handle_ = openCublas();
  CublasGemm gemm(handle_, shape);
  std::optional<Algorithm> algorithm;
  if (kernels_ == MatmulKernels::Own && mayUseHopper(shape, queue)) algorithm = {.ownVariant = kHopperVariant};
  if (!algorithm && tune && shape.flops() >= kMinFlopsToTune)
    algorithm = tunedAlgorithm(gemm, cacheKey_, queue, mayUseHopper(shape, queue));
  if (!algorithm) algorithm = gemm.candidates(1).front();
  choice = std::make_shared<Choice>(Choice{std::move(gemm), *algorithm});
  return choice;
}

Work MatmulPlanner::prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue,
                            bool tune) {
  const Gemm whole = bindGemm(plan::Matmul::of(call), frame, plan_.precision, queue.multiprocessors());
  if (whole.shape.batch == 0 || whole.shape.m == 0 || whole.shape.n == 0) return {};
  if (whole.shape.k == 0 && whole.shape.accumulate) return {};
  std::vector<Work> works;
  for (const Gemm& part : cutToSpan(whole))
    works.push_back(part.shape.k == 0 ? prepareEmptySum(part, arena, queue) : prepareGemm(part, arena, queue, tune));
  return [works](cudaStream_t stream, bool overlap) {
    for (const Work& work : works) work(stream, overlap);
  };
}

Work MatmulPlanner::prepareGemm(const Gemm& whole, std::byte* arena, Queue& queue, bool tune) {
  std::vector<Gemm> blocks = cutAtAlignment(whole);
  if (!blocks.empty() && tune) {
    double seconds = 0;
    for (const Gemm& block : blocks) seconds += choose(block.shape, queue, tune)->algorithm.seconds;
    if (choose(whole.shape, queue, tune)->algorithm.seconds <= seconds) blocks.clear();
  }
  if (blocks.empty()) blocks.push_back(whole);

  std::vector<std::shared_ptr<Choice>> choices;
  int64_t workspaceBytes = 0;
  for (const Gemm& block : blocks) {
    workspaceBytes =
        std::max(workspaceBytes, choices.emplace_back(choose(block.shape, queue, tune))->algorithm.workspaceBytes);
  }
  const std::shared_ptr<std::byte> workspace = queue.workspace(workspaceBytes);
  std::vector<Work> works;
  for (const Gemm& block : blocks) {
    Choice& choice = *choices[works.size()];
    const GemmPointers pointers{arena + block.a, arena + block.b, arena + block.c, arena + block.bias, workspace.get()};
    works.push_back(workOf(choice.gemm, choice.algorithm, pointers, queue));
  }
  return [works, choices, workspace](cudaStream_t stream, bool overlap) {
    for (const Work& work : works) work(stream, overlap);
  };
}

/// The GEMM of a column of zeros and a row of zeros, which still adds the bias and applies the activation.
Work MatmulPlanner::prepareEmptySum(Gemm gemm, std::byte* arena, Queue& queue) {
  GemmShape& shape = gemm.shape;
  const int64_t zeroCount = (std::max(shape.m, shape.n) / plan::kAlignment + 1) * plan::kAlignment;
  const int64_t zeroBytes = zeroCount * plan::byteWidth(shape.inputType);
  shape.k = 1;
  shape.a = {.transposed = false, .pitch = zeroCount};
  shape.b = {.transposed = true, .pitch = zeroCount};
  const std::shared_ptr<Choice> choice = choose(shape, queue, false);
  const std::shared_ptr<std::byte> zeros = queue.workspace(zeroBytes + choice->algorithm.workspaceBytes);
  const GemmPointers pointers{zeros.get(), zeros.get(), arena + gemm.c, arena + gemm.bias, zeros.get() + zeroBytes};
  const Work work = workOf(choice->gemm, choice->algorithm, pointers, queue);
  return [choice, zeros, zeroBytes, work](cudaStream_t stream, bool) {
    check(cudaMemsetAsync(zeros.get(), 0, zeroBytes, stream), "clearing memory");
    work(stream, false);
  };
}

}  // namespace

namespace library_ops {
std::vector<LibraryOpFactory> matmul() { return {{"matmul", createLibraryOp<MatmulPlanner>}}; }
}  // namespace library_ops

}  // namespace plait::cuda
