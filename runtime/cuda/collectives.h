// The work of one collective on one station.
#pragma once

#include "runtime/cuda/kernels/bucket.h"
#include "runtime/cuda/links.h"

namespace plait::cuda {

inline const exec::BoundCollective& sideOf(const Party& party) {
  return std::get<exec::BoundCollective>(party.command->work);
}

std::vector<Attendee> attendeesOf(std::span<const Party> parties);

/// On the party's stream, with its collective's reduction. It leaves out items that write nothing.
Launches prepareCombine(const Party& party, std::vector<CombineItem> items);

/// All members are among `parties`. With `spread`, a large one is cut into a share for each, since each has
/// multiprocessors of its own.
std::vector<Work> prepareLocalCollective(std::span<const Party> parties, bool spread);

/// Some members are on other stations. Those here combine their data first, and copy the result afterwards.
Work prepareNcclCollective(const Station& station, std::span<const Party> parties);

/// NCCL rounds a bf16 sum after every term, and the plan asks for f32 sums.
bool ncclWouldRound(const exec::BoundCollective& collective);

/// For such a sum, each member is sent all terms of its part, adds them itself, and for an all-reduce sends the result
/// back. That moves the bytes that a ring moves, and gives the bits that devices on one GPU get.
Work prepareExchangedSum(const Station& station, std::span<const Party> parties);

}  // namespace plait::cuda
