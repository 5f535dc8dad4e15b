#include "tools/plait/progress.h"

#include <fmt/core.h>

#include "support/text.h"

namespace plait::cli {

bool Progress::advance(int64_t done, int64_t rows) {
  constexpr double kTerminalSeconds = 0.1, kLogSeconds = 30;
  const double now = clock_.seconds();
  done_ = done;
  if (first_ < 0) {
    first_ = done;
    firstAt_ = now;
  } else {
    rows_ += rows;
  }
  return now - shownAt_ >= (console_.interactive() ? kTerminalSeconds : kLogSeconds);
}

void Progress::show(const std::string& detail) {
  shownAt_ = clock_.seconds();
  std::string line = fmt::format("{} {}/{}{}{}", unit_, done_, total_, detail.empty() ? "" : "  ", detail);
  if (done_ > first_) {
    const double elapsed = shownAt_ - firstAt_, rate = static_cast<double>(rows_) / elapsed;
    const double left = elapsed * static_cast<double>(total_ - done_) / static_cast<double>(done_ - first_);
    line += fmt::format("  {:.{}f} rows/s  {} left", rate, rate < 100 ? 1 : 0,
                        left < 1 ? "under 1 s" : formatSeconds(left));
  }
  if (console_.interactive()) {
    console_.status(line);
  } else {
    console_.note(line);
  }
}

}  // namespace plait::cli
