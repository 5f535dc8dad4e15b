// The file of `--log`: one JSON object a line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/io/descriptor.h"
#include "tools/plait/evaluation.h"
#include "tools/plait/expert_load.h"
#include "tools/plait/throughput.h"

namespace plait::cli {

class TrainingLog {
 public:
  /// A log that writes nothing.
  TrainingLog() = default;
  /// Starts the file anew, or cuts it back to the lines up to `resumedStep`. Before it drops lines, it keeps a copy
  /// and says so, unless they are this run's own, from an attempt that it `retries`. Throws InputError rather than
  /// cut back a file that is not a log, or one that a running job writes.
  TrainingLog(std::string path, std::optional<int64_t> resumedStep, bool retries, Console& console);

  /// These throw RunError for the first line that cannot be written. The file then stays as it was before that line.
  void addStep(int64_t step, const std::string& entry, const Result& result, const Work& work, const Rates& rates,
               const ExpertLoad& load);
  void addEvaluation(int64_t step, const std::string& entry, const Metrics& metrics);
  /// Makes the lines durable, so that no checkpoint is ahead of its log.
  void sync() const;

  /// Whether the lines that were kept end with `step`, and no evaluation of it.
  bool lacksEvaluation(int64_t step) const { return keptStep_ == step && evaluatedStep_ != step; }

 private:
  int64_t keptBytes(std::string_view text, int64_t lastStep);
  void append(const std::string& line);

  std::string path_;
  io::Descriptor file_;
  bool writes_ = false;
  bool regular_ = false;  ///< Not a pipe or a terminal.
  int64_t bytes_ = 0;
  int64_t keptStep_ = -1;
  int64_t evaluatedStep_ = -1;  ///< Of the last evaluation in the file.
};

}  // namespace plait::cli
