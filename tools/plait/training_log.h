// The file of `--log`: one JSON object a line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/io/descriptor.h"
#include "tools/plait/evaluation.h"

namespace plait::cli {

class TrainingLog {
 public:
  /// A log that writes nothing.
  TrainingLog() = default;
  /// Starts the file anew, or cuts it back to the lines up to `resumedStep`. Throws InputError rather than cut a
  /// file that is not a log.
  TrainingLog(std::string path, std::optional<int64_t> resumedStep);

  void addStep(int64_t step, const std::string& entry, const Result& result, int64_t rows, double seconds);
  void addEvaluation(int64_t step, const std::string& entry, const Metrics& metrics);
  /// Makes the lines durable, so that no checkpoint is ahead of its log.
  void sync() const;

 private:
  int64_t keptBytes(int64_t lastStep);
  void append(const std::string& line);

  std::string path_;
  io::Descriptor file_;
  bool regular_ = false;        ///< Not a pipe or a terminal.
  int64_t evaluatedStep_ = -1;  ///< Of the last evaluation in the file.
};

}  // namespace plait::cli
