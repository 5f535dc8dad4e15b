// One way to run an op over the members of one axis, and what it demands of the op's tensors.
#pragma once

#include "ir/dialect.h"

namespace plait::passes {

/// An operand or a result of an op.
struct Port {
  bool result = false;
  unsigned index = 0;
};

struct Cut {
  /// Null if every member does all the work.
  const ir::Factor* factor = nullptr;
  /// In units of the factor.
  ir::Segments segments;

  /// What the members must hold, or will hold, of the tensor at `port`.
  ir::AxisSharding at(mlir::Operation* op, Port port) const;
};

const std::optional<ir::Factor::Use>& useAt(const ir::Factor& factor, Port port);

/// The factors of `op` that are worth cutting into `members` parts. `context` says that those are context shards.
std::vector<ir::Factor> usableFactors(mlir::Operation* op, int64_t members, bool context = false);

/// The cut of `factor` into the smallest units.
Cut plainCut(mlir::Operation* op, const ir::Factor& factor);

/// The cut of `factor` under which the tensor at `port` has `segments`, or the plain cut if there is none.
Cut cutGiving(mlir::Operation* op, const ir::Factor& factor, Port port, const ir::Segments& segments);

/// The segments in which the forward ops after `value` want its dimension `dim`: whole heads, or a packed Q, K and V.
ir::Segments demandedSegments(mlir::Value value, int32_t dim, int64_t members);

/// About how many times a tensor's bytes travel to change its sharding on an axis.
double trafficBetween(const ir::AxisSharding& from, const ir::AxisSharding& to, const ir::MeshAxis& axis);

}  // namespace plait::passes
