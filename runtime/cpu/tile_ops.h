// The arithmetic of programs, on dense arrays of f32 or i64.
#pragma once

#include <cstdint>

#include "runtime/plan/program.h"

namespace plait::cpu {

/// Rows of values. A scalar operand has one value for each row, at `data[row * rowStride]`.
struct TileOperand {
  const void* data = nullptr;
  int64_t rowStride = 0;
  bool scalar = false;
};

/// An opcode that neither is a source nor reduces. At most one operand is a scalar, and only of a binary opcode.
struct TileOp {
  plan::Opcode opcode;
  plan::ValueKind kind;  ///< Of the last operand.
  int64_t rows;
  int64_t columns;
  void* result;  ///< Overlaps no operand.
  TileOperand a;
  TileOperand b;
  TileOperand c;
};

void apply(const TileOp& op);

/// Fills each row with its scalar.
void broadcast(plan::ValueKind kind, TileOperand scalar, int64_t rows, int64_t columns, void* result);

/// Writes the identity of `RowSum` or `RowMax` for each row.
void startRows(plan::Opcode reduction, plan::ValueKind kind, int64_t rows, void* result);

/// Folds each row of `values` into its element of `result`.
void foldRows(plan::Opcode reduction, plan::ValueKind kind, const void* values, int64_t rows, int64_t columns,
              void* result);

/// Of a double or an i64.
constexpr int64_t kColumnSumBytes = 8;

/// Adds each row of `values` to `sums`, in order. Those of floats are doubles: in f32, the roundings of thousands of
/// like terms would all lean one way.
void addRows(plan::ValueKind kind, const void* values, int64_t rows, int64_t columns, void* sums);

}  // namespace plait::cpu
