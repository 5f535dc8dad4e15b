#include "runtime/cuda/kernels/epilogue.h"

#include <algorithm>

#include "runtime/plan/access.h"
#include "runtime/plan/epilogue.h"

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

}  // namespace

const plan::CudaKernel* epilogueCodeOf(const plan::Plan& plan, const plan::Call& matmul) {
  const auto index = matmul.attribute<int64_t>("epilogue_kernel", -1);
  return index >= 0 && index < std::ssize(plan.cudaKernels) ? &plan.cudaKernels[index] : nullptr;
}

std::optional<Epilogue> Epilogue::of(const plan::Plan& plan, const plan::Call& matmul, const plan::Kernel& kernel,
                                     const exec::Frame& frame) {
  const plan::CudaKernel* code = epilogueCodeOf(plan, matmul);
  if (code == nullptr || kernel.parts.size() != 1 || code->launch.columnsPerBlock <= 0) return std::nullopt;
  const plan::Program& program = plan.programs[kernel.program];
  const plan::KernelPart& part = kernel.parts.front();
  const plan::Operand& product = matmul["c"];
  const int64_t slices = plan::kEpilogueTileColumns / code->launch.columnsPerBlock;
  const bool wholeVectors = frame[product.shape.back()] % (8 * slices) == 0;
  if (!plan::suitsEpilogue(program) || (!wholeVectors && (slices != 1 || program.rank == 1))) return std::nullopt;
  if (!visitsSameRows(matmul, program, part, code->launch, frame)) return std::nullopt;

  const std::vector<plan::Access> ofMatmul = plan::accessesOf(plan, matmul);
  const std::vector<plan::Access> ofKernel = plan::accessesOf(plan, kernel);
  const bool isTemporary = matmul.flag("temporary");
  const auto slotStart = [&](const plan::Access& access) { return frame.offset({.slot = access.address.slot}); };
  for (int32_t operand = 0; operand < std::ssize(part.operands); ++operand) {
    const plan::Access& own = ofKernel[operand];
    const auto visits = [&](int slice) {
      return visitsSlice(part.operands[operand], part.shape, product, slice, slices, frame);
    };
    if (const int slice = plan::sliceReadBy(program, part, operand, product.view.address); slice >= 0) {
      if (!visits(slice)) return std::nullopt;
      continue;
    }
    if (own.writes && isTemporary && (visits(0) || visits(1))) continue;  // In place.
    const auto conflicts = [&](const plan::Access& other) {
      return (own.writes || other.writes) &&
             plan::mayOverlap(plan::footprintOf(own, frame.values()), plan::footprintOf(other, frame.values()),
                              slotStart(other) - slotStart(own));
    };
    if (std::ranges::any_of(ofMatmul, conflicts)) return std::nullopt;
  }
  return Epilogue{&kernel, code, !isTemporary};
}

}  // namespace plait::cuda
