#include "runtime/cuda/kernels/device/dispatch.cuh"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/cuda/kernels/operations.h"
#include "runtime/plan/ops/dispatch.h"

namespace plait::cuda {
namespace {

/// In the order in which they run.
std::vector<KernelCode> expertSortKernels(int64_t experts) {
  // One `Gpu` knows a kernel by its source, which must therefore say how much shared memory it has.
  const int64_t room = experts <= 512 ? 512 : plan::kMaxExperts;
  const auto kernel = [&](const char* function, int64_t sharedBytes) {
    KernelCode code = handWritten("dispatch.cuh", function, "ExpertSortArguments", 32, sharedBytes);
    code.source += fmt::format("// For up to {} experts.\n", room);
    return code;
  };
  return {kernel("countPicks", 4 * (room + 1)), kernel("sumPickCounts", 0), kernel("placePicks", 8 * room)};
}

void addExpertSort(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto integers = [&](const char* name) {
    return reinterpret_cast<device::Count*>(arena + frame.offset(call[name].view.address));
  };
  const int64_t count = call["picks"].elements(frame.values()), experts = frame[call["offsets"].shape[0]];
  // The first tile writes the offsets, even without picks.
  const int64_t tiles = std::max<int64_t>(ceilDiv(count, device::kPicksPerWarp), 1);
  auto* scratch = reinterpret_cast<device::Count*>(list.scratch((tiles + 1) * experts * byteWidth(DType::I64)));
  const device::ExpertSortArguments arguments{.count = count,
                                              .tiles = tiles,
                                              .experts = experts,
                                              .first = frame[call.attribute<plan::Extent>("first")],
                                              .capacity = frame[call.attribute<plan::Extent>("capacity")],
                                              .picks = integers("picks"),
                                              .positions = integers("positions"),
                                              .offsets = integers("offsets"),
                                              .counts = scratch,
                                              .totals = scratch + tiles * experts};
  const std::vector<KernelCode> kernels = expertSortKernels(experts);
  list.launchWith(kernels[0], tiles, arguments);
  list.launchWith(kernels[1], experts, arguments);
  list.launchWith(kernels[2], tiles, arguments);
}

std::vector<KernelCode> likelyExpertSortKernels(const plan::Call& call, const plan::ExtentTable& extents) {
  return expertSortKernels(extents[call["offsets"].shape[0]].upperBound);
}

/// The elements that a thread moves at once, where all extents and offsets are multiples of `multiple`.
int64_t dispatchWidth(DType dtype, int64_t multiple) {
  const int64_t widest = 16 / byteWidth(dtype);
  return multiple % widest == 0 ? widest : 1;
}

KernelCode dispatchKernel(std::string_view op, DType dtype, int64_t width) {
  const char* function = op.starts_with("combine") ? "combineRows" : "dispatchRows";
  return handWritten("dispatch.cuh", fmt::format("{}<{}, {}>", function, plan::cudaTypeOf(dtype), width),
                     "DispatchArguments", device::kDispatchThreads);
}

void addDispatch(LaunchList& list, const plan::Call& call, const exec::Frame& frame, std::byte* arena) {
  const auto sizes = plan::Dispatch::of(call, frame.values());
  const plan::Address &tokens = call["tokens"].view.address, &rows = call["rows"].view.address;
  const int64_t start = (frame.offset(tokens) | frame.offset(rows)) / byteWidth(rows.dtype);
  const int64_t width = dispatchWidth(rows.dtype, sizes.width | sizes.pitch | start);
  const device::DispatchArguments arguments{
      .tokens = sizes.tokens,
      .picks = sizes.picks,
      .width = sizes.width,
      .capacity = sizes.capacity,
      .pitch = sizes.pitch,
      .positions = reinterpret_cast<const device::Count*>(arena + frame.offset(call["positions"].view.address)),
      .whole = arena + frame.offset(tokens),
      .rows = arena + frame.offset(rows)};
  list.launchWith(dispatchKernel(call.op, rows.dtype, width),
                  ceilDiv(sizes.tokens * sizes.width / width, device::kDispatchThreads), arguments);
}

std::vector<KernelCode> likelyDispatchKernels(const plan::Call& call, const plan::ExtentTable& extents) {
  const plan::Operand& rows = call["rows"];
  return {dispatchKernel(call.op, rows.dtype(), dispatchWidth(rows.dtype(), extents[rows.shape[1]].multipleOf))};
}

}  // namespace

namespace ops {
std::vector<KernelOp> dispatch() {
  std::vector<KernelOp> all = {{"sort_by_expert", addExpertSort, likelyExpertSortKernels, expertSortKernels(1)}};
  for (const char* op : {"dispatch", "combine"})
    all.push_back({op, addDispatch, likelyDispatchKernels, {dispatchKernel(op, DType::BF16, 8)}});
  for (const char* op : {"dispatch_weights", "combine_weights"})
    all.push_back({op, addDispatch, likelyDispatchKernels, {dispatchKernel(op, DType::F32, 1)}});
  return all;
}
}  // namespace ops

}  // namespace plait::cuda
