// A profile's costs on one device of a group, as running sums over the layers.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "compiler/planner/strategy.h"
#include "compiler/simulator/costs.h"

namespace plait::planner {

/// Of some layers, for one micro-batch.
struct Totals {
  std::array<double, 3> seconds{};  ///< Forward, backward, weight gradients.
  /// Of collectives that run beside the arithmetic. `seconds` has only what they slow it by.
  double hiddenSeconds = 0;
  double savedBytes = 0;
  double trained = 0;  ///< Elements of parameters.
  double frozen = 0;
  double ofExperts = 0;  ///< Of those two.

  double allSeconds() const { return seconds[0] + seconds[1] + seconds[2]; }
  /// Adds `other` times `factor`.
  void add(const Totals& other, double factor = 1);
};

struct Table {
  Parts parts;
  std::vector<Totals> before;         ///< For each position between layers, ends included.
  std::vector<double> storedBytes;    ///< By layer.
  std::vector<double> crossingBytes;  ///< Of the activations that are alive at each position.

  Totals between(int32_t begin, int32_t end) const;
};

using Profiles = std::map<Variant, Profile>;

/// Makes each table once. The profiles, of all variants, and the cluster must outlive it.
class Tables {
 public:
  Tables(const Profiles& profiles, const sim::Cluster& cluster) : profiles_(profiles), cluster_(cluster) {}

  const Profile& profile(Variant variant = {}) const { return profiles_.at(variant); }
  const sim::Cluster& cluster() const { return cluster_; }

  /// `devices` are those of the whole plan.
  const Table& at(const Group& group, int64_t microbatches, Variant variant, int64_t devices);
  /// The whole batch on one device.
  const Table& alone() { return at({}, 1, {}, 1); }

  /// The slowest of the group's sets of `members` devices that lie `stride` apart.
  sim::CollectiveGroup collectiveGroupOf(const Group& group, int64_t members, int64_t stride) const;

 private:
  const Profiles& profiles_;
  const sim::Cluster& cluster_;
  std::map<std::pair<Variant, std::array<int64_t, 9>>, Table> known_;
};

}  // namespace plait::planner
