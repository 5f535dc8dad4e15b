// A fused region as bytecode. The CPU back end evaluates it, and codegen/cuda prints it as CUDA C++.
//
// A program runs at every point of an iteration domain of `rank` axes. The last axis counts *columns*, and the others
// together count *rows*. Arithmetic is f32 or i64 whatever the operands store. A store rounds to the nearest even
// bf16 or FP8, keeps the low 32 bits for i32, and for bool writes whether the value is not 0. FP8 saturates.
//
// NaN and infinity behave as in IEEE 754. In a bf16 plan, a kernel that loads or stores bf16 or FP8 elements, and
// stores no others, may take `Exp`, `Tanh`, `Sigmoid` and `Erf` to 11 bits, and multiply by a reciprocal for `Div`.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "plait/dtype.h"
#include "plait/error.h"

namespace plait::plan {

using plait::byteWidth;
using plait::DType;

/// For code that switches over dtypes, and meets one that the verifier keeps from it.
[[noreturn]] inline void refuseDType(DType dtype, const char* user) {
  throw InputError(std::string(user) + " cannot take " + dtypeName(dtype));
}

enum class Opcode : uint8_t {
  // Sources.
  Load,       ///< Operand `immediate` at this point.
  LoadAt,     ///< Operand `immediate`, `a` (Int) elements past this point if `b` (Int) is not 0; else 0, and no access.
  Constant,   ///< `immediate`: an integer, or the bits of a float.
  Parameter,  ///< `KernelPart::parameters[immediate]` (Int).
  Index,      ///< The position on axis `immediate` (Int).
  // Float to Float.
  Exp,
  Expm1,
  Log,
  Log1p,
  Sqrt,
  Rsqrt,
  Tanh,
  Sigmoid,
  Erf,
  Sin,
  Cos,
  Div,
  // Operands and result of one kind. Int arithmetic wraps; Min and Max give NaN if either operand is NaN.
  Neg,
  Add,
  Sub,
  Mul,
  Min,
  Max,
  // Two operands of one kind to Int 1 or 0.
  Less,
  Equal,
  Select,   ///< `b` if `a` (Int) is not 0, else `c`.
  ToFloat,  ///< Int to Float.
  ToInt,    ///< Float to Int, towards zero; saturates, and NaN gives 0.
  /// Uniform in [0, 1) from three Ints. Of the Philox4x32-10 block with key `a` and counter (`c` / 4, `b`), each
  /// 64-bit number low word first, it takes word `c` % 4 and scales its top 24 bits by 2^-24.
  Random,
  // `a` reduced over the columns of this row, of either kind. Without columns: 0, and -inf or the lowest integer.
  RowSum,
  RowMax,
};

enum class ValueKind : uint8_t { Float, Int };

constexpr ValueKind kindOf(DType dtype) { return isFloat(dtype) ? ValueKind::Float : ValueKind::Int; }
constexpr bool isRowReduction(Opcode opcode) { return opcode == Opcode::RowSum || opcode == Opcode::RowMax; }

/// One SSA value. `a`, `b` and `c` are earlier nodes, or -1 where the opcode takes fewer.
struct Node {
  Opcode opcode = Opcode::Constant;
  ValueKind kind = ValueKind::Float;
  int32_t a = -1;
  int32_t b = -1;
  int32_t c = -1;
  int64_t immediate = 0;

  auto operator<=>(const Node&) const = default;
};

/// Writes a node to an operand of the same kind. Sums are taken in a fixed order, and an empty one is 0.
struct Store {
  enum class Mode : uint8_t {
    Element,    ///< At every point.
    Row,        ///< Once a row, also without columns; the node does not vary along the row.
    ColumnSum,  ///< Summed over all rows, for each column.
    TotalSum,   ///< Summed over all points.
    RowTotal,   ///< Summed over all rows, once a row; the node does not vary along the row.
  };
  Mode mode = Mode::Element;
  int32_t node = 0;
  int32_t operand = 0;
  /// From the second micro-batch on, add to what the operand holds.
  bool accumulate = false;

  auto operator<=>(const Store&) const = default;
};

struct ProgramOperand {
  DType dtype = DType::F32;
  /// Bit i is set if the operand moves along axis i. On the other axes its stride is 0.
  uint32_t axes = 0;

  auto operator<=>(const ProgramOperand&) const = default;
};

/// An operand is either loaded or stored. An `Element` store may cover exactly the elements that a `Load` of another
/// operand reads, so a point's stores must follow all of its loads.
struct Program {
  int32_t rank = 1;
  std::vector<ProgramOperand> operands;
  std::vector<Node> nodes;
  std::vector<Store> stores;
  /// Unless -1, an i64 operand that is loaded and does not move. Axis 0 then ends at that number if that is less, and
  /// the program has another axis and no sums over rows. The kernel's last parameter says how many positions that is
  /// expected to save.
  int32_t rowLimit = -1;

  auto operator<=>(const Program&) const = default;
};

}  // namespace plait::plan
