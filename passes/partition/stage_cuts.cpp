#include "passes/partition/stage_cuts.h"

#include <limits>
#include <numeric>

#include "passes/op_kinds.h"
#include "passes/partition/experts.h"

namespace plait::passes {
namespace {

using namespace ir;

/// On current GPUs, writing a byte of f32 and reading it again takes about as long as this much arithmetic.
constexpr double kFlopsPerByte = 150;
constexpr double kSlack = 1.03;

struct Profile {
  std::vector<double> costBefore;  ///< Of all layers before each position.
  std::vector<double> crossing;    ///< Bytes that are alive at each position.
};

Profile measure(const Declarations& declarations) {
  const size_t count = declarations.layers.size();
  llvm::DenseMap<mlir::StringAttr, size_t> positions;
  for (LayerOp layer : declarations.layers) positions.try_emplace(layer.getPathAttr(), positions.size());
  auto positionOf = [&](mlir::Operation* op) { return positions.lookup(placementOf(op).getLayer()); };

  // The step that counts is a training step, if there is one.
  const bool trains =
      llvm::any_of(declarations.entries, [](EntryOp entry) { return entry.getLearningRate().has_value(); });
  Profile profile{std::vector<double>(count + 1), std::vector<double>(count + 1)};
  for (EntryOp entry : declarations.entries) {
    if (trains && !entry.getLearningRate()) continue;
    const llvm::DenseSet<mlir::Operation*> free = freeOps(entry);
    std::vector<double> largest(count);
    for (mlir::Operation& op : *entry.getBody()) {
      if (free.contains(&op) || llvm::isa<StateOp>(op)) continue;
      const size_t position = positionOf(&op);
      if (auto arithmetic = llvm::dyn_cast<Arithmetic>(op)) profile.costBefore[position + 1] += arithmetic.flops();
      for (mlir::Value result : op.getResults()) {
        const auto bytes = static_cast<double>(typeOf(result).bytesAtBounds());
        // A layer's elementwise ops are fused, so only its largest tensor is counted.
        if (!isView(&op)) largest[position] = std::max(largest[position], bytes);
        size_t last = position;
        for (mlir::Operation* user : result.getUsers()) last = std::max(last, positionOf(user));
        profile.crossing[position + 1] += bytes;
        profile.crossing[last + 1] -= bytes;
      }
    }
    for (size_t position = 0; position < count; ++position)
      profile.costBefore[position + 1] += kFlopsPerByte * largest[position];
  }
  for (std::vector<double>* sums : {&profile.costBefore, &profile.crossing})
    std::partial_sum(sums->begin(), sums->end(), sums->begin());
  return profile;
}

/// What a cut before each layer costs besides its bytes. It is best between repeated instances, and worst before a
/// layer without parameters, which could otherwise be fused with the one before it.
std::vector<double> awkwardness(const Declarations& declarations) {
  llvm::DenseSet<mlir::StringAttr> owners;
  for (DeclareStateOp state : declarations.states) owners.insert(state.getOwnerAttr());
  std::vector<double> penalties;
  mlir::StringAttr instance;
  for (LayerOp layer : declarations.layers) {
    const bool border = layer.getInstanceAttr() != instance;
    instance = layer.getInstanceAttr();
    penalties.push_back(border ? 0 : owners.contains(layer.getPathAttr()) ? 1e-3 : 2e-3);
  }
  return penalties;
}

/// The least cost that the slowest of `stages` can have.
double leastSlowest(const std::vector<double>& costBefore, int32_t stages) {
  double low = 0;
  double high = costBefore.back();
  for (int round = 0; round < 50; ++round) {
    const double limit = (low + high) / 2;
    auto start = costBefore.begin();
    for (int32_t stage = 0; stage < stages; ++stage)
      start = std::upper_bound(start, costBefore.end(), *start + limit) - 1;
    (start + 1 == costBefore.end() ? high : low) = limit;
  }
  return high;
}

/// Where a stage can start if none is to cost more than the limit.
struct CutRange {
  int32_t first = 0;
  int32_t last = 0;
};

/// One for each stage, and one for the end of the last.
std::vector<CutRange> cutRanges(const std::vector<double>& costBefore, int32_t stages, double limit) {
  const auto layers = static_cast<int32_t>(costBefore.size()) - 1;
  std::vector<CutRange> ranges(stages + 1);
  for (int32_t stage = 0, cut = 0; stage < stages; ranges[++stage].last = cut)
    while (cut < layers && costBefore[cut + 1] - costBefore[ranges[stage].last] <= limit) ++cut;
  ranges[stages].first = layers;
  for (int32_t stage = stages, cut = layers; stage > 0; ranges[--stage].first = cut)
    while (cut > 0 && costBefore[ranges[stage].first] - costBefore[cut - 1] <= limit) --cut;
  return ranges;
}

/// The stage of each layer, where a cut before it is `awkward` by so much.
std::vector<int32_t> cheapestStages(const Profile& profile, const std::vector<double>& awkward, int32_t count) {
  const auto layers = static_cast<int32_t>(awkward.size());
  const int32_t stages = std::min(count, layers);
  std::vector<int32_t> result(layers);
  if (stages <= 1) return result;
  const auto& [costBefore, crossing] = profile;
  const double limit = leastSlowest(costBefore, stages) * kSlack + 1;
  const double widest = *llvm::max_element(crossing) + 1;
  // best[end] is the least penalty for the layers before `end` in the stages so far; evenness only breaks ties.
  constexpr double kNone = std::numeric_limits<double>::infinity();
  std::vector<double> best(layers + 1, kNone);
  best[0] = 0;
  std::vector<std::vector<int32_t>> starts(stages, std::vector<int32_t>(layers + 1));
  const std::vector<CutRange> ranges = cutRanges(costBefore, stages, limit);
  for (int32_t stage = 0; stage < stages; ++stage) {
    std::vector<double> next(layers + 1, kNone);
    for (int32_t end = ranges[stage + 1].first; end <= ranges[stage + 1].last; ++end) {
      for (int32_t start = std::min(end - 1, ranges[stage].last);
           start >= ranges[stage].first && costBefore[end] - costBefore[start] <= limit; --start) {
        const double load = (costBefore[end] - costBefore[start]) / limit;
        const double penalty = best[start] + crossing[start] / widest + awkward[start] + 1e-4 * load * load;
        if (penalty >= next[end]) continue;
        next[end] = penalty;
        starts[stage][end] = start;
      }
    }
    best = std::move(next);
  }
  for (int32_t stage = stages - 1, end = layers; stage >= 0; end = starts[stage--][end])
    std::fill(result.begin() + starts[stage][end], result.begin() + end, stage);
  return result;
}

}  // namespace

std::vector<int32_t> cutStages(const Declarations& declarations, int32_t count) {
  if (count <= 1) return std::vector<int32_t>(declarations.layers.size());
  // The layers from a dispatch to its combine count as one.
  const std::vector<bool> joined = layersAmongExperts(declarations);
  const auto withoutJoined = [&](const std::vector<double>& byPosition) {
    std::vector<double> kept;
    for (auto [position, value] : llvm::enumerate(byPosition))
      if (position == joined.size() || !joined[position]) kept.push_back(value);
    return kept;
  };
  const Profile profile = measure(declarations);
  const std::vector<int32_t> stages =
      cheapestStages({withoutJoined(profile.costBefore), withoutJoined(profile.crossing)},
                     withoutJoined(awkwardness(declarations)), count);
  std::vector<int32_t> result;
  result.reserve(joined.size());
  for (size_t next = 0; const bool withPrevious : joined)
    result.push_back(withPrevious ? result.back() : stages[next++]);
  return result;
}

}  // namespace plait::passes
