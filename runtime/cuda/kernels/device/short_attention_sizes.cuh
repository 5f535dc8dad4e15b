// The blocks of short attention, and their shared memory. Both the host and the device compile this file.
#pragma once

namespace plait::cuda::device {

constexpr int kShortWarps = 8;
constexpr int kShortThreads = 32 * kShortWarps;

/// For heads that are filled up with zeros to `size` features. Offsets into shared memory count bf16 elements.
struct ShortAttentionSizes {
  static constexpr int kChunk = 64;   ///< The queries that the backward pass loads at once.
  static constexpr int kRound = 128;  ///< The queries whose `dq` it computes at once.
  static constexpr int kPad = 8;      ///< After each row, so that eight rows in a column lie in different banks.

  int size;
  int strips = size <= 64 ? 2 : 1;  ///< How many times 16 positions a warp has registers for.
  int positions = kShortWarps * strips * 16;
  int pitch = size + kPad;
  int tensor = positions * pitch;

  // The backward pass begins with this head's keys and the next one's.
  int values = 2 * tensor;
  int scoreGradients = values + tensor;
  int chunks = scoreGradients + positions * (kRound + kPad);
  int out = chunks + 4 * kChunk * pitch;
  int rowValues = out + kChunk * size;
  int backwardBytes = 2 * rowValues + 4 * (4 * kChunk + kShortWarps);

  // The forward pass begins with two heads' keys and values.
  int queries = 4 * tensor;
  int results = queries + tensor;
  int shownKeys = results + kShortWarps * 16 * pitch;
  int forwardBytes = 2 * shownKeys + 4 * 2 * kShortWarps;
};

}  // namespace plait::cuda::device
