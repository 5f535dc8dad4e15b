#include "compiler/planner/estimate.h"

#include <algorithm>

namespace plait::planner {
namespace {

using Kind = plan::Collective::Kind;

/// Parameters of which equally many devices have a copy: the experts', or the others.
struct Pool {
  double share;  ///< Of a device's parameters.
  int64_t copies;
  int64_t sharers;  ///< Among how many of the copies ZeRO shards.
  int64_t stride;   ///< From one copy's device to the next.
};

std::array<Pool, 2> poolsOf(const Group& group, const Totals& totals, const Settings& settings) {
  const double ofExperts = totals.ofExperts / std::max(totals.trained + totals.frozen, 1.0);
  const auto pool = [&](double share, int64_t expertShards) {
    const int64_t copies = group.copies() / expertShards;
    return Pool{share, copies, settings.zeroGroup > 0 ? std::min(settings.zeroGroup, copies) : copies,
                group.shards * expertShards};
  };
  return {pool(1 - ofExperts, 1), pool(ofExperts, group.expertShards)};
}

}  // namespace

Estimator::Estimator(Tables& tables, const StageMap& stageMap, int64_t microbatches, bool recomputeCheap)
    : tables_(tables),
      profile_(tables.profile({stageMap.sequenceParallel, recomputeCheap})),
      stageMap_(stageMap),
      microbatches_(static_cast<double>(microbatches)),
      model_(tables.cluster(), static_cast<double>(stageMap.deviceCount()), stageMap.stages[0].group.size()) {
  const int64_t devices = stageMap.deviceCount();
  std::map<int64_t, size_t> lanes;
  parts_.reserve(stageMap.stages.size());
  for (const Stage& stage : stageMap.stages) {
    const Table& table = tables.at(stage.group, microbatches, {stageMap.sequenceParallel, recomputeCheap}, devices);
    const size_t lane = lanes.try_emplace(stage.group.first, lanes.size()).first->second;
    Part& part = parts_.emplace_back(Part{&stage, &table, lane, table.between(stage.begin, stage.end)});
    for (int32_t layer = stage.begin; layer < stage.end; ++layer) {
      part.workingBytes = std::max(part.workingBytes, table.storedBytes[layer] + table.crossingBytes[layer]);
      part.largestWeights =
          std::max(part.largestWeights, table.before[layer + 1].trained - table.before[layer].trained);
    }
  }
  lanes_ = lanes.size();
  if (parts_.size() > 1) addEdges();
}

void Estimator::addEdges() {
  std::vector<size_t> stageOf;
  for (size_t index = 0; index < parts_.size(); ++index) stageOf.resize(parts_[index].stage->end, index);
  const int64_t perNode = tables_.cluster().devicesPerNode;
  for (const Edge& edge : profile_.edges) {
    const size_t from = stageOf[edge.from];
    for (size_t previous = from; const int32_t reader : edge.to) {
      const size_t to = stageOf[reader];
      if (to == from || to == std::exchange(previous, to)) continue;
      Part& part = parts_[to];
      const Group& a = parts_[from].stage->group;
      const Group& b = part.stage->group;
      const bool far =
          std::min(a.first, b.first) / perNode != (std::max(a.first + a.size(), b.first + b.size()) - 1) / perNode;
      const double bytes = edge.bytes.at(part.table->parts);
      const double seconds = model_.message(far, std::max(bytes, edge.bytes.at(parts_[from].table->parts)));
      if (edge.parameter) {
        // The parameter goes one way, and its f32 gradient the other.
        part.sharedBytes += 3 * bytes;
        part.sharingSeconds += 3 * seconds;
      } else {
        part.receivedBytes += bytes;
        part.transferSeconds += seconds;
        if (from < to) part.sources.push_back(from);
      }
    }
  }
}

double Estimator::leastSeconds() const {
  std::vector<double> lanes(lanes_);
  for (const Part& part : parts_) lanes[part.lane] += part.totals.allSeconds();
  return microbatches_ * std::ranges::max(lanes);
}

double Estimator::stateBytes(const Part& part, const Settings& settings) const {
  double sharded = 0;
  for (const Pool& pool : poolsOf(part.stage->group, part.totals, settings))
    sharded += pool.share / static_cast<double>(pool.sharers);
  const auto shardedFrom = [&](int64_t level) { return settings.zero >= level ? sharded : 1; };
  const bool halves = profile_.precision == plan::Precision::BF16;
  const double weights = halves ? 4 * shardedFrom(1) + 2 * shardedFrom(3) : 4 * shardedFrom(3);
  const double gradients = 4 * shardedFrom(microbatches_ > 1 ? 2 : 1);
  const double optimizer = 4 * profile_.optimizerStates * shardedFrom(1);
  const double frozen = profile_.frozenInBf16 ? 2 * shardedFrom(3) : weights;
  return part.totals.trained * (weights + gradients + optimizer) + part.totals.frozen * frozen + part.sharedBytes;
}

/// How many micro-batches' activations a stage holds when its devices hold the most.
double Estimator::inFlight(size_t stage, Schedule schedule) const {
  const auto following = static_cast<double>(parts_.size() - stage);
  if (schedule == Schedule::ZeroBubble) return std::min(microbatches_, static_cast<double>(parts_.size()));
  if (schedule == Schedule::OneFOneB) return std::min(microbatches_, following);
  return std::min(microbatches_, (2 * following - 1) / static_cast<double>(stageMap_.virtualStages));
}

void Estimator::fit(Estimate& estimate, const Settings& settings, double limit, std::vector<double>& extra) const {
  const Schedule schedule = settings.schedule;
  const int64_t zero = settings.zero;
  std::vector<double> held(lanes_);
  std::vector<double> working(lanes_);
  for (size_t index = 0; const Part& part : parts_) {
    held[part.lane] +=
        stateBytes(part, settings) + (part.totals.savedBytes + part.receivedBytes) * inFlight(index++, schedule);
    // Whole gradients and gathered weights of the layers in flight.
    const double unsharded = zero == 0 ? 0 : part.largestWeights * (zero == 3 ? 12 : 8);
    working[part.lane] = std::max(working[part.lane], part.workingBytes + unsharded);
  }
  for (size_t index = 0; index < parts_.size() && profile_.trains; ++index) {
    const Part& part = parts_[index];
    auto block = std::ranges::upper_bound(profile_.blocks, part.stage->begin, {}, &Span::end);
    for (; block != profile_.blocks.end() && block->begin < part.stage->end; ++block) {
      if (held[part.lane] + working[part.lane] <= limit) break;
      const int32_t begin = std::max(block->begin, part.stage->begin);
      const Totals totals = part.table->between(begin, std::min(block->end, part.stage->end));
      const double freed = totals.savedBytes - part.table->crossingBytes[begin];
      if (freed <= 0) continue;
      held[part.lane] -= freed * inFlight(index, schedule);
      working[part.lane] = std::max(working[part.lane], totals.savedBytes);
      extra[index] += totals.seconds[0];
      estimate.recomputed.resize(profile_.blocks.size());
      estimate.recomputed[block - profile_.blocks.begin()] = true;
    }
  }
  for (size_t lane = 0; lane < lanes_; ++lane) estimate.bytes = std::max(estimate.bytes, held[lane] + working[lane]);
}

Estimator::Exchange Estimator::exchange(const Part& part, const Settings& settings) const {
  constexpr double kBucketBytes = 25 << 20;
  const int64_t zero = settings.zero;
  const Group& group = part.stage->group;
  Exchange result;
  for (const Pool& pool : poolsOf(group, part.totals, settings)) {
    const double trained = part.totals.trained * pool.share;
    const sim::CollectiveGroup sharers = tables_.collectiveGroupOf(group, pool.sharers, pool.stride);
    const auto inBuckets = [&](Kind kind, double width) {
      const double buckets = std::max(1.0, trained * width / std::max(kBucketBytes, part.largestWeights * width));
      return buckets * model_.collective(kind, sharers, trained * width / buckets);
    };
    const double owned = trained / (zero > 0 ? static_cast<double>(pool.sharers) : 1);
    // The update reads the gradient twice, reads and writes the weight and each moment, and writes a bf16 copy.
    result.afterwards += model_.kernel(owned * (18 + 8 * profile_.optimizerStates), 0);
    (zero >= 2 ? result.eachMicrobatch : result.besideLast) +=
        inBuckets(zero == 0 ? Kind::AllReduce : Kind::ReduceScatter, 4);
    const sim::CollectiveGroup acrossGroups =
        tables_.collectiveGroupOf(group, pool.copies / pool.sharers, pool.sharers * pool.stride);
    result.besideLast += model_.collective(Kind::AllReduce, acrossGroups, 4 * owned);
    const double gather =
        zero == 0 ? 0 : inBuckets(Kind::AllGather, profile_.precision == plan::Precision::BF16 ? 2 : 4);
    (zero == 3 ? result.eachMicrobatch : result.afterwards) += zero == 3 ? 2 * gather : gather;
  }
  return result;
}

Estimate Estimator::operator()(const Settings& settings, double limit) const {
  Estimate estimate;
  std::vector<double> extra(parts_.size());
  fit(estimate, settings, limit, extra);

  const double interference = tables_.cluster().interference;
  const auto unhidden = [&](double traffic, double beside) {
    return std::max(traffic - beside, 0.0) + std::max(interference, 0.1) * std::min(traffic, beside);
  };
  std::vector<double> laneSeconds(lanes_);  // For one micro-batch.
  std::vector<double> laneTails(lanes_);
  std::vector<double> ends(parts_.size());  // When the first micro-batch would have passed each stage, both ways.
  double weightSeconds = 0;
  double allSeconds = 1e-12;
  for (size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    const Exchange sent = exchange(part, settings);
    const double transfers = (profile_.trains ? 2 : 1) * part.transferSeconds;
    const double computing = std::max(part.totals.allSeconds(), part.totals.hiddenSeconds) + extra[index];
    const double seconds = computing + unhidden(sent.eachMicrobatch, computing) + transfers;
    laneSeconds[part.lane] += seconds;
    laneTails[part.lane] +=
        unhidden(sent.besideLast, computing - part.totals.seconds[0]) + sent.afterwards + part.sharingSeconds;
    for (const size_t source : part.sources) ends[index] = std::max(ends[index], ends[source]);
    ends[index] += seconds;
    weightSeconds += part.totals.seconds[2];
    allSeconds += seconds;
  }
  const double slowest = std::ranges::max(laneSeconds);
  double bubble = std::max(0.0, std::ranges::max(ends) - slowest) / static_cast<double>(stageMap_.virtualStages);
  if (settings.schedule == Schedule::ZeroBubble) bubble *= std::max(1.0 / 3, 1 - 2 * weightSeconds / allSeconds);
  estimate.seconds = std::max(microbatches_ * slowest + bubble, std::ranges::max(ends)) + std::ranges::max(laneTails) +
                     tables_.cluster().stepUs * 1e-6;
  return estimate;
}

}  // namespace plait::planner
