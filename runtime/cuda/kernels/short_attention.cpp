#include "runtime/cuda/kernels/short_attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "runtime/cuda/kernels/device/short_attention_sizes.cuh"

namespace plait::cuda {
namespace {

device::ShortAttentionSizes sizesForHeads(int64_t headSize) {
  return {static_cast<int>(std::bit_ceil<uint64_t>(std::max<int64_t>(headSize, 32)))};
}

bool suitsShortKernels(const plan::Attention& attention) {
  return attention.q.address.dtype == plan::DType::BF16 && attention.headSize % 8 == 0 && attention.headSize <= 128 &&
         attention.valueSize == attention.headSize && attention.headsPerKv == 1 && attention.scale > 0 &&
         attention.softCap == 0 && attention.window == 0 && !attention.documents && !attention.bias && !attention.seeds;
}

/// The lengths that a block holds whole. The backward pass takes any number of queries, a chunk at a time.
std::vector<plan::Extent> heldLengths(const plan::Attention& attention) {
  if (attention.gradients) return {attention.keys};
  return {attention.keys, attention.queries};
}

/// The kernels move 16 bytes at once, and count elements in 32 bits.
bool canAddress(const plan::Attention& attention, const exec::Frame& frame) {
  constexpr int64_t kMaxSpan = int64_t{1} << 30;
  const int64_t positions = std::max(frame[attention.queries], frame[attention.keys]);
  std::vector<const plan::View*> views{&attention.q, &attention.k, &attention.v, &attention.out};
  if (const auto& gradients = attention.gradients)
    views.insert(views.end(), {&gradients->dOut, &gradients->dq, &gradients->dk, &gradients->dv});
  return std::ranges::all_of(views, [&](const plan::View* view) {
    const int64_t sample = frame[view->strides[0]];
    const int64_t position = frame[view->strides[1]];
    return frame.offset(view->address) % 16 == 0 && (sample | position) % 8 == 0 && sample >= 0 && position >= 0 &&
           (frame[attention.batch] - 1) * sample + positions * position <= kMaxSpan;
  });
}

}  // namespace

bool isShortAttention(const plan::Attention& attention, const exec::Frame& frame, int64_t multiprocessors,
                      int64_t maxSharedBytes) {
  constexpr int64_t kSharedBytesOfHopper = 227 << 10;
  if (maxSharedBytes < kSharedBytesOfHopper || !suitsShortKernels(attention)) return false;
  const int64_t heads = frame[attention.heads];
  const auto fits = [&](plan::Extent length) { return frame[length] <= sizesForHeads(attention.headSize).positions; };
  // A head stays on one multiprocessor, so a few heads are better cut into tiles.
  return 2 * frame[attention.batch] * heads >= multiprocessors && attention.kvHeads(frame.values()) == heads &&
         frame[attention.queries] > 0 && frame[attention.keys] > 0 &&
         std::ranges::all_of(heldLengths(attention), fits) && canAddress(attention, frame);
}

bool shortAttentionBeatsCudnn(const plan::Attention& attention, const exec::Frame& frame, int64_t multiprocessors,
                              int64_t maxSharedBytes) {
  if (!isShortAttention(attention, frame, multiprocessors, maxSharedBytes)) return false;
  // For a mask, cuDNN needs a kernel before it and one after.
  if (attention.gradients || attention.mask) return true;
  // The forward pass is only level with cuDNN's at its best: without causality, and with few multiprocessors idle.
  const int64_t heads = frame[attention.batch] * frame[attention.heads];
  return !attention.causal && 10 * heads >= 9 * roundUp(heads, multiprocessors);
}

void addShortAttention(LaunchList& list, const plan::Attention& attention, device::AttentionArguments arguments) {
  arguments.after = std::min(arguments.after, arguments.keys);
  list.launchWith(shortAttentionKernel(attention.headSize, attention.causal, attention.gradients.has_value()),
                  std::min(arguments.batch * arguments.heads, device::Count{list.multiprocessors()}), arguments);
}

std::vector<KernelCode> likelyShortAttentionKernels(const plan::Attention& attention,
                                                    const plan::ExtentTable& extents) {
  constexpr double kHeadsForHalfOfHopper = 57;
  const auto bound = [&](plan::Extent extent) { return static_cast<double>(extents[extent].upperBound); };
  const auto mayFit = [&](plan::Extent length) {
    return extents.asConstant(length).value_or(0) <= sizesForHeads(attention.headSize).positions;
  };
  if (!suitsShortKernels(attention) || bound(attention.batch) * bound(attention.heads) < kHeadsForHalfOfHopper ||
      !std::ranges::all_of(heldLengths(attention), mayFit)) {
    return {};
  }
  return {shortAttentionKernel(attention.headSize, attention.causal, attention.gradients.has_value())};
}

KernelCode shortAttentionKernel(int64_t headSize, bool causal, bool backward) {
  const device::ShortAttentionSizes sizes = sizesForHeads(headSize);
  const std::string function = fmt::format("shortAttention{}<{}, {}>", backward ? "Gradients" : "", sizes.size, causal);
  return handWritten("short_attention.cuh", function, "AttentionArguments", device::kShortThreads,
                     backward ? sizes.backwardBytes : sizes.forwardBytes);
}

}  // namespace plait::cuda
