#include "runtime/cuda/links.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/cuda/collectives.h"
#include "runtime/cuda/nccl/communicators.h"
#include "support/text.h"

namespace plait::cuda {
namespace {

std::string describeWait(const Station& station, const Party& party, const std::string& operation,
                         const std::set<int32_t>& peers) {
  constexpr size_t kMostNamed = 16;
  std::string text = "device " + std::to_string(party.device->id) + " waited in the " + operation;
  if (party.command->label != nullptr) text += " " + quote(*party.command->label);
  size_t named = 0;
  for (const int32_t peer : peers) {
    if (named == kMostNamed) return text + " and " + std::to_string(peers.size() - named) + " more";
    const int32_t process = station.stationMap->processOfStation[station.stationMap->stationOfDevice[peer]];
    text += (named++ == 0 ? " for device " : ", device ") + std::to_string(peer) + " (process " +
            std::to_string(process) + ")";
  }
  return text;
}

bool isHere(std::span<const Party> parties, int32_t device) {
  return std::ranges::any_of(parties, [&](const Party& party) { return party.device->id == device; });
}

MeetingWork prepareCollective(const Station& station, std::span<const Party> parties) {
  const auto& collective = std::get<exec::BoundCollective>(parties.front().command->work);
  std::set<int32_t> elsewhere;
  for (const int32_t member : collective.members) {
    if (!isHere(parties, member)) elsewhere.insert(member);
  }
  if (elsewhere.empty()) return {prepareLocalCollective(parties, station.partitioned)};
  const auto prepare = ncclWouldRound(collective) ? prepareExchangedSum : prepareNcclCollective;
  return {{prepare(station, parties)},
          describeWait(station, parties.front(), plan::nameOf(collective.kind), elsewhere)};
}

MeetingWork prepareTransfer(const Station& station, std::span<const Party> parties) {
  // By sender and receiver: NCCL pairs the messages between two stations in the order of their calls.
  std::map<std::pair<int32_t, int32_t>, Message> messages;
  for (const Party& party : parties) {
    const auto& transfer = std::get<exec::BoundTransfer>(party.command->work);
    for (const exec::BoundTransfer::Message& send : transfer.sends) {
      Message& message = messages[{party.device->id, send.peer}];
      message.from = party.device->arena.get() + send.offset;
      message.bytes = send.bytes;
    }
    for (const exec::BoundTransfer::Message& receive : transfer.receives) {
      Message& message = messages[{receive.peer, party.device->id}];
      message.to = party.device->arena.get() + receive.offset;
      message.bytes = receive.bytes;
    }
  }
  std::vector<Message> local;
  std::vector<Message> remote;
  std::set<int32_t> peers;
  for (auto [ends, message] : messages) {
    if (message.from != nullptr && message.to != nullptr) {
      if (message.from != message.to) local.push_back(message);
      continue;
    }
    const int32_t peer = message.to == nullptr ? ends.second : ends.first;
    message.peer = station.stationMap->stationOfDevice[peer];
    remote.push_back(message);
    peers.insert(peer);
  }
  const Work work = [local, remote, communicators = station.communicators](cudaStream_t stream, bool) {
    for (const Message& message : local) copyAsync(message.to, message.from, message.bytes, stream);
    if (!remote.empty()) communicators->exchange(remote, communicators->everyone(), stream);
  };
  return {{work}, peers.empty() ? "" : describeWait(station, parties.front(), "transfer", peers)};
}

}  // namespace

MeetingWork prepareMeeting(const Station& station, std::span<const Party> parties) {
  const bool collective = std::holds_alternative<exec::BoundCollective>(parties.front().command->work);
  return collective ? prepareCollective(station, parties) : prepareTransfer(station, parties);
}

}  // namespace plait::cuda
