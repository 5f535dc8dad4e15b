// Picks how one op is cut over each axis, from its sharding rule, how its operands lie and what later ops need.
#pragma once

#include "passes/partition/cut.h"
#include "passes/partition/outlook.h"
#include "passes/partition/sequences.h"

namespace plait::passes {

/// What is known of an operand when its user is cut.
struct Supply {
  /// The shardings in which it exists, its producer's first. None if it can be had in any sharding for nothing.
  std::vector<ir::Sharding> shardings;
  /// It is a parameter, which should stay where it is.
  bool weight = false;
  /// It is a parameter whose sharding this op may decide.
  bool open = false;
};

/// A cut that outlasts its op's list of factors.
struct NamedCut {
  std::string factor;
  ir::Segments segments;
};

/// By the name of the axis.
using NamedCuts = std::map<std::string, NamedCut>;

struct Situation {
  mlir::Operation* op;
  const ir::Mesh& mesh;
  const Outlook& outlook;
  /// Null unless the mesh has a context axis.
  const Sequences* sequences = nullptr;
  std::vector<Supply> operands;
  /// For each result, the sharding to which it will be brought, where that is known.
  std::vector<std::optional<ir::Sharding>> hints;
  /// How the first op of its sharding group was cut. Empty for that op itself.
  NamedCuts mirrored;
  ir::LinearSplit split = ir::LinearSplit::Auto;
  ir::StrategyOp strategy;
  bool sequenceParallel = false;
  ir::Precision precision = ir::Precision::F32;
};

struct OpShardings {
  std::vector<ir::Sharding> operands;
  std::vector<ir::Sharding> results;
  NamedCuts cuts;
};

/// A backward op is cut as its forward op is. Otherwise micro-batches and replicas cut a factor that counts samples, if
/// there is one, context shards one that counts positions, and tensor shards start at a parameter. Among the cuts that
/// remain, the one wins that costs least in traffic, now and later, and in arithmetic that members repeat.
/// With `cuts`, only the axes for which that holds.
OpShardings chooseShardings(const Situation& situation, bool (*cuts)(const ir::MeshAxis&) = nullptr);

/// The shardings under which result `index` comes as close to `wanted` as the op's rule allows.
OpShardings shardingsGiving(mlir::Operation* op, const ir::Mesh& mesh, unsigned index, const ir::Sharding& wanted);

/// How a value of `shape` lies if nothing else has a say: with its samples split.
ir::Sharding sampleSharding(llvm::ArrayRef<ir::Extent> shape, const ir::Mesh& mesh);

}  // namespace plait::passes
