// What each layer of a model costs, in terms that hold for any number of replicas, shards and micro-batches.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "plait/compiler.h"
#include "runtime/plan/plan.h"
#include "support/rounding.h"

namespace plait::planner {

/// How work is cut: rows over replicas and micro-batches together, each row over context shards, and the rest over
/// tensor shards. Expert shards divide the experts, and under an even routing each has as many rows as without them.
struct Parts {
  int64_t rows = 1;
  int64_t shards = 1;
  int64_t contextShards = 1;
  int64_t expertShards = 1;
};

/// A quantity of the whole model. `rows`, `units` and `experts` count the things in which it can be cut; 0 where it is
/// not.
struct Amount {
  double whole = 1;
  int64_t rows = 0;
  int64_t units = 0;
  int64_t experts = 0;
  bool logits = false;  ///< It is as large as a loss's logits, which are made in chunks where they are too many.
  bool routed = false;  ///< It counts routed rows, whose buffers have room for the worst routing.

  /// On the device with the largest part.
  double at(Parts parts) const {
    const auto share = [](int64_t things, int64_t among) {
      return things == 0 ? 1 : static_cast<double>(ceilDiv(things, among)) / static_cast<double>(things);
    };
    // Context shards have even work, so each counts as having that fraction of a row.
    const double positions = rows == 0 ? 1 : 1 / static_cast<double>(parts.contextShards);
    return whole * share(rows, parts.rows) * share(units, parts.shards) * share(experts, parts.expertShards) *
           positions;
  }
  auto operator<=>(const Amount&) const = default;
};

/// One pass over one layer.
struct Work {
  /// As `plan::SizedCall`. The names are those of the op's schema.
  struct Call {
    struct Operand {
      std::string_view name;
      plan::DType dtype = plan::DType::F32;
      std::vector<Amount> shape;
      auto operator<=>(const Operand&) const = default;
    };
    std::string_view op;
    std::vector<Operand> operands;
    std::vector<std::pair<std::string_view, double>> attributes;
    auto operator<=>(const Call&) const = default;
  };
  /// Among tensor shards.
  struct Collective {
    plan::Collective::Kind kind = plan::Collective::Kind::AllReduce;
    Amount bytes;
    auto operator<=>(const Collective&) const = default;
  };
  std::vector<Call> calls;
  std::vector<Collective> collectives;
  std::vector<Amount> keysAndValues;  ///< The bytes of each that context shards gather, or of its gradient.
  std::vector<Amount> routedTokens;   ///< The bytes of each tensor that expert shards gather or reduce-scatter.
  std::vector<Amount> traffic;        ///< The bytes that all other ops read and write, if they fuse.
  auto operator<=>(const Work&) const = default;
};

struct LayerCosts {
  std::array<Work, 3> passes;   ///< Forward, backward, weight gradients.
  std::vector<Amount> saved;    ///< Bytes that its backward pass needs.
  std::vector<Amount> stored;   ///< Bytes of every tensor that it makes.
  std::vector<Amount> trained;  ///< Elements of its parameters.
  std::vector<Amount> frozen;
  auto operator<=>(const LayerCosts&) const = default;
};

/// A tensor of one layer that others read: an activation, or a shared parameter.
struct Edge {
  int32_t from = 0;
  std::vector<int32_t> to;  ///< Ascending.
  Amount bytes;
  bool parameter = false;
};

/// The layers from `begin` up to `end`.
struct Span {
  std::string path;
  int32_t begin = 0;
  int32_t end = 0;
};

/// The settings that change a model's ops, so that each needs a profile of its own.
struct Variant {
  bool sequenceParallel = false;
  bool recomputeCheap = false;
  auto operator<=>(const Variant&) const = default;
};

struct Profile {
  std::string entry;
  bool trains = false;
  plan::Precision precision = plan::Precision::F32;
  int64_t batch = 1;
  int64_t sequence = 0;        ///< The most queries of any attention.
  int64_t experts = 0;         ///< The most of any layer.
  int64_t picks = 1;           ///< How many of those a token picks.
  double optimizerStates = 0;  ///< For each trained element, on average.
  bool frozenInBf16 = false;   ///< The frozen parameters are base weights, and have no f32 master.

  std::vector<Span> spans;    ///< Every call, instance and layer, by `begin` and outermost first.
  std::vector<Span> modules;  ///< The calls at the top.
  std::vector<Span> blocks;   ///< What to recompute as one: repeated instances, or else `modules`.

  std::vector<LayerCosts> kinds;
  std::vector<int32_t> kindOf;  ///< By layer.
  std::vector<Edge> edges;
  std::vector<bool> amongExperts;  ///< By layer: whether it follows a `dispatch` too closely to begin a stage.

  /// The fewest bytes that an element of a frozen parameter takes.
  double frozenWidth() const { return frozenInBf16 ? 2 : 4; }
  int32_t layerCount() const { return static_cast<int32_t>(kindOf.size()); }
};

/// Runs the compiler's first passes for two replicas of two shards, and reads how they cut each op. An empty `entry`
/// stands for the first that trains, or else the first. Throws InputError.
Profile profileModel(const Source& model, CompileOptions options, const std::string& entry, Variant variant);

}  // namespace plait::planner
