#include "tools/plait/training_log.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <tuple>
#include <utility>

#include "plait/checkpoint_folder.h"

#include "support/bytes.h"
#include "support/io/atomic_file.h"
#include "support/io/errors.h"
#include "support/io/mapped_file.h"
#include "support/json.h"
#include "support/text.h"

namespace plait::cli {
namespace {

constexpr std::string_view kLineStart = R"({"step": )";
constexpr std::string_view kEvaluationEnd = "}}";

}  // namespace

TrainingLog::TrainingLog(std::string path, std::optional<int64_t> resumedStep, bool retries, Console& console)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) io::throwSystemError(path_, "write");
  writes_ = true;
  regular_ = S_ISREG(status.st_mode) && !io::namesStandardStream(path_);
  if (!regular_) return;
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    io::refuse(path_, "another job that is still running writes this log; choose another --log");
  }
  const std::shared_ptr<const io::MappedFile> old = io::MappedFile::open(path_);
  const std::string_view text = asText(old->bytes());
  bytes_ = resumedStep ? keptBytes(text, *resumedStep) : 0;
  const bool dropsLines = resumedStep ? text.find('\n', bytes_) != std::string_view::npos : !text.empty();
  if (dropsLines && !retries) {
    const std::string aside = previousPath(path_);
    io::writeFile(aside, text);
    console.note(fmt::format("warning: {} holds lines that this run does not go on from; the old file is now {}",
                             printable(path_), printable(aside)));
  }
  if (::ftruncate(file_.get(), bytes_) != 0) io::throwSystemError(path_, "write");
}

int64_t TrainingLog::keptBytes(std::string_view text, int64_t lastStep) {
  size_t kept = 0;
  // A line without its end is one that a kill cut short.
  for (size_t end = text.find('\n'); end != std::string_view::npos; kept = end + 1, end = text.find('\n', kept)) {
    const std::string_view line = text.substr(kept, end - kept);
    int64_t step = 0;
    if (!line.starts_with(kLineStart) ||
        std::from_chars(line.data() + kLineStart.size(), line.data() + line.size(), step).ec != std::errc()) {
      if (line.starts_with('\0')) break;  // What a power cut leaves of lines that were not yet synced.
      io::refuse(path_,
                 "found a line that `plait train` did not write, so the file is not cut back; choose another --log");
    }
    if (step > lastStep) break;
    keptStep_ = step;
    if (line.ends_with(kEvaluationEnd)) evaluatedStep_ = step;
  }
  return static_cast<int64_t>(kept);
}

void TrainingLog::addStep(int64_t step, const std::string& entry, const Result& result, const Work& work,
                          const Rates& rates, const ExpertLoad& load) {
  if (!writes_) return;
  append(fmt::format(
      R"({}{}, "entry": {}, "loss": {}, "grad_norm": {}, "lr": {}, "rows": {}, "seconds": {:.6g}, "skipped": {}{}{}}})",
      kLineStart, step, json::stringLiteral(entry), jsonNumber(result.loss), jsonNumber(result.gradNorm),
      jsonNumber(result.learningRate), work.rows, work.seconds, result.skipped, rates.json(), load.json()));
}

void TrainingLog::addEvaluation(int64_t step, const std::string& entry, const Metrics& metrics) {
  // A finished run that is started again evaluates again.
  if (!writes_ || std::exchange(evaluatedStep_, step) == step) return;
  append(fmt::format(R"({}{}, "entry": {}, "rows": {}, "metrics": {}}})", kLineStart, step, json::stringLiteral(entry),
                     metrics.rows(), metrics.json()));
}

void TrainingLog::sync() const {
  if (regular_) file_.sync(path_);
}

void TrainingLog::append(const std::string& line) {
  try {
    file_.write(asBytes(line + "\n"), path_);
    bytes_ += std::ssize(line) + 1;
  } catch (const RunError&) {
    writes_ = false;
    // Half a line is no JSON. Should it stay, resuming cuts it off.
    if (regular_) std::ignore = ::ftruncate(file_.get(), bytes_);
    throw;
  }
}

}  // namespace plait::cli
