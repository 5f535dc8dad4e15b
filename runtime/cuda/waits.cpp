#include "runtime/cuda/waits.h"

#include <algorithm>

namespace plait::cuda {

Waits::Moment Waits::pass(StreamId stream, const Moment& after) {
  Moment& next = streams_[stream].next;
  for (const size_t work : after) {
    const auto same = std::ranges::find(next, streamOf_[work], [&](size_t other) { return streamOf_[other]; });
    if (same == next.end()) {
      next.push_back(work);
    } else {
      *same = std::max(*same, work);
    }
  }
  return next;
}

Waits::Moment Waits::add(StreamId stream, const Moment& after) {
  Stream& state = streams_[stream];
  Moment waits;
  for (const size_t work : pass(stream, after)) {
    const StreamId other = streamOf_[work];
    const auto seen = state.seen.find(other);
    if (other == stream || (seen != state.seen.end() && seen->second >= work)) continue;
    state.seen[other] = work;
    waits.push_back(work);
  }
  state.next = {streamOf_.size()};
  streamOf_.push_back(stream);
  return waits;
}

}  // namespace plait::cuda
