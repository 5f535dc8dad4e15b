// How a program's values and accesses vary over its iteration domain.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/cuda/facts.h"
#include "runtime/plan/plan.h"

namespace plait::codegen::cuda {

/// How often a value must be computed.
enum class Level : uint8_t { Uniform, Row, Element };

struct NodeTraits {
  bool live = false;
  Level level = Level::Uniform;
  int32_t pass = 0;       ///< The longest chain of row reductions that it waits for.
  bool counts = false;    ///< An Int that grows by 1 from column to column.
  int64_t multiple = 1;   ///< Of an Int: in column 0 if it `counts`, else everywhere.
  bool inverted = false;  ///< It divides values that vary more than it does, so its reciprocal is kept.
};

struct OperandTraits {
  bool movesOnRows = false;
  bool movesOnColumns = false;
  bool contiguous = false;
  int64_t alignment = 1;  ///< Of each row's start, in elements.
  bool loaded = false;    ///< By a live `Load`.
  bool stored = false;    ///< By an `Element` store.
  bool added = false;     ///< That store accumulates.
  /// It has an element for about each point, so it comes from DRAM and not from a cache.
  bool bulk = false;

  bool read() const { return loaded || added; }
};

struct Analysis {
  std::vector<NodeTraits> nodes;
  std::vector<OperandTraits> operands;
  std::vector<int32_t> reductions;  ///< Live `RowSum` and `RowMax` nodes.
  std::vector<int32_t> columnSums;  ///< Stores.
  std::vector<int32_t> totals;      ///< `TotalSum` and `RowTotal` stores.
  bool storesRows = false;          ///< There is a `Row` or `RowTotal` store.
  int32_t lastPass = 0;
  /// Elements come from or go to bf16 or FP8, and none goes to f32, so the GPU's approximate functions will do.
  bool rough = false;

  bool sums() const { return !columnSums.empty() || !totals.empty(); }
};

Analysis analyse(const plan::Program& program, const KernelFacts& facts, plan::Precision precision);

inline bool isPerRow(const plan::Store& store) {
  return store.mode == plan::Store::Mode::Row || store.mode == plan::Store::Mode::RowTotal;
}

}  // namespace plait::codegen::cuda
