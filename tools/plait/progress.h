// How far a long command has come.
#pragma once

#include <cstdint>
#include <string>

#include "support/stopwatch.h"
#include "tools/plait/console.h"

namespace plait::cli {

/// On a terminal, one line that is kept fresh. Elsewhere, as in a job's log, a new line now and then.
class Progress {
 public:
  /// `unit` is what is counted: "step".
  Progress(Console& console, std::string unit, int64_t total)
      : console_(console), unit_(std::move(unit)), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { console_.clearStatus(); }

  /// Says that unit `done` has ended, with `rows` rows. Returns whether it is time to `show`.
  bool advance(int64_t done, int64_t rows);
  /// `detail` stands between the count and the rate.
  void show(const std::string& detail = "");

 private:
  Console& console_;
  std::string unit_;
  int64_t total_;
  Stopwatch clock_;
  double shownAt_ = 0;
  // The first unit's time is mostly preparation, so rates count from its end.
  int64_t first_ = -1;
  double firstAt_ = 0;
  int64_t done_ = 0;
  int64_t rows_ = 0;
};

}  // namespace plait::cli
