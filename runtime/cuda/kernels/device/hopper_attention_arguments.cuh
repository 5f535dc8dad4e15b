// What the host and the Hopper attention kernels agree on. Both compile this file, after arguments.cuh and
// hopper_arguments.cuh.
#pragma once

namespace plait::cuda::hopper {

constexpr int kKeyBlock = 128;  ///< The keys that are fetched at once.
constexpr int kAttentionGradientThreads = 512;
constexpr int kQueryRecordThreads = 256;

/// What the backward pass needs to know of a tile of one head's queries, in the order in which threads read it.
struct QueryRecord {
  float statistics[device::kAttentionTile];  ///< To the base 2.
  float deltas[device::kAttentionTile];
  device::Count seeds[device::kAttentionTile];
};

/// Blocks take *items* of work until none is left. An item is a run of positions of one head: of queries in the
/// forward pass, and of keys in the backward pass. Under causality items differ in length, and a GPU ends soonest if
/// the long ones come first. But the items of a head read the same data, and should meet in the L2 cache. So heads are
/// taken in *sections*, and the long items come first within each.
struct Items {
  unsigned* taken;  ///< 0 before and after a launch.
  int heads;        ///< Of all samples.
  int perHead;
  int headsPerSection;
};

struct AttentionCall {
  TensorMap q, k, v, dOut;
  device::AttentionArguments a;
  Items items;
  /// These are [batch, heads, tiles of queries], and the last two then have an entry for each 64 features.
  QueryRecord* records;
  float* dqSums;
  int* dqTurns;
};

}  // namespace plait::cuda::hopper
