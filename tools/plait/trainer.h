// Submits training steps and reports them as they end.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tools/plait/progress.h"
#include "tools/plait/training_log.h"

namespace plait::cli {

/// Results are read some calls late, so that the devices never wait for the host.
class Trainer {
 public:
  Trainer(Executor& executor, std::vector<std::string> entries, int64_t totalSteps, TrainingLog& log, Console& console);

  /// Starts each entry on the batch. If `trace` is not empty, the step's timeline is written there.
  void submit(int64_t step, const Batch& batch, const std::string& trace);
  /// Waits for all that was submitted.
  void drain();

  /// The latest losses: "loss 0.0312", or with several entries "critic 1.21  generator 0.83".
  std::string losses() const;
  int64_t skippedCalls() const { return skipped_; }

 private:
  struct Call {
    int64_t step = 0;
    size_t entry = 0;
    int64_t rows = 0;
    double submittedAt = 0;
    std::string trace;
  };

  void finishOldest();
  void collectTrace(const Call& call, std::vector<TraceEvent> events);

  Executor& executor_;
  std::vector<std::string> entries_;
  TrainingLog& log_;
  Console& console_;
  Progress progress_;
  Stopwatch clock_;
  std::deque<Call> calls_;
  double finishedAt_ = 0;
  std::vector<double> losses_;
  int64_t skipped_ = 0;
  std::vector<TraceEvent> trace_;
};

}  // namespace plait::cli
