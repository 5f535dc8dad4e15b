#include "runtime/cuda/kernels/hopper_attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/cuda/kernels/device/hopper_attention_arguments.cuh"
#include "runtime/cuda/kernels/operations.h"

namespace plait::cuda {
namespace {

using device::kAttentionTile;

/// The kernels come in two sizes, and take the features that a head lacks for zeros.
int64_t paddedSize(const plan::Attention& attention) { return roundUp(attention.headSize, hopper::kBox); }

bool suitsHopperKernels(const plan::Attention& attention) {
  return attention.q.address.dtype == DType::BF16 && attention.valueSize == attention.headSize &&
         attention.headSize % 8 == 0 && attention.headSize <= (attention.seeds ? 64 : 128) && attention.scale > 0 &&
         attention.softCap == 0 && !attention.bias;
}

/// The warpgroups that attend in a block. Three overlap best, but registers allow that only for small heads, and short
/// sequences would leave one without queries.
int64_t groupsFor(int64_t headSize, int64_t queries) {
  const int64_t tiles = ceilDiv(queries, kAttentionTile);
  return headSize == 64 && (tiles == 3 || tiles > 4) ? 3 : 2;
}

KernelCode attentionCallKernel(std::string_view header, const std::string& name, const std::string& function,
                               int64_t threads, int64_t sharedBytes) {
  return {fmt::format(R"(#if __CUDA_ARCH__ == 900
#include <{}>
using namespace ::plait::cuda::hopper;
KERNEL({}, 1) {}(const __grid_constant__ AttentionCall call) {{ {}(call); }}
#endif
)",
                      header, threads, name, function),
          name, threads, sharedBytes};
}

KernelCode forwardKernel(int64_t size, int64_t groups, bool dropout) {
  return attentionCallKernel("hopper_attention.cuh", "plait_hopperAttention",
                             fmt::format("Attention<{}, {}, {}>::run", size, groups, dropout), 128 * (groups + 1),
                             hopper::kSharedBytes);
}

KernelCode recordKernel(int64_t size) {
  return attentionCallKernel("hopper_attention_gradients.cuh", "plait_recordQueries",
                             fmt::format("recordQueries<{}>", size), hopper::kQueryRecordThreads, 0);
}

KernelCode backwardKernel(int64_t size, bool dropout) {
  return attentionCallKernel("hopper_attention_gradients.cuh", "plait_hopperAttentionGradients",
                             fmt::format("AttentionGradients<{}, {}>::run", size, dropout),
                             hopper::kAttentionGradientThreads, hopper::kSharedBytes);
}

/// A section has up to three items for each multiprocessor. With more, heads leave the L2 cache before their last item.
/// With fewer, the backward pass starts the items of a head so close together that they wait for their turns.
void launchItems(LaunchList& list, const KernelCode& code, hopper::AttentionCall call, int64_t heads, int64_t perHead) {
  const int64_t sections = ceilDiv(heads, ceilDiv(3 * list.multiprocessors(), perHead));
  call.items = {.taken = list.counter(),
                .heads = static_cast<int>(heads),
                .perHead = static_cast<int>(perHead),
                .headsPerSection = static_cast<int>(ceilDiv(heads, sections))};
  list.launchWith(code, std::min(heads * perHead, list.multiprocessors()), call);
}

}  // namespace

bool isHopperAttention(const plan::Attention& attention, const exec::Frame& frame) {
  // The kernels count positions, features and tiles in 32 bits, and add such counts.
  constexpr int64_t kMaxCount = int64_t{1} << 28;
  const int64_t batch = frame[attention.batch];
  const int64_t heads = std::max(frame[attention.heads], attention.kvHeads(frame.values()));
  const int64_t positions = std::max(frame[attention.firstQuery] + frame[attention.queries], frame[attention.keys]);
  const auto canFetch = [&](const plan::View* view) {
    const int64_t sample = frame[view->strides[0]];
    const int64_t position = frame[view->strides[1]];
    return frame.offset(view->address) % 16 == 0 && (sample | position) % 8 == 0 && position > 0 &&
           (sample > 0 || batch == 1);
  };
  return suitsHopperKernels(attention) &&
         std::min({batch, frame[attention.heads], frame[attention.queries], frame[attention.keys]}) > 0 &&
         std::max({positions, heads * attention.headSize, heads * std::min(attention.headsPerKv, kMaxCount + 1),
                   frame[attention.firstHead], batch * heads * ceilDiv(positions, kAttentionTile)}) <= kMaxCount &&
         std::ranges::all_of(attention.sequences(), canFetch);
}

bool fillsHopper(const plan::Attention& attention, const exec::Frame& frame, int64_t multiprocessors) {
  if (!attention.gradients) return true;
  const int64_t items =
      frame[attention.batch] * attention.kvHeads(frame.values()) * ceilDiv(frame[attention.keys], hopper::kKeyBlock);
  // The longest causal item takes twice the mean.
  return 5 * items >= (attention.causal ? 6 : 3) * multiprocessors;
}

void addHopperAttention(LaunchList& list, const plan::Attention& attention, device::AttentionArguments a) {
  const int64_t size = paddedSize(attention);
  const int64_t queryTiles = ceilDiv(a.queries, kAttentionTile);
  const int64_t records = attention.gradients ? a.batch * a.heads * queryTiles : 0;
  const int64_t surveyed = attention.hidesByData() ? a.batch : 0;
  hopper::AttentionCall call{};
  list.scratch(arrayOf(call.dqSums, a.keys > hopper::kKeyBlock ? records * kAttentionTile * size : 0),
               arrayOf(call.records, records), arrayOf(call.dqTurns, records * size / hopper::kBox),
               arrayOf(a.queryTiles, surveyed * queryTiles),
               arrayOf(a.keyTiles, surveyed * ceilDiv(a.keys, kAttentionTile)),
               arrayOf(a.reaches, surveyed * queryTiles));
  if (surveyed > 0) list.launchWith(surveyKernel(), surveyed, a);

  const auto describe = [&](const device::Sequences& tensor, int64_t heads, int64_t positions) {
    return list.gpu().describeBoxes(
        {.data = tensor.data,
         .shape = {a.headSize, positions, heads, a.batch},
         .strides = {tensor.positionStride, a.headSize, a.batch > 1 ? tensor.batchStride : tensor.positionStride}});
  };
  call.a = a;
  call.q = describe(a.q, a.heads, a.queries);
  call.k = describe(a.k, a.kvHeads, a.keys);
  call.v = describe(a.v, a.kvHeads, a.keys);
  const bool dropout = attention.seeds.has_value();
  if (!attention.gradients) {
    const int64_t groups = groupsFor(size, a.queries);
    return launchItems(list, forwardKernel(size, groups, dropout), call, a.batch * a.heads,
                       ceilDiv(queryTiles, groups));
  }
  call.dOut = describe(a.dOut, a.heads, a.queries);
  list.launchWith(recordKernel(size), records, call);
  launchItems(list, backwardKernel(size, dropout), call, a.batch * a.kvHeads, ceilDiv(a.keys, hopper::kKeyBlock));
}

std::vector<KernelCode> likelyHopperAttentionKernels(const plan::Attention& attention,
                                                     const plan::ExtentTable& extents) {
  if (!suitsHopperKernels(attention)) return {};
  const int64_t size = paddedSize(attention);
  const bool dropout = attention.seeds.has_value();
  if (attention.gradients) return {recordKernel(size), backwardKernel(size, dropout)};
  if (const std::optional<int64_t> queries = extents.asConstant(attention.queries))
    return {forwardKernel(size, groupsFor(size, *queries), dropout)};
  return {forwardKernel(size, 2, dropout), forwardKernel(size, size == 64 ? 3 : 2, dropout)};
}

std::vector<KernelCode> sampleHopperAttentionKernels(bool backward) {
  if (backward) return {recordKernel(64), backwardKernel(64, true), backwardKernel(128, false)};
  return {forwardKernel(64, 3, true), forwardKernel(128, 2, false)};
}

}  // namespace plait::cuda
