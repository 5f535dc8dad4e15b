#include "runtime/cpu/tile_machine.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "runtime/cpu/tile_ops.h"
#include "support/rounding.h"

namespace plait::cpu {
namespace {

using plan::Opcode;
using plan::ValueKind;
using Mode = plan::Store::Mode;

/// In 8-byte elements, and a whole number of cache lines.
int64_t registerSize(int64_t elements) { return roundUp(elements, 8); }

class TileMachine {
 public:
  TileMachine(const CompiledProgram& program, const Domain& domain, Scratch& scratch)
      : stores_(program.source->stores),
        program_(domain.tileColumns < domain.columns ? program.longRows : program.wholeRows),
        domain_(domain),
        pointSize_(registerSize(domain.tileRows * domain.tileColumns)),
        rowSize_(registerSize(domain.tileRows)),
        pointRegisters_(scratch, program_.pointRegisters * pointSize_),
        rowRegisters_(scratch, program_.rowRegisters * rowSize_),
        values_(scratch, std::ssize(program_.steps)),
        rowOffsets_(scratch, domain.tileRows),
        position_(scratch, std::ssize(domain.shape)) {}

  void run(const Block& block, bool laterMicrobatch, std::span<PartialSum> sums) {
    execute(program_.uniformSteps);
    for (tile_.row = block.row; tile_.row < block.row + block.rows; tile_.row += domain_.tileRows) {
      tile_.rows = std::min(domain_.tileRows, block.row + block.rows - tile_.row);
      for (const TilePass& pass : program_.passes) {
        execute(pass.rowSteps);
        startReductions(pass);
        int64_t end = block.column + block.columns;
        for (tile_.column = block.column; tile_.column < end; tile_.column += domain_.tileColumns) {
          tile_.columns = std::min(domain_.tileColumns, end - tile_.column);
          execute(pass.pointSteps);
          if (&pass == &program_.passes.back()) storeAll(Level::Point, block, laterMicrobatch, sums);
        }
      }
      if (block.column == 0) storeAll(Level::Row, block, laterMicrobatch, sums);
    }
  }

 private:
  /// The part of the tile in which a value of `level` has its elements.
  Block extentAt(Level level) const {
    if (level == Level::Point) return tile_;
    return level == Level::Row ? Block{tile_.row, tile_.rows, 0, 1} : Block{0, 1, 0, 1};
  }

  int64_t* registerOf(const TileStep& step) const {
    return step.level == Level::Point ? &pointRegisters_[step.target * pointSize_]
                                      : &rowRegisters_[step.target * rowSize_];
  }

  TileOperand operand(int32_t index, Level user) const {
    if (index < 0) return {};
    Level level = program_.steps[index].level;
    return {values_[index], level == Level::Row ? 1 : 0, level != user};
  }

  /// Writes to `rowOffsets_` the sum over the row axes of position times `stride(axis)`.
  template <typename Stride>
  void walkRows(const Block& at, Stride stride) {
    int64_t last = std::ssize(domain_.shape) - 2;
    int64_t offset = 0;
    for (int64_t axis = last, rest = at.row; axis >= 0; rest /= domain_.shape[axis--]) {
      position_[axis] = rest % domain_.shape[axis];
      offset += position_[axis] * stride(axis);
    }
    for (int64_t row = 0; row < at.rows; ++row) {
      rowOffsets_[row] = offset;
      for (int64_t axis = last; axis >= 0; --axis) {
        offset += stride(axis);
        if (++position_[axis] < domain_.shape[axis]) break;
        offset -= position_[axis] * stride(axis);
        position_[axis] = 0;
      }
    }
  }

  /// Valid until the next call.
  Matrix view(int64_t index, const Block& at) {
    const Domain::Operand& operand = domain_.operands[index];
    int64_t columnStride = operand.strides.back();
    Pointer start = operand.start + at.column * columnStride;
    if (operand.rowStride >= 0) {
      return {start + at.row * operand.rowStride, at.rows, at.columns, operand.rowStride, columnStride};
    }
    walkRows(at, [&](int64_t axis) { return operand.strides[axis]; });
    if (at.rows == 1) return {start + rowOffsets_[0], 1, at.columns, 0, columnStride};
    return {start, at.rows, at.columns, 0, columnStride, rowOffsets_.data()};
  }

  void execute(const std::vector<int32_t>& steps) {
    for (int32_t index : steps) values_[index] = evaluate(program_.steps[index]);
  }

  /// Returns where the step's value is.
  const void* evaluate(const TileStep& step) {
    const plan::Node& node = step.node;
    Block at = extentAt(step.level);
    int64_t* result = registerOf(step);
    if (step.broadcast) {
      broadcast(node.kind, operand(node.a, step.level), at.rows, at.columns, result);
      return result;
    }
    switch (node.opcode) {
      case Opcode::Load: {
        Matrix source = view(node.immediate, at);
        bool usable = source.isDense() && source.start.dtype == computeType(source.start.dtype);
        if (usable && step.level == Level::Point && !step.stored) return source.start.address;
        load(source, result);
        break;
      }
      case Opcode::LoadAt: gather(node, view(node.immediate, at), result); break;
      case Opcode::Constant:
        if (node.kind == ValueKind::Int) return &node.immediate;
        *reinterpret_cast<float*>(result) = std::bit_cast<float>(static_cast<uint32_t>(node.immediate));
        break;
      case Opcode::Parameter: return &domain_.parameters[node.immediate];
      case Opcode::Index: writePositions(node.immediate, at, result); break;
      case Opcode::RowSum:
      case Opcode::RowMax: foldRows(node.opcode, node.kind, values_[node.a], tile_.rows, tile_.columns, result); break;
      default:
        apply({node.opcode, program_.steps[node.b >= 0 ? node.b : node.a].node.kind, at.rows, at.columns, result,
               operand(node.a, step.level), operand(node.b, step.level), operand(node.c, step.level)});
    }
    return result;
  }

  void writePositions(int64_t axis, const Block& at, int64_t* result) {
    if (axis + 1 < std::ssize(domain_.shape)) {
      walkRows(at, [axis](int64_t other) -> int64_t { return other == axis; });
      std::copy_n(rowOffsets_.data(), at.rows, result);
      return;
    }
    for (int64_t row = 0; row < at.rows; ++row, result += at.columns) std::iota(result, result + at.columns, at.column);
  }

  /// Loads each run of points that have one displacement at once: for an embedding, that is a whole row.
  void gather(const plan::Node& node, const Matrix& source, void* result) const {
    const auto* shifts = static_cast<const int64_t*>(values_[node.a]);
    const auto* wanted = static_cast<const int64_t*>(values_[node.b]);
    int64_t width = byteWidth(node.kind);
    for (int64_t row = 0; row < source.rows; ++row) {
      int64_t rowStart = row * source.columns;
      for (int64_t first = rowStart, end = first; first < rowStart + source.columns; first = end) {
        while (end < rowStart + source.columns && shifts[end] == shifts[first] && wanted[end] == wanted[first]) ++end;
        std::byte* target = static_cast<std::byte*>(result) + first * width;
        if (wanted[first] == 0) {
          std::memset(target, 0, (end - first) * width);
          continue;
        }
        int64_t offset = source.rowOffset(row) + (first - rowStart) * source.columnStride + shifts[first];
        load({source.start + offset, 1, end - first, 0, source.columnStride}, target);
      }
    }
  }

  void startReductions(const TilePass& pass) {
    for (int32_t index : pass.pointSteps) {
      const TileStep& step = program_.steps[index];
      if (!isRowReduction(step.node.opcode)) continue;
      startRows(step.node.opcode, step.node.kind, tile_.rows, registerOf(step));
      values_[index] = registerOf(step);
    }
  }

  void storeAll(Level level, const Block& block, bool laterMicrobatch, std::span<PartialSum> sums) {
    Block at = extentAt(level);
    for (size_t i = 0; i < stores_.size(); ++i) {
      const TileStep& step = program_.steps[program_.storedSteps[i]];
      if (step.level != level) continue;
      const void* values = values_[program_.storedSteps[i]];
      ValueKind kind = step.node.kind;
      if (stores_[i].mode == Mode::Element || stores_[i].mode == Mode::Row) {
        store(view(stores_[i].operand, at), values, stores_[i].accumulate && laterMicrobatch);
      } else if (stores_[i].mode == Mode::ColumnSum) {
        int64_t skipped = (at.column - block.column) * kColumnSumBytes;
        addRows(kind, values, at.rows, at.columns, static_cast<std::byte*>(sums[i].columns) + skipped);
      } else if (kind == ValueKind::Int) {
        foldRows(Opcode::RowSum, kind, values, 1, at.rows * at.columns, &sums[i].integer);
      } else {
        float sum = 0;
        foldRows(Opcode::RowSum, kind, values, 1, at.rows * at.columns, &sum);
        sums[i].real += sum;
      }
    }
  }

  const std::vector<plan::Store>& stores_;
  const TileProgram& program_;
  const Domain& domain_;
  int64_t pointSize_;
  int64_t rowSize_;
  Temporary<int64_t> pointRegisters_;
  Temporary<int64_t> rowRegisters_;
  Temporary<const void*> values_;  ///< For each step: its register, or the memory that it would have copied.
  Temporary<int64_t> rowOffsets_;
  Temporary<int64_t> position_;
  Block tile_;
};

}  // namespace

void evaluateBlock(const CompiledProgram& program, const Domain& domain, const Block& block, bool laterMicrobatch,
                   std::span<PartialSum> sums, Scratch& scratch) {
  TileMachine(program, domain, scratch).run(block, laterMicrobatch, sums);
}

}  // namespace plait::cpu
