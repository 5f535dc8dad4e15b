// An op's sharding rule: the ways in which its work can be cut, named as an einsum names its indices.
#pragma once

#include <optional>
#include <vector>

#include "ir/sharding.h"

namespace plait::ir {

/// An index that the op can run on a part of. An operand that lacks it is needed whole, and a result that lacks it is
/// then a partial result. Whatever no factor names is fixed.
struct Factor {
  /// The tensor's dimension `dim` is the factor times `scale`.
  struct Use {
    int32_t dim = 0;
    Extent scale = 1;
  };
  Extent size;
  std::vector<std::optional<Use>> operands;
  std::vector<std::optional<Use>> results;
  AxisSharding::Kind partial = AxisSharding::Kind::Sum;
  /// The op locates its part by one offset, so the part must be one range.
  bool contiguous = false;
  /// Only context shards cut it.
  bool contextOnly = false;
  /// The tensors on one side follow one another along the factor instead of each spanning it (split and concat).
  enum class Joined : uint8_t { None, Operands, Results } joined = Joined::None;
  /// Ops that cost arithmetic name their factors as their gradients do, so that the two can be cut alike.
  llvm::StringRef name;
};

}  // namespace plait::ir
