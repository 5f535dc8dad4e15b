// Chooses among cuDNN's convolutions by timing them, and leaves what it does not take to the general kernels.
#include "runtime/cuda/cudnn/convolution.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <optional>

#include "runtime/cuda/cudnn/library.h"
#include "runtime/cuda/gpu_context.h"
#include "runtime/cuda/kernels/disk_cache.h"
#include "runtime/cuda/kernels/packed_convolution.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/cuda/matmul/race.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

using Result = plan::ConvolutionShape::Result;

constexpr size_t kEnginesTimed = 6;
/// Variable sizes bring new shapes without end. Work that is still in use keeps its own kernels.
constexpr size_t kMaxShapes = 1024;

/// cuDNN pads both ends of an axis alike, takes no empty tensor, and counts elements in 32 bits.
bool suitsCudnn(const plan::ConvolutionShape& shape) {
  const auto [least, most] = std::minmax({shape.imageElements(), shape.featureElements(), shape.weightElements()});
  return least > 0 && most <= kMaxLibrarySpan && std::ranges::all_of(shape.axes, [](const auto& axis) {
           const int64_t room = axis.image + 2 * axis.padding - (axis.taps - 1) * axis.dilation - 1;
           return room >= 0 && axis.features == room / axis.stride + 1;
         });
}

struct Problem {
  plan::ConvolutionShape shape;
  plan::Precision precision;

  auto operator<=>(const Problem&) const = default;

  DType dtype() const { return precision == plan::Precision::BF16 ? DType::BF16 : DType::F32; }
  double flops() const { return 2.0 * shape.featureElements() * shape.groupChannels() * shape.taps(); }
  /// With room to align what follows.
  int64_t bytesOf(int64_t elements) const { return roundUp(elements * byteWidth(dtype()), plan::kAlignment); }

  /// Different for different problems.
  std::string key() const {
    std::string text = fmt::format("{} {} {} {} {} {}", static_cast<int>(precision), static_cast<int>(shape.result),
                                   shape.batch, shape.channels, shape.outputs, shape.groups);
    for (const auto& axis : shape.axes)
      text += fmt::format(", {} {} {} {} {}", axis.image, axis.taps, axis.stride, axis.padding, axis.dilation);
    return text;
  }
};

/// One way to run a problem. Its bytes can be stored, for the same version of cuDNN.
struct Method {
  static constexpr int64_t kUsual = -1;
  int64_t packing = 0;
  int64_t engine = kUsual;  ///< Or a place among `ConvolutionLibrary::Engines`.
};

struct Candidate {
  Method method;
  std::shared_ptr<LibraryConvolution> library;  ///< Null if cuDNN has no such kernel.
};

struct Operands {
  std::byte* image = nullptr;
  std::byte* weight = nullptr;
  std::byte* features = nullptr;
  bool accumulate = false;
};

/// A candidate with the copies around it. Its workspace is [filters | packed image | cuDNN's].
class Sequence {
 public:
  Sequence(const Problem& problem, const Candidate& candidate, bool alignedWeight = true)
      : convolution_(problem.shape, static_cast<Packing>(candidate.method.packing)),
        dtype_(problem.dtype()),
        library_(candidate.library),
        filterBytes_(convolution_.copiesWeight() || writesWeight() || !alignedWeight
                         ? problem.bytesOf(convolution_.packed.weightElements())
                         : 0),
        imageBytes_(convolution_.copiesImage() ? problem.bytesOf(convolution_.packed.imageElements()) : 0) {}

  int64_t workspaceBytes() const { return filterBytes_ + imageBytes_ + library_->workspaceBytes(); }

  Work workOn(const Operands& operands, const std::shared_ptr<std::byte>& workspace, Queue& queue) const {
    std::byte* filters = filterBytes_ > 0 ? workspace.get() : operands.weight;
    std::byte* image = imageBytes_ > 0 ? workspace.get() + filterBytes_ : operands.image;
    const auto moveFilters = [&](LaunchList& list) {
      addFilterMove(list, convolution_, dtype_, operands.weight, filters, operands.accumulate);
    };
    const Launches before = queue.kernels().collect([&](LaunchList& list) {
      if (filterBytes_ > 0 && !writesWeight()) moveFilters(list);
      if (imageBytes_ > 0) addImagePacking(list, convolution_, dtype_, operands.image, image);
    });
    const Launches after = writesWeight() ? queue.kernels().collect(moveFilters) : Launches();
    return [=, library = library_, used = filterBytes_ + imageBytes_](cudaStream_t stream, bool overlap) {
      before.enqueue(stream, overlap);
      library->enqueue(image, filters, operands.features, workspace.get() + used, stream);
      after.enqueue(stream, false);
    };
  }

 private:
  bool writesWeight() const { return convolution_.original.result == Result::Weight; }

  PackedConvolution convolution_;
  DType dtype_;
  std::shared_ptr<LibraryConvolution> library_;
  int64_t filterBytes_;
  int64_t imageBytes_;
};

Candidate build(ConvolutionLibrary& cudnn, const Problem& problem, const Method& method) {
  const plan::ConvolutionShape shape = PackedConvolution(problem.shape, static_cast<Packing>(method.packing)).packed;
  if (method.engine == Method::kUsual) return {method, cudnn.usual(shape, problem.precision)};
  return {method, cudnn.engines(shape, problem.precision, method.engine, 1)[method.engine]};
}

std::vector<Candidate> candidatesFor(ConvolutionLibrary& cudnn, const Problem& problem) {
  std::vector<Candidate> candidates;
  for (const Packing packing : packingsOf(problem.shape)) {
    const plan::ConvolutionShape shape = PackedConvolution(problem.shape, packing).packed;
    if (!suitsCudnn(shape)) continue;
    const auto number = static_cast<int64_t>(packing);
    if (auto usual = cudnn.usual(shape, problem.precision)) candidates.push_back({{number}, std::move(usual)});
    for (const auto& [place, engine] : cudnn.engines(shape, problem.precision, 0, kEnginesTimed))
      candidates.push_back({{number, place}, engine});
  }
  const auto isFrugal = [](const Candidate& one) { return one.library->workspaceBytes() <= kMaxEngineWorkspaceBytes; };
  if (std::ranges::any_of(candidates, isFrugal)) std::erase_if(candidates, std::not_fn(isFrugal));
  return candidates;
}

/// Times the candidates on an idle `queue`, in memory of their own. Nothing if there is none, or no room.
std::optional<Method> fastestMethod(ConvolutionLibrary& cudnn, const Problem& problem, Queue& queue) {
  const std::vector<Candidate> candidates = candidatesFor(cudnn, problem);
  const int64_t features = problem.bytesOf(problem.shape.imageElements());
  const int64_t weight = features + problem.bytesOf(problem.shape.featureElements());
  const int64_t workspace = weight + 2 * problem.bytesOf(problem.shape.weightElements());  // A gradient is f32.
  int64_t bytes = workspace;
  for (const Candidate& candidate : candidates)
    bytes = std::max(bytes, workspace + Sequence(problem, candidate).workspaceBytes());
  if (candidates.empty() || bytes > freeDeviceBytes() / 2) return std::nullopt;
  const std::shared_ptr<std::byte> memory = allocate(bytes);
  fillWithNoise(memory.get(), workspace, queue.stream());

  std::vector<Work> works;
  std::vector<Method> methods;
  for (const Candidate& candidate : candidates) {
    Work work = Sequence(problem, candidate)
                    .workOn({memory.get(), memory.get() + weight, memory.get() + features},
                            {memory, memory.get() + workspace}, queue);
    try {
      work(queue.stream(), false);  // cuDNN loads a kernel at its first launch, which no graph may record.
    } catch (const RunError&) {
      if (candidate.method.engine == Method::kUsual) throw;
      continue;  // Some engines decline only when they are launched.
    }
    works.push_back(std::move(work));
    methods.push_back(candidate.method);
  }
  if (works.empty()) return std::nullopt;
  const std::vector<double> seconds = race(works, queue);
  const auto fastest = std::ranges::min_element(seconds);
  return methods[*fastest < kNoise * seconds.front() ? fastest - seconds.begin() : 0];
}

class ConvolutionPlanner final : public LibraryOp {
 public:
  explicit ConvolutionPlanner(const GpuContext& gpuContext)
      : precision_(gpuContext.plan.precision), gpuName_(gpuContext.properties.name) {}

  /// With `tune`, a shape that the disk cache does not know has its candidates timed. A shape keeps its first method,
  /// so devices that compute the same thing get the same bits.
  Work prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue, bool tune) override {
    constexpr int64_t kOperandAlignment = 16;
    const plan::Precision wide = precision_ == plan::Precision::TF32 ? precision_ : plan::Precision::F32;
    const Problem problem{plan::ConvolutionShape::of(call, frame.values()),
                          call["features"].dtype() == DType::BF16 ? plan::Precision::BF16 : wide};
    const auto offset = [&](std::string_view name) { return frame.offset(call[name].view.address); };
    Candidate chosen;
    if (suitsCudnn(problem.shape) && (offset("image") | offset("features")) % kOperandAlignment == 0)
      chosen = choose(problem, queue, tune);
    if (!chosen.library) return asWork(queue.kernels().prepare(call, frame, arena));
    const Sequence sequence(problem, chosen, offset("weight") % kOperandAlignment == 0);
    return sequence.workOn({arena + offset("image"), arena + offset("weight"), arena + offset("features"),
                            frame.adds(call["weight"].accumulate)},
                           queue.workspace(sequence.workspaceBytes()), queue);
  }

 private:
  /// Streams that run at once may not share a handle's resources.
  struct PerQueue {
    std::unique_ptr<ConvolutionLibrary> cudnn;
    std::map<Problem, Candidate> built;
  };

  Candidate choose(const Problem& problem, Queue& queue, bool tune) {
    PerQueue& own = queues_[&queue];
    if (const auto known = own.built.find(problem); known != own.built.end()) return known->second;
    if (!own.cudnn) {
      const Library cudnn = openCudnn();
      if (!cudnn.error().empty()) return {};
      cudnn.find<OpenConvolutions>("plaitOpenConvolutions")(own.cudnn);
    }
    if (own.built.size() >= kMaxShapes) own.built.clear();
    if (methods_.size() >= kMaxShapes) methods_.clear();
    const auto [method, first] = methods_.try_emplace(problem);
    if (first && tune && problem.flops() >= kMinFlopsToTune) method->second = tunedMethod(*own.cudnn, problem, queue);
    Candidate chosen = build(*own.cudnn, problem, method->second);
    return own.built[problem] = chosen.library ? std::move(chosen) : build(*own.cudnn, problem, {});
  }

  Method tunedMethod(ConvolutionLibrary& cudnn, const Problem& problem, Queue& queue) const {
    const DiskCache cache;
    const std::string key = fmt::format("convolution by {} on {} with {} multiprocessors: {}", describeCudnn(),
                                        gpuName_, queue.multiprocessors(), problem.key());
    Method method;
    if (const auto stored = cache.read(key); stored && stored->size() == sizeof method) {
      std::memcpy(&method, stored->data(), sizeof method);
    } else if (const std::optional<Method> fastest = fastestMethod(cudnn, problem, queue)) {
      method = *fastest;
      cache.write(key, {reinterpret_cast<const char*>(&method), sizeof method});
    }
    return method;
  }

  plan::Precision precision_;
  std::string gpuName_;
  std::map<Problem, Method> methods_;
  std::map<const Queue*, PerQueue> queues_;
};

}  // namespace

namespace library_ops {
std::vector<LibraryOpFactory> convolution() {
  return {{"convolution", createLibraryOp<ConvolutionPlanner>},
          {"convolution_transpose", createLibraryOp<ConvolutionPlanner>},
          {"convolution_weight_grad", createLibraryOp<ConvolutionPlanner>}};
}
}  // namespace library_ops

}  // namespace plait::cuda
