// A program, arranged to be evaluated a tile of points at a time.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/plan/program.h"

namespace plait::cpu {

/// How often a value changes, and so how many elements of it a tile has.
enum class Level : uint8_t { Uniform, Row, Point };

/// Computes one value for a whole tile.
struct TileStep {
  plan::Node node;  ///< Its operands are steps.
  /// Instead of the node's opcode: repeats `node.a` up to this step's level.
  bool broadcast = false;
  Level level = Level::Uniform;
  /// A register of its own, except at the `Point` level, where registers are reused.
  int32_t target = 0;
  /// It is stored as it is, so it must not refer to memory that an earlier store may overwrite.
  bool stored = false;
};

/// One pass over the columns of some rows. Its reductions are complete in the next.
struct TilePass {
  std::vector<int32_t> rowSteps;
  std::vector<int32_t> pointSteps;  ///< Row reductions too.
};

struct TileProgram {
  std::vector<TileStep> steps;
  std::vector<int32_t> uniformSteps;
  std::vector<TilePass> passes;
  std::vector<int32_t> storedSteps;  ///< For each of the program's stores, which follow the last pass.
  int32_t pointRegisters = 0;
  int32_t rowRegisters = 0;  ///< Uniform values have these too.
};

/// A program in its two arrangements.
struct CompiledProgram {
  explicit CompiledProgram(const plan::Program& program);

  const plan::Program* source;
  TileProgram wholeRows;  ///< For tiles that hold whole rows: each value is computed once.
  TileProgram longRows;   ///< For rows of several tiles: each pass computes the values that it needs again.
};

}  // namespace plait::cpu
