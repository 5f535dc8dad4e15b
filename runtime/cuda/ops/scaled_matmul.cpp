// Turns FP8 matmuls into work for cuBLASLt.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "runtime/cuda/gpu_context.h"
#include "runtime/cuda/matmul/tuner.h"
#include "runtime/cuda/status.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

/// The same result from GEMMs on ranges of the n columns, each with about that many rounds of tiles.
std::vector<Gemm> cutIntoRounds(const Gemm& whole, int64_t rounds) {
  constexpr int64_t kTile = 128;
  const GemmShape& shape = whole.shape;
  const int64_t columns = kTile * std::max<int64_t>(rounds * shape.multiprocessors / ceilDiv(shape.m, kTile), 1);
  std::vector<Gemm> parts;
  for (int64_t first = 0; first < shape.n; first += columns) {
    Gemm& part = parts.emplace_back(whole);
    part.shape.n = std::min(columns, shape.n - first);
    part.b += first * shape.b.pitch;
    part.c += first * shape.c.pitch * plan::byteWidth(shape.outputType);
    if (shape.scales == GemmShape::Scales::Rows) part.bScales += first * plan::byteWidth(DType::F32);
  }
  return parts;
}

class ScaledMatmulPlanner final : public LibraryOp {
 public:
  explicit ScaledMatmulPlanner(const GpuContext& gpuContext) : gpuName_(gpuContext.properties.name) {
    constexpr int kFirstWithFp8 = 89;
    const auto isFp8 = [](const plan::Instruction& instruction) {
      const auto* call = std::get_if<plan::Call>(&instruction.operation);
      return call != nullptr && call->op == "scaled_matmul";
    };
    const auto usesFp8 = [&](const plan::Entry& entry) {
      return std::ranges::any_of(entry.fragments, [&](const plan::Fragment& fragment) {
        return std::ranges::any_of(fragment.instructions, isFp8);
      });
    };
    if (gpuContext.properties.architecture < kFirstWithFp8 && std::ranges::any_of(gpuContext.plan.entries, usesFp8)) {
      throw InputError("the precision fp8 needs a GPU of compute capability 8.9 or later, and " + gpuName_ +
                       " is older; use bf16");
    }
  }

  Work prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue, bool tune) override {
    Gemm gemm = bindScaledGemm(call, frame, queue.multiprocessors());
    GemmShape& shape = gemm.shape;
    if (shape.m == 0 || shape.n == 0 || (shape.k == 0 && shape.accumulate)) return {};
    const bool scalesRows = shape.scales == GemmShape::Scales::Rows;
    Work sums = shape.k == 0 ? Work() : tryGemm(gemm, arena, queue, tune);
    if (sums) return sums;

    // Only Hopper has kernels with a scale for each row. On other GPUs, the scales and the bias follow in a kernel.
    if (scalesRows) {
      shape.scales = GemmShape::Scales::None;
      shape.biasAlignment = 0;
    }
    sums = shape.k == 0 ? clearing(arena + gemm.c, shape.cBytes()) : tryGemm(gemm, arena, queue, tune);
    if (!sums) throw RunError("cuBLASLt has no FP8 kernel on this GPU for the GEMM " + shape.key() + "; use bf16");
    if (!scalesRows) return sums;
    const Launches scaling = queue.kernels().collect(addScaling, call, frame, arena);
    return [sums, scaling](cudaStream_t stream, bool overlap) {
      sums(stream, overlap);
      scaling.enqueue(stream, false);
    };
  }

 private:
  struct Choice {
    CublasGemm gemm;
    Algorithm algorithm;
  };

  static Work clearing(std::byte* memory, int64_t bytes) {
    return [=](cudaStream_t stream, bool) { check(cudaMemsetAsync(memory, 0, bytes, stream), "clearing memory"); };
  }

  /// Null if cuBLASLt has no kernel. A shape keeps its first one, so devices with equal work get the same bits.
  std::shared_ptr<Choice> choose(const GemmShape& shape, Queue& queue, bool tune) {
    constexpr size_t kMaxShapes = 4096;  // Variable sizes bring new ones without end.
    if (choices_.size() > kMaxShapes)
      std::erase_if(choices_, [](const auto& item) { return item.second.use_count() < 2; });
    if (const auto known = choices_.find(shape); known != choices_.end()) return known->second;
    if (!handle_) handle_ = openCublas();
    CublasGemm gemm(handle_, shape);
    if (!gemm.hasKernel()) return choices_[shape];
    const std::optional<Algorithm> tuned =
        tune ? tunedAlgorithm(gemm, tuningKey(gpuName_), queue, /*withHopper=*/false) : std::nullopt;
    const Algorithm algorithm = tuned ? *tuned : gemm.candidates(1).front();
    return choices_[shape] = std::make_shared<Choice>(Choice{std::move(gemm), algorithm});
  }

  /// Infinite unless all were timed.
  double secondsOf(const std::vector<Gemm>& parts, Queue& queue) {
    double seconds = 0;
    for (const Gemm& part : parts) {
      const std::shared_ptr<Choice> choice = choose(part.shape, queue, /*tune=*/true);
      if (!choice || choice->algorithm.seconds == 0) return std::numeric_limits<double>::infinity();
      seconds += choice->algorithm.seconds;
    }
    return seconds;
  }

  /// Over a very long sum, such as a vocabulary, tiles share operands in the L2 cache only while they keep in step.
  /// Each launch starts them together again, so several short ones may be faster than one.
  std::vector<Gemm> partsOf(const Gemm& whole, Queue& queue, bool tune) {
    constexpr int64_t kLongSum = 32768;
    std::vector<Gemm> best = cutToSpan(whole);
    if (!tune || whole.shape.k < kLongSum || std::isinf(secondsOf(best, queue))) return best;
    for (const int64_t rounds : {1, 2}) {
      std::vector<Gemm> parts;
      for (const Gemm& range : cutIntoRounds(whole, rounds))
        std::ranges::copy(cutToSpan(range), std::back_inserter(parts));
      if (secondsOf(parts, queue) < secondsOf(best, queue)) best = std::move(parts);
    }
    return best;
  }

  /// Empty if cuBLASLt has no kernel.
  Work tryGemm(const Gemm& whole, std::byte* arena, Queue& queue, bool tune) {
    std::vector<Work> works;
    for (const Gemm& part : partsOf(whole, queue, tune)) {
      const std::shared_ptr<Choice> choice = choose(part.shape, queue, tune);
      if (!choice) return {};
      const std::shared_ptr<std::byte> workspace = queue.workspace(choice->algorithm.workspaceBytes);
      const GemmPointers pointers{.a = arena + part.a,
                                  .b = arena + part.b,
                                  .c = arena + part.c,
                                  .bias = arena + part.bias,
                                  .workspace = workspace.get(),
                                  .aScales = arena + part.aScales,
                                  .bScales = arena + part.bScales};
      works.emplace_back([choice, workspace, pointers](cudaStream_t stream, bool) {
        choice->gemm.enqueue(choice->algorithm, pointers, stream);
      });
    }
    return [works](cudaStream_t stream, bool overlap) {
      for (const Work& work : works) work(stream, overlap);
    };
  }

  std::string gpuName_;
  CublasHandle handle_;
  std::map<GemmShape, std::shared_ptr<Choice>> choices_;
};

}  // namespace

namespace library_ops {
std::vector<LibraryOpFactory> scaledMatmul() { return {{"scaled_matmul", createLibraryOp<ScaledMatmulPlanner>}}; }
}  // namespace library_ops

}  // namespace plait::cuda
