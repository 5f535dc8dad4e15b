#include "compiler/planner/tables.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/rounding.h"

namespace plait::planner {
namespace {

/// Only one projection runs beside each gather of keys and values, and it is often the shorter of the two.
constexpr double kExposedOfContext = 0.3;

/// The compiler makes logits of more than twice this in chunks of about this.
constexpr double kLogitChunkBytes = 1 << 30;

/// About how many chunks the compiler makes of a collective among tensor shards in the forward pass. One stays exposed.
double chunksOf(double bytes) { return std::clamp(std::floor(bytes / (8 << 20)), 1.0, 4.0); }

double sumOf(const std::vector<Amount>& amounts, Parts parts) {
  double sum = 0;
  for (const Amount& amount : amounts) sum += amount.at(parts);
  return sum;
}

/// Prices the layers on one device of a group.
struct Pricing {
  Parts parts;
  plan::Precision precision;
  sim::CostModel model;
  double interference;
  sim::CollectiveGroup shards;
  sim::CollectiveGroup contextShards;
  sim::CollectiveGroup expertShards;
  double spareRows;  ///< How many times the rows of an even routing the worst one gives a device.

  double roomFor(const std::vector<Amount>& tensors) const {
    double bytes = 0;
    for (const Amount& tensor : tensors) {
      const double whole = tensor.at(parts) * (tensor.routed ? spareRows : 1);
      bytes += tensor.logits && whole > 2 * kLogitChunkBytes ? kLogitChunkBytes : whole;
    }
    return bytes;
  }

  /// The bytes of all expert shards' tokens, which each holds for a moment.
  double pooled(const Work& work) const {
    return parts.expertShards == 1 ? 0 : sumOf(work.routedTokens, parts) * static_cast<double>(parts.expertShards);
  }

  double arithmetic(const Work& work) const {
    double seconds = model.kernel(sumOf(work.traffic, parts), 0);
    for (const Work::Call& call : work.calls) {
      plan::SizedCall sized{.op = call.op, .attributes = call.attributes, .precision = precision};
      for (const auto& [name, dtype, shape] : call.operands) {
        sized.operands.push_back({name, dtype});
        for (const Amount& extent : shape) sized.operands.back().shape.push_back(extent.at(parts));
      }
      seconds += plan::schemaOf(call.op).seconds(sized, model);
    }
    return seconds;
  }

  /// The bytes of whole sequences that context shards hold for a moment.
  double gathered(const Work& work) const {
    return parts.contextShards == 1 ? 0 : sumOf(work.keysAndValues, {parts.rows, parts.shards});
  }

  Totals totalsOf(const LayerCosts& layer) const {
    Totals totals{.savedBytes = roomFor(layer.saved),
                  .trained = sumOf(layer.trained, parts),
                  .frozen = sumOf(layer.frozen, parts)};
    for (const auto* weights : {&layer.trained, &layer.frozen})
      for (const Amount& weight : *weights) totals.ofExperts += weight.experts > 0 ? weight.at(parts) : 0;
    for (size_t pass = 0; const Work& work : layer.passes) {
      // Context shards also put what they gather in order.
      double seconds = arithmetic(work) + model.kernel(gathered(work) + pooled(work), 0);
      const auto communicate = [&](double duration, double exposedShare) {
        totals.hiddenSeconds += duration * (1 - exposedShare);
        seconds += duration * std::lerp(interference, 1.0, exposedShare);
      };
      for (const Work::Collective& op : work.collectives) {
        const double bytes = op.bytes.at(parts);
        communicate(model.collective(op.kind, shards, bytes), pass == 0 ? 1 / chunksOf(bytes) : 0);
      }
      communicate(model.collective(plan::Collective::Kind::AllGather, contextShards, gathered(work)),
                  kExposedOfContext);
      communicate(model.collective(plan::Collective::Kind::AllGather, expertShards, pooled(work)), 1);
      totals.seconds[pass++] = seconds;
    }
    return totals;
  }
};

Table makeTable(const Profile& profile, const Pricing& pricing) {
  const Parts parts = pricing.parts;
  std::vector<Totals> kinds;
  std::vector<double> stored;
  for (const LayerCosts& kind : profile.kinds) {
    kinds.push_back(pricing.totalsOf(kind));
    stored.push_back(pricing.roomFor(kind.stored) + pricing.gathered(kind.passes[1]) + pricing.pooled(kind.passes[1]));
  }
  Table table{parts, {Totals()}, {}, std::vector<double>(profile.layerCount() + 1)};
  for (const int32_t kind : profile.kindOf) {
    table.before.push_back(table.before.back());
    table.before.back().add(kinds[kind]);
    table.storedBytes.push_back(stored[kind]);
  }
  for (const Edge& edge : profile.edges) {
    if (edge.parameter || edge.to.back() < edge.from) continue;
    table.crossingBytes[edge.from + 1] += edge.bytes.at(parts);
    table.crossingBytes[edge.to.back() + 1] -= edge.bytes.at(parts);
  }
  std::partial_sum(table.crossingBytes.begin(), table.crossingBytes.end(), table.crossingBytes.begin());
  return table;
}

}  // namespace

void Totals::add(const Totals& other, double factor) {
  for (size_t pass = 0; pass < seconds.size(); ++pass) seconds[pass] += factor * other.seconds[pass];
  hiddenSeconds += factor * other.hiddenSeconds;
  savedBytes += factor * other.savedBytes;
  trained += factor * other.trained;
  frozen += factor * other.frozen;
  ofExperts += factor * other.ofExperts;
}

Totals Table::between(int32_t begin, int32_t end) const {
  Totals totals = before[end];
  totals.add(before[begin], -1);
  return totals;
}

sim::CollectiveGroup Tables::collectiveGroupOf(const Group& group, int64_t members, int64_t stride) const {
  const int64_t perNode = cluster_.devicesPerNode;
  const int64_t nodes = std::min(members, (group.first + (members - 1) * stride) / perNode - group.first / perNode + 1);
  // Some set straddles two nodes unless the sets divide a node.
  if (members > 1 && nodes == 1 && perNode % (members * stride) != 0 && group.size() > perNode) return {members, 2, 1};
  return {members, nodes, members / nodes};
}

const Table& Tables::at(const Group& group, int64_t microbatches, Variant variant, int64_t devices) {
  const Profile& chosen = profile(variant);
  // Cuts whose largest parts are the same share a table.
  const Parts parts{ceilDiv(chosen.batch, ceilDiv(chosen.batch, group.replicas * microbatches)), group.shards,
                    group.contextShards, group.expertShards};
  const sim::CollectiveGroup shards = collectiveGroupOf(group, group.shards, 1);
  const sim::CollectiveGroup contextShards = collectiveGroupOf(group, group.contextShards, group.shards);
  const sim::CollectiveGroup expertShards = collectiveGroupOf(group, group.expertShards, group.shards);
  const int64_t busy = cluster_.concurrentArithmetic > 0 ? devices : 1;
  const int64_t inStep = cluster_.concurrentMemory > 0 ? group.size() : 1;
  const auto [table, fresh] =
      known_.try_emplace({variant,
                          {parts.rows, parts.shards, parts.contextShards, parts.expertShards, shards.nodes,
                           contextShards.nodes, expertShards.nodes, busy, inStep}});
  if (fresh) {
    const sim::CostModel model(cluster_, static_cast<double>(busy), inStep);
    // Each of the expert shards' tokens may pick one device's experts alone.
    const int64_t mostPicks = std::clamp<int64_t>(ceilDiv(chosen.experts, group.expertShards), 1, chosen.picks);
    const double spareRows = static_cast<double>(group.expertShards * mostPicks) / static_cast<double>(chosen.picks);
    table->second = makeTable(chosen, {parts, chosen.precision, model, cluster_.interference, shards, contextShards,
                                       expertShards, spareRows});
  }
  return table->second;
}

}  // namespace plait::planner
