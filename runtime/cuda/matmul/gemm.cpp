#include "runtime/cuda/matmul/gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "runtime/plan/ops/scaled_matmul.h"
#include "support/rounding.h"

namespace plait::cuda {
namespace {

using Matrix = GemmShape::Matrix;

/// Enough elements for 16 bytes of either type.
constexpr int64_t kVector = 8;

int64_t alignmentOf(int64_t bytes) {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(bytes | plan::kAlignment));
}

struct Strided {
  int64_t offset;
  int64_t batchStride;
  int64_t rowStride;
  int64_t columnStride;

  Strided(const plan::View& view, const exec::Frame& frame)
      : offset(frame.offset(view.address)),
        batchStride(frame[view.strides[0]]),
        rowStride(frame[view.strides[1]]),
        columnStride(frame[view.strides[2]]) {}

  void transpose() { std::swap(rowStride, columnStride); }
  bool hasDenseRows(int64_t rows, int64_t columns) const {
    return columnStride == 1 && (rows < 2 || rowStride >= columns);
  }

  Matrix matrix(bool transposed, int64_t batch, int64_t rows, int64_t columns) const {
    const auto [lines, length] = transposed ? std::pair(rows, columns) : std::pair(columns, rows);
    // The pitch of a single line is never used, but cuBLAS checks it.
    const int64_t pitch =
        lines < 2 || length == 0 ? (length / kVector + 1) * kVector : (transposed ? rowStride : columnStride);
    return {.transposed = transposed, .pitch = pitch, .batchStride = batch > 1 ? batchStride : 0};
  }
};

void setAlignments(Gemm& gemm) {
  GemmShape& shape = gemm.shape;
  const auto align = [](Matrix& matrix, int64_t offset, plan::DType dtype) {
    matrix.alignment = alignmentOf(offset | (matrix.batchStride * plan::byteWidth(dtype)));
  };
  align(shape.a, gemm.a, shape.inputType);
  align(shape.b, gemm.b, shape.inputType);
  align(shape.c, gemm.c, shape.outputType);
  if (shape.biasAlignment != 0) shape.biasAlignment = alignmentOf(gemm.bias);
}

int64_t elementAt(const Matrix& matrix, int64_t row, int64_t column) {
  return matrix.transposed ? row * matrix.pitch + column : column * matrix.pitch + row;
}

int64_t spanOf(const Matrix& matrix, int64_t batch, int64_t rows, int64_t columns, plan::DType dtype) {
  return ((batch - 1) * matrix.batchStride + elementAt(matrix, rows - 1, columns - 1) + 1) * plan::byteWidth(dtype);
}

struct Interval {
  int64_t start;
  int64_t count;
};

/// The remainder comes first: along k it is then the small part that is rounded to the output's type twice.
std::vector<Interval> cut(int64_t extent) {
  constexpr int64_t kMinToCut = 256;
  const int64_t bulk = extent / kVector * kVector;
  if (bulk == extent || extent < kMinToCut) return {{0, extent}};
  return {{bulk, extent - bulk}, {0, bulk}};
}

Gemm blockOf(const Gemm& whole, Interval m, Interval n, Interval k) {
  Gemm block = whole;
  GemmShape& shape = block.shape;
  block.a += elementAt(shape.a, m.start, k.start) * plan::byteWidth(shape.inputType);
  block.b += elementAt(shape.b, k.start, n.start) * plan::byteWidth(shape.inputType);
  block.c += elementAt(shape.c, m.start, n.start) * plan::byteWidth(shape.outputType);
  block.bias += m.start * plan::byteWidth(shape.outputType);
  if (shape.scales == GemmShape::Scales::Rows) {
    block.aScales += m.start * plan::byteWidth(plan::DType::F32);
    block.bScales += n.start * plan::byteWidth(plan::DType::F32);
  }
  if (k.start > 0) {
    shape.biasAlignment = 0;
    shape.relu = false;
  } else if (k.count < shape.k) {
    shape.accumulate = true;
  }
  shape.m = m.count;
  shape.n = n.count;
  shape.k = k.count;
  setAlignments(block);
  return block;
}

Gemm batchOf(const Gemm& whole, Interval batch) {
  Gemm block = whole;
  GemmShape& shape = block.shape;
  block.a += batch.start * shape.a.batchStride * plan::byteWidth(shape.inputType);
  block.b += batch.start * shape.b.batchStride * plan::byteWidth(shape.inputType);
  block.c += batch.start * shape.c.batchStride * plan::byteWidth(shape.outputType);
  shape.batch = batch.count;
  setAlignments(block);
  return block;
}

/// The later half comes first, as `blockOf` needs it along k. A long extent is cut where tiles end.
std::array<Interval, 2> halves(int64_t extent) {
  constexpr int64_t kTile = 256;
  const int64_t first = extent > 2 * kTile ? roundUp(extent / 2, kTile) : extent / 2;
  return {{{first, extent - first}, {0, first}}};
}

/// The extent to halve so that an operand spans fewer elements; null if all fit.
int64_t GemmShape::* extentToHalve(const GemmShape& shape, int64_t maxSpan) {
  struct Operand {
    const Matrix& matrix;
    int64_t GemmShape::* rows;
    int64_t GemmShape::* columns;
  };
  for (const auto& [matrix, rows, columns] :
       {Operand{shape.a, &GemmShape::m, &GemmShape::k}, Operand{shape.b, &GemmShape::k, &GemmShape::n},
        Operand{shape.c, &GemmShape::m, &GemmShape::n}}) {
    if (shape.*rows == 0 || shape.*columns == 0) continue;
    const int64_t withinMatrix = elementAt(matrix, shape.*rows - 1, shape.*columns - 1);
    const int64_t acrossBatch = (shape.batch - 1) * matrix.batchStride;
    if (withinMatrix + acrossBatch < maxSpan) continue;
    if (acrossBatch > withinMatrix) return &GemmShape::batch;
    const auto [lines, length] = matrix.transposed ? std::pair(rows, columns) : std::pair(columns, rows);
    return shape.*lines > 1 ? lines : length;
  }
  return nullptr;
}

}  // namespace

std::vector<Gemm> cutToSpan(const Gemm& gemm, int64_t maxSpan) {
  const GemmShape& shape = gemm.shape;
  int64_t GemmShape::* const extent = extentToHalve(shape, maxSpan);
  if (!extent) return {gemm};
  std::vector<Gemm> blocks;
  for (const Interval half : halves(shape.*extent)) {
    const auto along = [&](int64_t GemmShape::* own) { return own == extent ? half : Interval{0, shape.*own}; };
    const Gemm block = batchOf(blockOf(gemm, along(&GemmShape::m), along(&GemmShape::n), along(&GemmShape::k)),
                               along(&GemmShape::batch));
    std::ranges::copy(cutToSpan(block, maxSpan), std::back_inserter(blocks));
  }
  return blocks;
}

int64_t GemmShape::aBytes() const { return spanOf(a, batch, m, k, inputType); }
int64_t GemmShape::bBytes() const { return spanOf(b, batch, k, n, inputType); }
int64_t GemmShape::cBytes() const { return spanOf(c, batch, m, n, outputType); }

std::string GemmShape::key() const {
  std::string text;
  const auto append = [&](auto... values) { ((text += std::to_string(static_cast<int64_t>(values)) + " "), ...); };
  append(batch, m, n, k, inputType, outputType, tf32, biasAlignment, relu, accumulate, multiprocessors);
  for (const Matrix& matrix : {a, b, c}) append(matrix.transposed, matrix.pitch, matrix.batchStride, matrix.alignment);
  if (isFloat8(inputType)) append(scales, fp8TypeOfB, fastAccumulation);
  return text;
}

Gemm bindGemm(const plan::Matmul& matmul, const exec::Frame& frame, plan::Precision precision, int multiprocessors) {
  GemmShape shape{.batch = frame[matmul.batch],
                  .m = frame[matmul.m],
                  .n = frame[matmul.n],
                  .k = frame[matmul.k],
                  .inputType = matmul.a.address.dtype,
                  .outputType = matmul.c.address.dtype,
                  .tf32 = precision == plan::Precision::TF32 && matmul.a.address.dtype == plan::DType::F32,
                  .biasAlignment = matmul.bias ? 1 : 0,
                  .relu = matmul.relu,
                  .accumulate = frame.adds(matmul.accumulate),
                  .multiprocessors = multiprocessors};
  Strided a(matmul.a, frame);
  Strided b(matmul.b, frame);
  Strided c(matmul.c, frame);
  if (c.hasDenseRows(shape.m, shape.n)) {
    // cuBLAS writes dense columns, so it computes the transpose: cᵀ = bᵀ aᵀ.
    std::swap(a, b);
    std::swap(shape.m, shape.n);
    for (Strided* operand : {&a, &b, &c}) operand->transpose();
  }
  shape.a = a.matrix(a.hasDenseRows(shape.m, shape.k), shape.batch, shape.m, shape.k);
  shape.b = b.matrix(b.hasDenseRows(shape.k, shape.n), shape.batch, shape.k, shape.n);
  shape.c = c.matrix(false, shape.batch, shape.m, shape.n);
  Gemm gemm{shape, a.offset, b.offset, c.offset, matmul.bias ? frame.offset(*matmul.bias) : 0};
  setAlignments(gemm);
  return gemm;
}

Gemm bindScaledGemm(const plan::Call& call, const exec::Frame& frame, int multiprocessors) {
  // cuBLAS computes the transpose, cᵀ = b aᵀ, with the first factor transposed: the one layout that it has for FP8.
  const auto at = [&](std::string_view name) { return frame.offset(call[name].view.address); };
  const plan::Operand& c = call["c"];
  const int64_t columns = frame[c.shape[1]];
  const int64_t depth = frame[call["a"].shape[1]];
  const bool hasBias = call.find("bias") != nullptr;
  Gemm gemm{.shape = {.m = columns,
                      .n = frame[c.shape[0]],
                      .k = depth,
                      .a = {.transposed = true, .pitch = depth},
                      .b = {.pitch = depth},
                      .c = {.pitch = columns},
                      .inputType = call["b"].dtype(),
                      .outputType = c.dtype(),
                      .biasAlignment = hasBias ? 1 : 0,
                      .accumulate = frame.adds(c.accumulate),
                      .multiprocessors = multiprocessors,
                      .scales = plan::scalesRows(call) ? GemmShape::Scales::Rows : GemmShape::Scales::Matrices,
                      .fp8TypeOfB = call["a"].dtype(),
                      .fastAccumulation = call.flag("fast_accumulation")},
            .a = at("b"),
            .b = at("a"),
            .c = at("c"),
            .bias = hasBias ? at("bias") : 0,
            .aScales = at("b_scales"),
            .bScales = at("a_scales")};
  setAlignments(gemm);
  return gemm;
}

std::vector<Gemm> cutAtAlignment(const Gemm& gemm) {
  constexpr double kMinFlops = 1e9;
  const GemmShape& shape = gemm.shape;
  const bool tensorCores = shape.tf32 || shape.inputType == plan::DType::BF16;
  const auto suits = [](const Matrix& matrix, plan::DType dtype) {
    return matrix.alignment >= 16 && matrix.pitch * plan::byteWidth(dtype) % 16 == 0;
  };
  if (!tensorCores || shape.flops() < kMinFlops || !suits(shape.a, shape.inputType) ||
      !suits(shape.b, shape.inputType) || !suits(shape.c, shape.outputType)) {
    return {};
  }
  std::vector<Gemm> blocks;
  for (const Interval m : cut(shape.m)) {
    for (const Interval n : cut(shape.n)) {
      for (const Interval k : cut(shape.k)) blocks.push_back(blockOf(gemm, m, n, k));
    }
  }
  if (blocks.size() == 1) blocks.clear();
  return blocks;
}

}  // namespace plait::cuda
