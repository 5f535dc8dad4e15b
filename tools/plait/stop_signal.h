// SIGINT and SIGTERM as a request to stop at the end of a step.
#pragma once

#include <csignal>
#include <cstdint>

#include "plait/executor.h"
#include "support/stopwatch.h"

namespace plait::cli {

/// Catches the signals while it lives. A second Ctrl-C ends the process at once.
class StopSignal {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  /// The signal that came, or 0.
  int received() const;

  /// Whether all processes are to stop, because one got a signal. They must all ask before every step.
  bool agreed(Executor& executor);

 private:
  int64_t stepsBetweenVotes_ = 1;
  int64_t stepsToVote_ = 1;
  Stopwatch sinceVote_;
  struct sigaction oldInterrupt_{};
  struct sigaction oldTerminate_{};
};

}  // namespace plait::cli
