#include "compiler/simulator/processor.h"

#include <algorithm>

namespace plait::sim {

void Processor::idleUntil(double time) {
  time = std::max(time, free_);
  auto talk = talks_.begin();
  for (; talk != talks_.end() && talk->start < time; ++talk) {
    exposedSeconds_ += std::max(0.0, std::min(talk->end, time) - std::max(talk->start, free_));
    if (talk->end > time) break;
  }
  talks_.erase(talks_.begin(), talk);
  free_ = time;
}

Processor::Interval Processor::compute(double ready, double seconds) {
  idleUntil(ready);
  const double start = free_;
  const double speed = 1 - interference_;
  for (const Interval& talk : talks_) {
    const double quiet = std::max(0.0, talk.start - free_);
    if (quiet >= seconds) break;
    const double slowed = std::min(seconds - quiet, (talk.end - free_ - quiet) * speed);
    free_ += quiet + slowed / speed;
    seconds -= quiet + slowed;
  }
  free_ += seconds;
  computeSeconds_ += free_ - start;
  return {start, free_};
}

Processor::Interval Processor::computeBeside(double ready, double seconds, double taken) {
  const double start = std::max(ready, compute(0, taken).start);
  return {start, std::max(free_, start + seconds)};
}

void Processor::communicate(Interval interval) {
  if (interval.end <= std::max(interval.start, free_)) return;
  const auto first = std::ranges::lower_bound(talks_, interval.start, {}, &Interval::end);
  auto last = first;
  for (; last != talks_.end() && last->start <= interval.end; ++last) {
    interval = {std::min(interval.start, last->start), std::max(interval.end, last->end)};
  }
  talks_.insert(talks_.erase(first, last), interval);
}

}  // namespace plait::sim
