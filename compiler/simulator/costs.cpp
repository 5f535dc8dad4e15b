#include "compiler/simulator/costs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "support/rounding.h"

namespace plait::sim {
namespace {

using plan::AttentionShape;
using plan::Precision;

/// A block of a matmul's result that one multiprocessor computes. A smaller one loads more for each multiplication.
struct Tile {
  double rows;
  double columns;
  double efficiency;
};
constexpr Tile kTiles[] = {{256, 128, 1},  {128, 256, 1},  {192, 192, 1}, {128, 128, 0.9},
                           {128, 64, 0.7}, {64, 128, 0.7}, {64, 64, 0.5}, {32, 32, 0.2}};
constexpr int kMaxSplits = 16;
/// Over bf16. cuBLASLt reaches about 1,130 and 690 TFLOP/s on an H200.
constexpr double kFp8Speedup = 1.65;

/// Fused attention works on blocks of this many queries and keys.
constexpr double kAttentionBlock = 128;

/// A user's share of its full speed, where all of a node's devices together do the work of `capacity`. Each further
/// user slows the others by as much.
double shareOf(const Cluster& cluster, double capacity, double users) {
  const auto all = static_cast<double>(cluster.devicesPerNode);
  if (capacity <= 0 || capacity >= all || all == 1) return 1;
  return 1 / (1 + (all / capacity - 1) * (std::min(users, all) - 1) / (all - 1));
}

/// Arithmetic and memory traffic overlap, but not perfectly where they take about as long.
double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

/// The time for `blocks` equal pieces of work, in units of one piece. Multiprocessors drift apart, so a last round that
/// is not full costs less than a whole one.
double rounds(double blocks, double multiprocessors) {
  const double exact = blocks / multiprocessors;
  return std::max(1.0, (exact + std::ceil(exact)) / 2);
}

}  // namespace

CollectiveGroup collectiveGroupOf(const Cluster& cluster, std::span<const int32_t> devices) {
  std::map<int64_t, int64_t> counts;
  for (const int32_t device : devices) ++counts[device / cluster.devicesPerNode];
  CollectiveGroup collectiveGroup{std::ssize(devices), std::ssize(counts), std::ssize(devices)};
  for (const auto& [node, count] : counts)
    collectiveGroup.fewestOnANode = std::min(collectiveGroup.fewestOnANode, count);
  return collectiveGroup;
}

CostModel::CostModel(const Cluster& cluster, double busy, int64_t inStep)
    : cluster_(&cluster),
      arithmeticShare_(shareOf(cluster, cluster.concurrentArithmetic, busy)),
      memoryShare_(shareOf(cluster, cluster.concurrentMemory, static_cast<double>(inStep))) {}

double CostModel::withTraffic(double arithmetic, double bytes) const {
  const double slow = cluster_->memoryGbPerSecond * 1e9;
  const double fast = std::max(slow, cluster_->cacheGbPerSecond * 1e9);
  const double cached = std::max(0.0, 1 - bytes / (cluster_->cacheMb * (1 << 20) + 1));
  const double alone = bytes * (cached / fast + (1 - cached) / slow);
  // A memory that others use too holds up only the work that asks for more than its share.
  return std::max(overlapped(arithmetic, alone), alone / memoryShare_);
}

double CostModel::kernel(double bytes, double operations) const {
  if (bytes == 0) return 0;
  return launch() + withTraffic(operations / (cluster_->elementGops * 1e9 * arithmeticShare_), bytes);
}

double CostModel::matmul(const plan::MatmulShape& matmul) const {
  if (matmul.flops() == 0) return kernel(matmul.bytes(), 0);
  const double tflops = matmul.fp8                            ? kFp8Speedup * cluster_->bf16Tflops
                        : matmul.precision == Precision::BF16 ? cluster_->bf16Tflops
                        : matmul.precision == Precision::TF32 ? cluster_->tf32Tflops
                                                              : cluster_->f32Tflops;
  const auto multiprocessors = static_cast<double>(cluster_->multiprocessors);
  const double rate = tflops * 1e12 * arithmeticShare_ / multiprocessors;
  // The ramp is a time, so it is worth fewer terms at a lower rate.
  const double ramp = cluster_->matmulRamp * tflops / cluster_->bf16Tflops;
  if (cluster_->multiprocessors == 1) {
    return launch() + withTraffic(2 * matmul.batch * matmul.m * matmul.n * (matmul.k + ramp) / rate, matmul.bytes());
  }
  // As a tuned library does, take the best tile, and cut a long sum where there are too few tiles.
  double best = std::numeric_limits<double>::infinity();
  for (const auto [rows, columns, efficiency] : kTiles) {
    const double tiles = matmul.batch * std::ceil(matmul.m / rows) * std::ceil(matmul.n / columns);
    for (int splits = 1; splits == 1 || (splits <= kMaxSplits && tiles < 2 * multiprocessors); splits *= 2) {
      const double each = 2 * rows * columns * (matmul.k / splits + ramp) / (rate * efficiency);
      const double joining = splits > 1 ? kernel(4 * splits * matmul.batch * matmul.m * matmul.n, 0) : 0;
      best = std::min(best, rounds(tiles * splits, multiprocessors) * each + joining);
    }
  }
  return launch() + withTraffic(best, matmul.bytes());
}

double CostModel::attention(const AttentionShape& shape) const {
  if (shape.flops() == 0) return kernel(shape.bytes(), 0);
  if (!cluster_->fusedAttention) return unfusedAttention(shape);
  const double tflops = shape.precision == Precision::BF16 ? cluster_->attentionTflops : cluster_->f32AttentionTflops;
  const auto multiprocessors = static_cast<double>(cluster_->multiprocessors);
  const double rate = tflops * 1e12 * arithmeticShare_ / multiprocessors;
  const double block = cluster_->multiprocessors == 1 ? 1 : kAttentionBlock;
  const double blocks = shape.batch * shape.heads * std::ceil(shape.queries / block);
  const double unbounded =
      shape.causal ? std::min(shape.keys, shape.firstQuery.value_or(0) + (shape.queries + block) / 2) : shape.keys;
  const double seen = shape.window == 0 ? unbounded : std::min(unbounded, shape.keys * shape.seenShare() + block);
  const double ramp = cluster_->attentionRamp * tflops / cluster_->attentionTflops;
  // The exponentials cost the same for any head size: about as much as 32 more features.
  const double features = (shape.headSize + 32) / (1 + 32.0 / 128);
  // The gradients take five matmuls, since the scores are computed again, and passes before and after them.
  const double each = (shape.backward ? 10 : 4) * block * (seen + ramp) * features / rate;
  const double around = shape.backward ? launch() + kernel(shape.bytes(), 0) : 0;
  return launch() + withTraffic(rounds(blocks, multiprocessors) * each, shape.bytes()) + around;
}

/// Batched matmuls over all keys, hidden or not, with softmax and dropout as passes over the scores between them.
double CostModel::unfusedAttention(const AttentionShape& shape) const {
  const double width = plan::operandWidth(shape.precision);
  const double count = shape.batch * shape.heads;
  const double making = matmul({count, shape.queries, shape.keys, shape.headSize, shape.precision, width});
  const double reading = matmul({count, shape.queries, shape.headSize, shape.keys, shape.precision, width});
  const double softmax = kernel(shape.scores() * width * (shape.backward ? 3 : 2), 0);
  const double dropout = kernel(shape.scores() * (2 * width + 1), 0);
  return making + (shape.backward ? 3 : 1) * reading + softmax + dropout;
}

/// A member's blocks all leave at once: those for its own node on one link, and the others through its adapter.
double CostModel::allToAll(const CollectiveGroup& collectiveGroup, double bytes) const {
  const double block = bytes / static_cast<double>(collectiveGroup.members);
  const auto near = static_cast<double>(ceilDiv(collectiveGroup.members, collectiveGroup.nodes) - 1);
  const auto far = static_cast<double>(collectiveGroup.members - collectiveGroup.fewestOnANode);
  return std::max(message(false, near * block), message(true, far * block));
}

double CostModel::collective(plan::Collective::Kind kind, const CollectiveGroup& collectiveGroup, double bytes) const {
  if (collectiveGroup.members == 1 || bytes == 0) return 0;
  if (kind == plan::Collective::Kind::AllToAll) return allToAll(collectiveGroup, bytes);
  if (kind == plan::Collective::Kind::Permute) return message(collectiveGroup.nodes > 1, bytes);
  return std::min(ringOrTree(kind, collectiveGroup, bytes), inSwitch(kind, collectiveGroup, bytes));
}

double CostModel::bf16Sum(plan::Collective::Kind kind, const CollectiveGroup& collectiveGroup, double bytes) const {
  if (collectiveGroup.members <= 2 || bytes == 0 || !cluster_->usesNccl() || !cluster_->bf16SumsInF32) {
    return collective(kind, collectiveGroup, bytes);
  }
  // NCCL takes the faster of its own ways, and only the switch adds in f32.
  const double switched = inSwitch(kind, collectiveGroup, bytes);
  if (switched < ringOrTree(kind, collectiveGroup, bytes)) return switched;
  const double exchanges = kind == plan::Collective::Kind::AllReduce ? 2 : 1;
  const double part = bytes / static_cast<double>(collectiveGroup.members);
  return exchanges * allToAll(collectiveGroup, bytes) + kernel(bytes + part, bytes / byteWidth(DType::BF16));
}

double CostModel::inSwitch(plan::Collective::Kind kind, const CollectiveGroup& collectiveGroup, double bytes) const {
  if (kind != plan::Collective::Kind::AllReduce || collectiveGroup.nodes > 1 || collectiveGroup.members <= 2 ||
      cluster_->switchGbPerSecond == 0) {
    return std::numeric_limits<double>::infinity();
  }
  const Link& link = cluster_->inNode;
  return (link.startUs + 2 * link.latencyUs) * 1e-6 + bytes / (cluster_->switchGbPerSecond * 1e9);
}

double CostModel::ringOrTree(plan::Collective::Kind kind, const CollectiveGroup& collectiveGroup, double bytes) const {
  const Link& near = cluster_->inNode;
  const Link& far = collectiveGroup.nodes > 1 ? cluster_->betweenNodes : near;
  const auto members = static_cast<double>(collectiveGroup.members);
  const auto nodes = static_cast<double>(collectiveGroup.nodes);
  // One ring for each member of a node, each leaving it by that member's own adapter.
  double bandwidth =
      far.gbPerSecond * 1e9 * static_cast<double>(collectiveGroup.nodes > 1 ? collectiveGroup.fewestOnANode : 1);
  if (collectiveGroup.members > collectiveGroup.nodes) bandwidth = std::min(bandwidth, near.gbPerSecond * 1e9);
  const double lap = ((members - nodes) * near.latencyUs + (nodes - 1) * far.latencyUs) * 1e-6 +
                     bytes * (members - 1) / members / bandwidth;
  if (kind != plan::Collective::Kind::AllReduce) return far.startUs * 1e-6 + lap;
  // Up and down a chain in each node and a double binary tree between them.
  const double climb =
      ((members / nodes - 1) * near.latencyUs + std::ceil(std::log2(nodes)) * far.latencyUs) * 1e-6 + bytes / bandwidth;
  return far.startUs * 1e-6 + 2 * std::min(lap, climb);
}

double CostModel::message(bool crossesNodes, double bytes) const {
  const Link& link = crossesNodes ? cluster_->betweenNodes : cluster_->inNode;
  return bytes == 0 ? 0 : (link.startUs + link.latencyUs) * 1e-6 + bytes / (link.gbPerSecond * 1e9);
}

}  // namespace plait::sim
