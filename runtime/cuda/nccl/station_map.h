// Who talks to whom through NCCL. Its ranks are *stations*: a station is one GPU as one process uses it, with all the
// devices that the process has there.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/plan/plan.h"

namespace plait::cuda {

/// The stations of a collective's members, in the members' order. Each stream has its own communicators, so that its
/// collectives can run beside another's.
struct Team {
  plan::Stream stream = plan::Stream::Compute;
  std::vector<int32_t> stations;

  auto operator<=>(const Team&) const = default;
};

/// The same in every process.
struct StationMap {
  std::vector<int32_t> stationOfDevice;
  std::vector<int32_t> processOfStation;

  Team teamOf(plan::Stream stream, std::span<const int32_t> members) const;
  /// For each member, its station's rank in the team.
  std::vector<int> ranksIn(const Team& team, std::span<const int32_t> members) const;
  /// Every team of the plan that spans stations, in rounds whose teams are disjoint: one split makes a round.
  std::vector<std::vector<Team>> roundsOfTeams(const plan::Plan& plan) const;
};

}  // namespace plait::cuda
