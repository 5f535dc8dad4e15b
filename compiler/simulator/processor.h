// A device's multiprocessors, which all of its streams share.
#pragma once

#include <vector>

namespace plait::sim {

class Processor {
 public:
  /// `interference` is the share of its speed that it loses while the device communicates.
  explicit Processor(double interference) : interference_(interference) {}

  struct Interval {
    double start = 0;
    double end = 0;
  };

  /// Runs `seconds` of work once it is `ready` and all earlier work has ended.
  Interval compute(double ready, double seconds);
  /// Runs work that later work need not wait for, and that yet takes `taken` seconds of the processor from it.
  Interval computeBeside(double ready, double seconds, double taken);
  void communicate(Interval interval);
  void idleUntil(double time);

  double computeSeconds() const { return computeSeconds_; }
  double exposedSeconds() const { return exposedSeconds_; }

 private:
  double interference_;
  double free_ = 0;
  std::vector<Interval> talks_;  // Those that end after `free_`, in order and apart.
  double computeSeconds_ = 0;
  double exposedSeconds_ = 0;
};

}  // namespace plait::sim
