// FP8 matrices are widened and multiplied in f32, so they cost as much time as others and give a GPU's roundings.
#include "runtime/plan/ops/scaled_matmul.h"

#include <algorithm>
#include <limits>

#include "runtime/cpu/operations.h"
#include "runtime/cpu/vector_math.h"
#include "support/rounding.h"

namespace plait::cpu {
namespace {

constexpr int64_t kProductTile = 512;
constexpr int64_t kTransposeTile = 128;

Matrix wholeMatrix(const plan::Operand& operand, const CallContext& context) {
  const int64_t columns = context[operand.shape[1]];
  return {context[operand], context[operand.shape[0]], columns, columns};
}

/// Calls `work(row, rows, column, columns, scratch)` for each tile of the matrix.
template <typename Work>
void forEachTile(const Matrix& matrix, int64_t side, int64_t costOfElement, const CallContext& context, Work work) {
  const int64_t across = ceilDiv(matrix.columns, side);
  context.worker.forEach(
      ceilDiv(matrix.rows, side) * across, side * side * costOfElement, [&](int64_t index, Scratch& scratch) {
        const int64_t row = index / across * side;
        const int64_t column = index % across * side;
        work(row, std::min(side, matrix.rows - row), column, std::min(side, matrix.columns - column), scratch);
      });
}

void multiplyScaled(const plan::Call& call, const CallContext& context) {
  const Matrix a = wholeMatrix(call["a"], context);
  const Matrix b = wholeMatrix(call["b"], context).transposed();
  const Matrix c = wholeMatrix(call["c"], context);
  const float* aScales = context[call["a_scales"]].as<float>();
  const float* bScales = context[call["b_scales"]].as<float>();
  const int64_t step = plan::scalesRows(call) ? 1 : 0;
  const plan::Operand* bias = call.find("bias");
  forEachTile(c, kProductTile, 1 + a.columns / 32, context,
              [&](int64_t row, int64_t rows, int64_t column, int64_t columns, Scratch& scratch) {
                Temporary<float> sums(scratch, rows * columns);
                context.blas.multiply(a.block(row, rows, 0, a.columns), b.block(0, b.rows, column, columns),
                                      Matrix::dense(sums.data(), rows, columns), false, scratch);
                Temporary<float> added(scratch, columns);
                std::fill_n(added.data(), columns, 0.F);
                if (bias != nullptr) load({context[*bias] + column, 1, columns}, added.data());
                for (int64_t i = 0; i < rows; ++i) {
                  for (int64_t j = 0; j < columns; ++j) {
                    float& sum = sums[i * columns + j];
                    sum = sum * aScales[(row + i) * step] * bScales[(column + j) * step] + added[j];
                  }
                }
                store(c.block(row, rows, column, columns), sums.data(), context.frame.adds(call["c"].accumulate));
              });
}

void transposeScaled(const plan::Call& call, const CallContext& context) {
  const Matrix input = wholeMatrix(call["input"], context);
  const Matrix result = wholeMatrix(call["result"], context).transposed();
  const float* scales = context[call["scales"]].as<float>();
  float largest = std::numeric_limits<float>::min();
  for (int64_t row = 0; row < input.rows; ++row) largest = math::max(largest, scales[row]);
  const plan::Operand& common = call["result_scales"];
  std::fill_n(context[common].as<float>(), common.elements(context.frame.values()), largest);
  forEachTile(input, kTransposeTile, 2, context,
              [&](int64_t row, int64_t rows, int64_t column, int64_t columns, Scratch& scratch) {
                Temporary<float> values(scratch, rows * columns);
                load(input.block(row, rows, column, columns), values.data());
                for (int64_t i = 0; i < rows; ++i) {
                  const float factor = scales[row + i] / largest;
                  for (int64_t j = 0; j < columns; ++j) values[i * columns + j] *= factor;
                }
                store(result.block(row, rows, column, columns), values.data(), false);
              });
  storeZeros(result.block(input.rows, result.rows - input.rows, 0, result.columns));
}

}  // namespace

namespace ops {
std::vector<Op> scaledMatmul() { return {{"scaled_matmul", multiplyScaled}, {"scaled_transpose", transposeScaled}}; }
}  // namespace ops

}  // namespace plait::cpu
