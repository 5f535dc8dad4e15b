// Chooses between cuDNN's fused attention and Plait's own kernels. Both keep the same statistics, so a forward pass and
// its backward pass need not take the same one.
#include <algorithm>
#include <future>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "runtime/cuda/cudnn/fused_attention.h"
#include "runtime/cuda/cudnn/library.h"
#include "runtime/cuda/gpu_context.h"
#include "runtime/cuda/kernels/compiler.h"
#include "runtime/cuda/kernels/hopper_attention.h"
#include "runtime/cuda/matmul/gemm.h"
#include "runtime/cuda/status.h"
#include "runtime/plan/ops/attention.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

/// cuDNN gives each key-value head an equal run of query heads, where a shard may begin or end inside a run.
bool headsPairEvenly(const plan::Attention& attention, const exec::Frame& frame) {
  const int64_t heads = frame[attention.heads];
  const int64_t kvHeads = attention.kvHeads(frame.values());
  if (kvHeads == 0 || heads % kvHeads != 0) return false;
  for (int64_t head = 0; head < heads; ++head) {
    if ((frame[attention.firstHead] + head) / attention.headsPerKv != head / (heads / kvHeads)) return false;
  }
  return true;
}

/// Where the keys that cuDNN gets begin. It is a whole number of its tiles before the first that a window shows.
int64_t firstKeyOf(const plan::Attention& attention, const exec::Frame& frame, const AttentionShape& shape) {
  constexpr int64_t kTile = 128;
  return shape.endsAligned ? std::max<int64_t>(-attention.band(frame.values()).before, 0) / kTile * kTile : 0;
}

/// cuDNN has no offset for the queries, but can align the last with the last key. So it gets only the keys that causal
/// queries see, and the gradients of the others are cleared. False if that does not express the call.
bool alignEnds(const plan::Attention& attention, const exec::Frame& frame, AttentionShape& shape) {
  const int64_t seen = frame[attention.firstQuery] + shape.queries;
  if (!attention.causal || seen > shape.keys) return false;
  const auto isDense = [&](const plan::View& view) { return frame[view.strides[1]] == frame[attention.keyWidth]; };
  if (attention.gradients && !(isDense(attention.gradients->dk) && isDense(attention.gradients->dv))) return false;
  shape.endsAligned = frame[attention.firstQuery] != 0;
  shape.keys = seen - firstKeyOf(attention, frame, shape);
  return true;
}

/// The gradients of the keys and values that `alignEnds` has left out.
std::vector<std::span<std::byte>> unseenGradients(const plan::Attention& attention, const exec::Frame& frame,
                                                  const AttentionShape& shape, std::byte* arena) {
  constexpr int64_t kWidth = byteWidth(DType::BF16);
  const int64_t rowBytes = frame[attention.keyWidth] * kWidth;
  const int64_t firstKey = firstKeyOf(attention, frame, shape);
  std::vector<std::span<std::byte>> spans;
  if (!attention.gradients) return spans;
  for (const plan::View* view : {&attention.gradients->dk, &attention.gradients->dv}) {
    for (int64_t sample = 0; sample < shape.batch; ++sample) {
      std::byte* start = arena + frame.offset(view->address) + sample * frame[view->strides[0]] * kWidth;
      for (const auto& [begin, end] : {std::pair{int64_t{0}, firstKey}, {firstKey + shape.keys, frame[attention.keys]}})
        if (begin < end) spans.emplace_back(start + begin * rowBytes, start + end * rowBytes);
    }
  }
  return spans;
}

/// Nothing where cuDNN does not apply.
std::optional<AttentionShape> fusedShape(const plan::Attention& attention, const exec::Frame& frame) {
  constexpr int64_t kVector = 8;  // 16 bytes of bf16
  AttentionShape shape{
      .batch = frame[attention.batch],
      .queries = frame[attention.queries],
      .keys = frame[attention.keys],
      .heads = frame[attention.heads],
      .kvHeads = attention.kvHeads(frame.values()),
      .headSize = attention.headSize,
      .window = attention.window < frame[attention.firstQuery] + frame[attention.queries] ? attention.window : 0,
      .scale = static_cast<float>(attention.scale),
      .causal = attention.causal,
      .backward = attention.gradients.has_value(),
      .hasLengths = attention.hidesByData()};
  const bool aligned = shape.queries != shape.keys && alignEnds(attention, frame, shape);
  if (frame[attention.firstQuery] != 0 && !aligned) return std::nullopt;
  if (!suitsCudnn(attention) || shape.batch == 0 || shape.heads == 0 || shape.queries < 2 || shape.keys < 2 ||
      (shape.window != 0 && shape.queries != shape.keys && !aligned) || !headsPairEvenly(attention, frame) ||
      frame.offset(attention.statistics) % 16 != 0) {
    return std::nullopt;
  }
  const std::vector<const plan::View*> operands = attention.sequences();
  for (size_t i = 0; i < operands.size(); ++i) {
    const int64_t position = frame[operands[i]->strides[1]];
    // The stride of a single sample is never used, but cuDNN checks it.
    const int64_t batch =
        shape.batch > 1 ? frame[operands[i]->strides[0]] : position * std::max(shape.queries, shape.keys);
    if (frame.offset(operands[i]->address) % 16 != 0 || batch == 0 || position == 0 ||
        (batch | position) % kVector != 0) {
      return std::nullopt;
    }
    shape.strides[i] = {batch, position};
  }
  return shape;
}

/// The same attention as calls on consecutive runs of samples, none of whose operands spans more than cuDNN can count.
/// Empty if there are no such runs.
std::vector<AttentionShape> runsOf(const std::optional<AttentionShape>& whole) {
  if (!whole) return {};
  int64_t samples = whole->batch;
  for (const auto& [batch, position] : whole->strides) {
    const int64_t sampleSpan = position * std::max(whole->queries, whole->keys);
    if (sampleSpan > kMaxLibrarySpan) return {};
    if (batch > 0) samples = std::min(samples, (kMaxLibrarySpan - sampleSpan) / batch + 1);
  }
  // Each run's statistics and lengths, of 4 bytes each, must start at a multiple of 16 bytes.
  const int64_t perSample = whole->hasLengths ? 1 : whole->heads * whole->queries;
  while (samples < whole->batch && samples * perSample % 4 != 0) --samples;
  std::vector<AttentionShape> runs;
  for (int64_t first = 0; samples > 0 && first < whole->batch; first += samples)
    runs.emplace_back(*whole).batch = std::min(samples, whole->batch - first);
  return runs;
}

class AttentionPlanner final : public LibraryOp {
 public:
  explicit AttentionPlanner(const GpuContext& gpuContext)
      : context_(gpuContext.context),
        gpu_(gpuContext.properties),
        extents_(gpuContext.plan.extents),
        mayUseCudnn_(gpuContext.mayUseCudnn),
        kernels_(gpuContext.matmuls) {}

  /// cuDNN compiles for a second or more for each shape, and Plait's own kernels take any. So it gets only the lengths
  /// that are likely to come again: those of the first call, and the longest.
  void anticipate(const plan::Call& call, const exec::Frame& frame) override {
    const auto attention = plan::Attention::of(call);
    const auto atBound = [&](plan::Extent length) { return frame[length] == extents_[length].upperBound; };
    if (!mayUseCudnn_ || (prepared_.contains(&call) && !(atBound(attention.queries) && atBound(attention.keys))))
      return;
    if (prefersOwnKernels(attention, frame)) return;
    for (const AttentionShape& run : runsOf(fusedShape(attention, frame))) build(run);
  }
  bool preparesInBackground() const override { return true; }
  Work prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue, bool tune) override;

 private:
  bool prefersOwnKernels(const plan::Attention& attention, const exec::Frame& frame) const {
    return gpu_.architecture == kHopper && kernels_ != MatmulKernels::Cublas && isHopperAttention(attention, frame) &&
           (kernels_ == MatmulKernels::Own || fillsHopper(attention, frame, gpu_.multiprocessors));
  }
  void build(const AttentionShape& shape);
  /// Null unless cuDNN has been asked for the shape, and has taken it.
  std::shared_ptr<FusedAttention> find(const AttentionShape& shape) const {
    const auto known = built_.find(shape);
    return known == built_.end() ? nullptr : known->second.get();
  }

  PrimaryContext context_;
  const GpuProperties& gpu_;
  const plan::ExtentTable& extents_;
  bool mayUseCudnn_;
  MatmulKernels kernels_;
  std::set<const plan::Call*> prepared_;
  std::map<AttentionShape, std::shared_future<std::shared_ptr<FusedAttention>>> built_;
};

void AttentionPlanner::build(const AttentionShape& shape) {
  // Variable batches can bring new shapes without end.
  constexpr size_t kMaxShapes = 256;
  if (built_.contains(shape) || built_.size() >= kMaxShapes) return;
  built_[shape] = std::async(std::launch::async, [context = context_, shape] {
    std::unique_ptr<FusedAttention> fused;
    const auto scope = context.enter();
    if (const Library cudnn = openCudnn(); cudnn.error().empty()) {
      cudnn.find<BuildFusedAttention>("plaitBuildFusedAttention")(shape, fused);
    }
    return std::shared_ptr<FusedAttention>(std::move(fused));
  });
}

Work AttentionPlanner::prepare(const plan::Call& call, const exec::Frame& frame, std::byte* arena, Queue& queue,
                               bool /*tune*/) {
  const auto attention = plan::Attention::of(call);
  prepared_.insert(&call);
  const std::optional<AttentionShape> shape = fusedShape(attention, frame);
  const std::vector<AttentionShape> runs = runsOf(shape);
  std::vector<std::shared_ptr<FusedAttention>> fused(runs.size());
  std::ranges::transform(runs, fused.begin(), [&](const AttentionShape& run) { return find(run); });
  if (runs.empty() || std::ranges::count(fused, nullptr) > 0)
    return asWork(queue.kernels().prepare(call, frame, arena));

  constexpr int64_t kWidth = byteWidth(DType::BF16);
  const int64_t lengthsPitch = shape->hasLengths ? roundUp(shape->batch, 32) : 0;
  const int64_t lengthsBytes = 2 * lengthsPitch * byteWidth(DType::I32);
  const std::shared_ptr<std::byte> workspace =
      queue.workspace(lengthsBytes + std::max(fused.front()->workspaceBytes(), fused.back()->workspaceBytes()));
  auto* queryLengths = reinterpret_cast<int32_t*>(workspace.get());
  const int64_t firstKey = firstKeyOf(attention, frame, *shape);
  const LibraryLengths lengths{queryLengths, queryLengths + lengthsPitch, firstKey, firstKey + shape->keys,
                               shape->endsAligned};
  const std::vector<const plan::View*> operands = attention.sequences();
  std::vector<AttentionPointers> pointers(runs.size());
  for (int64_t first = 0; AttentionPointers& run : pointers) {
    run.statistics =
        arena + frame.offset(attention.statistics) + first * shape->heads * shape->queries * byteWidth(DType::F32);
    run.queryLengths = lengths.queries + first;
    run.keyLengths = lengths.keys + first;
    for (size_t i = 0; i < operands.size(); ++i)
      run.operands[i] = arena + frame.offset(operands[i]->address) + first * shape->strides[i].batch * kWidth;
    for (const AttentionOperand operand : {kK, kV, kDk, kDv}) {
      if (operand >= std::ssize(operands)) break;
      run.operands[operand] =
          static_cast<std::byte*>(run.operands[operand]) + firstKey * shape->strides[operand].position * kWidth;
    }
    first += runs.front().batch;
  }

  Launches before;
  Launches after;
  if (shape->hasLengths)
    std::tie(before, after) =
        queue.kernels().collect(addAttentionAround, attention, frame, arena, lengths).splitFirst();
  const std::vector<std::span<std::byte>> unseen = unseenGradients(attention, frame, *shape, arena);
  return [=](cudaStream_t stream, bool overlap) {
    for (const std::span<std::byte> bytes : unseen)
      check(cudaMemsetAsync(bytes.data(), 0, bytes.size(), stream), "clearing memory");
    before.enqueue(stream, overlap && unseen.empty());
    for (size_t run = 0; run < fused.size(); ++run)
      fused[run]->enqueue(pointers[run], workspace.get() + lengthsBytes, stream);
    after.enqueue(stream, false);
  };
}

}  // namespace

namespace library_ops {
std::vector<LibraryOpFactory> attention() {
  return {{"attention", createLibraryOp<AttentionPlanner>}, {"attention_grad", createLibraryOp<AttentionPlanner>}};
}
}  // namespace library_ops

}  // namespace plait::cuda
