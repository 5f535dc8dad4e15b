#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "support/json.h"
#include "support/stopwatch.h"
#include "support/text.h"
#include "tools/plait/commands.h"
#include "tools/plait/opening.h"
#include "tools/plait/random_batch.h"
#include "tools/plait/throughput.h"
#include "tools/plait/trace.h"

namespace plait::cli {
namespace {

/// Short steps are timed in groups of about this length, which the host's jitter does not disturb.
constexpr double kSampleSeconds = 0.02;
/// Where a schedule lasts for the run, this keeps the learning rate from reaching 0.
constexpr int64_t kLongRun = 1'000'000;

/// Repeats an entry as training does: each step copies its batch in and its results out, with the next one submitted.
class Repeater {
 public:
  Repeater(Executor& executor, const EntryInfo& entry, const Batch& batch)
      : executor_(executor), entry_(entry), batch_(batch) {}

  /// The seconds until `steps` more have ended.
  double time(int64_t steps) {
    const Stopwatch clock;
    for (; steps > 0; --steps) {
      while (executor_.pending() < kCallsInFlight) executor_.submit(entry_.name, batch_.arguments);
      skipped_ |= executor_.wait().skipped;
    }
    return clock.seconds();
  }

  void drain() {
    while (executor_.pending() > 0) executor_.wait();
  }

  bool skipped() const { return skipped_; }

 private:
  Executor& executor_;
  const EntryInfo& entry_;
  const Batch& batch_;
  bool skipped_ = false;
};

struct Measurement {
  double firstStepSeconds = 0;
  int64_t stepsPerSample = 1;
  std::vector<double> samples;  ///< Seconds a step, sorted.
  int64_t peakBytes = 0;

  double median() const { return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2; }
  double mean() const { return std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size()); }
  int64_t steps() const { return stepsPerSample * std::ssize(samples); }
};

Measurement measure(Executor& executor, const EntryInfo& entry, const Batch& batch, const BenchCommand& command,
                    Console& console) {
  Measurement measured;
  const Stopwatch clock;
  executor.call(entry.name, batch.arguments);
  measured.firstStepSeconds = clock.seconds();

  Repeater repeater(executor, entry, batch);
  repeater.time(command.warmup);
  while (!executor.anyProcess(repeater.time(measured.stepsPerSample) >= kSampleSeconds)) measured.stepsPerSample *= 2;
  for (int64_t i = 0; i < command.samples; ++i) {
    measured.samples.push_back(repeater.time(measured.stepsPerSample) / static_cast<double>(measured.stepsPerSample));
  }
  repeater.drain();
  std::ranges::sort(measured.samples);
  measured.peakBytes = executor.measuredPeakBytes();
  if (repeater.skipped())
    console.note("warning: some steps were skipped on this random data, and may have been faster");
  return measured;
}

}  // namespace

int execute(const BenchCommand& command, Console& console) {
  const Plan plan = openPlan(command.plan, console);
  const EntryInfo& entry = chooseAnyEntry(plan, command.entry);
  if (console.leads()) checkOutput(command.run.trace, filesRead(command.plan, command.run));
  Executor executor = openExecutor(plan, {entry.name}, command.run, console);
  executor.setTotalSteps(kLongRun);
  const RandomBatch random(entry, executor.seed());
  const Measurement measured = measure(executor, entry, random.batch(), command, console);
  if (!command.run.trace.empty()) {
    writeTrace(command.run.trace, executor.job(),
               executor.call(entry.name, random.batch().arguments, {.trace = true}).trace);
  }

  const double seconds = measured.median();
  int64_t flops = 0;
  for (const DeviceSummary& device : plan.summary(entry.name)) flops += device.flops;
  Work work = workOf(plan, entry, random.batch());
  work.seconds = seconds;
  const Rates rates(work, peakFlopsOf(executor));
  if (command.format == "json") {
    console.print(fmt::format(
        R"({{"step_seconds": {:.6g}, "peak_bytes": {}, "fastest_seconds": {:.6g}, "slowest_seconds": {:.6g}, )"
        R"("first_step_seconds": {:.6g}, "steps": {}, "rows": {}, "flops": {}, "entry": {}, "backend": {}, )"
        R"("mean_seconds": {:.6g}, "model_flops": {:.0f}{}}})"
        "\n",
        seconds, measured.peakBytes, measured.samples.front(), measured.samples.back(), measured.firstStepSeconds,
        measured.steps(), random.batch().rows, flops, json::stringLiteral(entry.name),
        json::stringLiteral(executor.description()), measured.mean(), work.flops, rates.json()));
    return 0;
  }
  console.print(
      fmt::format("{}: {} a step (median of {} samples, {} steps in all; {} to {})\n"
                  "{:.0f} rows/s, {:.4g} GFLOP/s{}, peak memory {}; the first step took {}\n",
                  printable(entry.name), formatSeconds(seconds), measured.samples.size(), measured.steps(),
                  formatSeconds(measured.samples.front()), formatSeconds(measured.samples.back()),
                  static_cast<double>(random.batch().rows) / seconds, static_cast<double>(flops) / seconds / 1e9,
                  rates.text(", "), formatBytes(measured.peakBytes), formatSeconds(measured.firstStepSeconds)));
  return 0;
}

}  // namespace plait::cli
