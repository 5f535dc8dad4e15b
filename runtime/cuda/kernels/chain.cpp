#include "runtime/cuda/kernels/chain.h"

#include <algorithm>
#include <utility>

#include "runtime/plan/access.h"
#include "runtime/plan/epilogue.h"
#include "runtime/plan/ops/matmul.h"

namespace plait::cuda {
namespace {

/// Whether the view visits a slice of the product row by row, as the generated epilogue takes for granted.
bool visitsSlice(const plan::View& view, std::span<const plan::Extent> shape, const plan::Operand& product, int slice,
                 int64_t slices, const exec::Frame& frame) {
  const int64_t rows = frame[product.shape.rbegin()[1]];
  const int64_t columns = frame[product.shape.back()] / slices;
  const int64_t pitch = frame[product.view.strides.rbegin()[1]];
  const int64_t start = frame.offset(product.view.address) + slice * columns * byteWidth(product.dtype());
  if (slice < 0 || slice >= slices || view.address.dtype != product.dtype() || frame.offset(view.address) != start ||
      frame[view.strides.back()] != 1)
    return false;
  if (shape.size() == 1) return slices == 1 && pitch == columns && frame[shape[0]] == rows * columns;
  int64_t visited = 1;
  for (size_t axis = shape.size() - 1; axis-- > 0; visited *= frame[shape[axis]]) {
    if (frame[shape[axis]] != 1 && frame[view.strides[axis]] != visited * pitch) return false;
  }
  return visited == rows && frame[shape.back()] == columns;
}

/// A grouped matmul visits the rows up to the end of its last group, and has no records. Any other visits all rows.
bool visitsSameRows(const plan::Call& matmul, const plan::Program& program, const plan::KernelPart& part,
                    const plan::CudaLaunch& launch, const exec::Frame& frame) {
  const plan::Operand* ends = matmul.find("offsets");
  if (ends == nullptr) return program.rowLimit < 0;
  const int64_t lastEnd = frame.offset(ends->view.address) + (frame[ends->shape[0]] - 1) * byteWidth(DType::I64);
  return launch.recordBytes == 0 &&
         (program.rowLimit < 0 ||
          (program.rank == 2 && frame.offset(part.operands[program.rowLimit].address) == lastEnd));
}

/// Whether they may share a byte that either writes.
bool conflict(const plan::Access& first, const plan::Access& second, const exec::Frame& frame) {
  const auto slotStart = [&](const plan::Access& access) { return frame.offset({.slot = access.address.slot}); };
  return (first.writes || second.writes) &&
         plan::mayOverlap(plan::footprintOf(first, frame.values()), plan::footprintOf(second, frame.values()),
                          slotStart(second) - slotStart(first));
}

/// Gives each addend its columns. False unless together they write each of the matmul's once, and nothing else.
bool placeAddends(const plan::Plan& plan, Chain& chain, const exec::Frame& frame) {
  const auto sum = plan::Matmul::of(*chain.matmul);
  const plan::Access product = plan::accessesOf(plan, *chain.matmul).back();
  int64_t column = 0;
  for (Chain::Addend& addend : chain.addends) {
    if (addend.call->op != chain.matmul->op) return false;
    const auto op = plan::Matmul::of(*addend.call);
    const bool inPlace =
        frame.offset(op.c.address) == frame.offset(sum.c.address) + column * byteWidth(sum.c.address.dtype) &&
        op.c.address.dtype == sum.c.address.dtype && frame[op.c.strides[1]] == frame[sum.c.strides[1]] &&
        frame[op.c.strides[2]] == 1 && frame[op.m] == frame[sum.m];
    const auto readsProduct = [&](const plan::Access& own) { return !own.writes && conflict(own, product, frame); };
    if (!inPlace || op.accumulate != plan::Accumulate::Never ||
        std::ranges::any_of(plan::accessesOf(plan, *addend.call), readsProduct))
      return false;
    addend.firstColumn = std::exchange(column, column + frame[op.n]);
  }
  return column == frame[sum.n] && sum.accumulate == plan::Accumulate::Always;
}

bool takesEpilogue(const plan::Plan& plan, const Chain& chain, const exec::Frame& frame) {
  const plan::Call& matmul = *chain.matmul;
  if (chain.code == nullptr || chain.epilogue->parts.size() != 1) return false;
  const plan::CudaLaunch& launch = chain.code->launch;
  const plan::Program& program = plan.programs[chain.epilogue->program];
  const plan::KernelPart& part = chain.epilogue->parts.front();
  const plan::Operand& product = matmul["c"];
  const int64_t slices = launch.columnsPerBlock == plan::kEpilogueTileColumns ? 1 : 2;
  const bool wholeVectors = frame[product.shape.back()] % (8 * slices) == 0;
  if (!plan::suitsEpilogue(program) || launch.columnsPerBlock * slices != plan::kEpilogueTileColumns ||
      (!wholeVectors && (slices != 1 || program.rank == 1)) || !visitsSameRows(matmul, program, part, launch, frame))
    return false;

  std::vector<plan::Access> ofMatmuls = plan::accessesOf(plan, matmul);
  for (const Chain::Addend& addend : chain.addends)
    std::ranges::copy(plan::accessesOf(plan, *addend.call), std::back_inserter(ofMatmuls));
  const std::vector<plan::Access> ofKernel = plan::accessesOf(plan, *chain.epilogue);
  for (int32_t operand = 0; operand < std::ssize(part.operands); ++operand) {
    const plan::Access& own = ofKernel[operand];
    const auto visits = [&](int slice) {
      return visitsSlice(part.operands[operand], part.shape, product, slice, slices, frame);
    };
    if (const int slice = plan::sliceReadBy(program, part, operand, product.view.address); slice >= 0) {
      if (!visits(slice)) return false;
      continue;
    }
    if (own.writes && matmul.flag("temporary") && (visits(0) || visits(1))) continue;  // In place.
    if (std::ranges::any_of(ofMatmuls, [&](const plan::Access& other) { return conflict(own, other, frame); }))
      return false;
  }
  return true;
}

}  // namespace

bool announcesNext(const plan::Operation& operation) {
  const auto* call = std::get_if<plan::Call>(&operation);
  return call != nullptr && (call->flag("addend") || call->flag("epilogue"));
}

const plan::CudaKernel* epilogueCodeOf(const plan::Plan& plan, const plan::Call& matmul) {
  const auto index = matmul.attribute<int64_t>("epilogue_kernel", -1);
  return index >= 0 && index < std::ssize(plan.cudaKernels) ? &plan.cudaKernels[index] : nullptr;
}

std::optional<Chain> Chain::of(const plan::Plan& plan, std::span<const plan::Operation* const> operations,
                               const exec::Frame& frame) {
  Chain chain{.epilogue = std::get_if<plan::Kernel>(operations.back())};
  for (const plan::Operation* operation : operations.first(operations.size() - (chain.epilogue != nullptr ? 1 : 0))) {
    if (chain.matmul != nullptr) chain.addends.push_back({chain.matmul});
    chain.matmul = std::get_if<plan::Call>(operation);
    if (chain.matmul == nullptr) return std::nullopt;
  }
  if (chain.matmul == nullptr) return std::nullopt;
  if (!chain.addends.empty() && (chain.matmul->op != "matmul" || !placeAddends(plan, chain, frame)))
    return std::nullopt;
  if (chain.epilogue == nullptr) return chain;
  chain.code = epilogueCodeOf(plan, *chain.matmul);
  return takesEpilogue(plan, chain, frame) ? std::optional(chain) : std::nullopt;
}

}  // namespace plait::cuda
