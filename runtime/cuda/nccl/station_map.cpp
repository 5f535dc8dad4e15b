#include "runtime/cuda/nccl/station_map.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "runtime/plan/topology.h"

namespace plait::cuda {
namespace {

using Use = std::tuple<int32_t, plan::Axis, plan::Stream>;

/// Each group and axis that has collectives, with their stream.
std::set<Use> collectiveUses(const plan::Plan& plan) {
  std::set<Use> uses;
  for (const plan::Entry& entry : plan.entries) {
    for (const plan::Fragment& fragment : entry.fragments) {
      for (const plan::Instruction& instruction : fragment.instructions) {
        if (const auto* collective = std::get_if<plan::Collective>(&instruction.operation)) {
          uses.emplace(fragment.group, collective->axis, instruction.stream);
        }
      }
    }
  }
  return uses;
}

bool overlap(const Team& a, const Team& b) {
  return std::ranges::find_first_of(a.stations, b.stations) != a.stations.end();
}

}  // namespace

Team StationMap::teamOf(plan::Stream stream, std::span<const int32_t> members) const {
  Team team{.stream = stream};
  for (const int32_t device : members) {
    const int32_t station = stationOfDevice[device];
    if (std::ranges::count(team.stations, station) == 0) team.stations.push_back(station);
  }
  return team;
}

std::vector<int> StationMap::ranksIn(const Team& team, std::span<const int32_t> members) const {
  std::vector<int> ranks;
  for (const int32_t device : members) {
    ranks.push_back(
        static_cast<int>(std::ranges::find(team.stations, stationOfDevice[device]) - team.stations.begin()));
  }
  return ranks;
}

std::vector<std::vector<Team>> StationMap::roundsOfTeams(const plan::Plan& plan) const {
  std::set<Team> teams;
  for (const auto& [group, axis, stream] : collectiveUses(plan)) {
    for (const std::vector<int32_t>& members : plan::linesAlong(plan.groups[group], axis)) {
      if (Team team = teamOf(stream, members); team.stations.size() > 1) teams.insert(std::move(team));
    }
  }
  std::vector<std::vector<Team>> rounds;
  for (const Team& team : teams) {
    const auto round = std::ranges::find_if(rounds, [&](const std::vector<Team>& others) {
      return std::ranges::none_of(others, [&](const Team& other) { return overlap(team, other); });
    });
    (round == rounds.end() ? rounds.emplace_back() : *round).push_back(team);
  }
  return rounds;
}

}  // namespace plait::cuda
