#include "tools/plait/trainer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "support/text.h"
#include "tools/plait/trace.h"

namespace plait::cli {

Trainer::Trainer(Executor& executor, std::vector<std::string> entries, int64_t totalSteps, double peakFlops,
                 Loader& loader, SkippedSteps& skipped, TrainingOutputs& outputs)
    : executor_(executor),
      entries_(std::move(entries)),
      peakFlops_(peakFlops),
      firstStep_(executor.step() + 1),
      loader_(loader),
      skipped_(skipped),
      outputs_(outputs),
      progress_(outputs.console, "step", totalSteps),
      position_(loader.position()),
      losses_(entries_.size()) {}

void Trainer::submitStep(const std::string& trace) {
  const int64_t step = executor_.step() + 1;
  const DataPosition before = position_;
  const Batch& batch = loader_.next();
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (std::ssize(calls_) == kCallsInFlight) finishOldest();
    const double now = clock_.seconds();
    try {
      executor_.submit(entries_[i], batch.arguments, {.step = step, .trace = !trace.empty()});
    } catch (const std::exception&) {
      if (i > 0) markIncomplete(step);
      throw;
    }
    if (i == 0) position_ = loader_.position();
    const Plan& plan = executor_.plan();
    calls_.push_back({step, i, workOf(plan, plan.entry(entries_[i]), batch), now, before, trace});
  }
  // No step is to start after the one that reaches the limit.
  if (skipped_.inARow() + kCallsInFlight >= SkippedSteps::kMaxInARow) drain();
}

void Trainer::drain() {
  while (!calls_.empty()) finishOldest();
}

void Trainer::markIncomplete(int64_t step) { incompleteStep_ = std::min(incompleteStep_.value_or(step), step); }

void Trainer::finishOldest() {
  Call call = std::move(calls_.front());
  calls_.pop_front();
  Result result;
  try {
    result = executor_.wait();
  } catch (const InputError&) {
    // The model computed an index out of range. Later calls are under way, so their step is still completed.
    if (!failure_) failure_ = currentFailure();
    return markIncomplete(call.step);
  }
  const double startedAt = std::max(call.submittedAt, finishedAt_);
  finishedAt_ = clock_.seconds();
  losses_[call.entry] = result.loss;
  const EntryInfo& entry = executor_.plan().entry(entries_[call.entry]);
  call.work.seconds = finishedAt_ - startedAt;
  record(call, result);
  std::optional<Failure> tooMany = skipped_.add(entry, result, call.position);
  if (!failure_) failure_ = std::move(tooMany);
  if (!call.trace.empty()) outputs_.errors.attempt([&] { collectTrace(call, std::move(result.trace)); });
  if (call.entry + 1 == entries_.size() && progress_.advance(call.step, call.work.rows))
    progress_.show(losses() + ExpertLoad(result).text() + rates().text("  "));
}

void Trainer::record(const Call& call, const Result& result) {
  if (call.step > firstStep_) {
    // A step's entries all see the same batch, whose tokens count once.
    if (call.entry == 0) total_.tokens += call.work.tokens;
    total_.flops += call.work.flops;
    total_.seconds += call.work.seconds;
  }
  const std::string& entry = entries_[call.entry];
  const Rates rates(call.work, peakFlops_);
  const ExpertLoad load(result);
  outputs_.errors.attempt([&] { outputs_.log.addStep(call.step, entry, result, call.work, rates, load); });
  EventFile::Scalars scalars{{"loss", result.loss},
                             {"grad_norm", result.gradNorm},
                             {"lr", result.learningRate},
                             {"seconds", call.work.seconds}};
  if (rates.tokensPerSecond) scalars.emplace_back("tokens_per_second", *rates.tokensPerSecond);
  if (rates.mfu) scalars.emplace_back("mfu", *rates.mfu);
  std::ranges::copy(load.extremes(), std::back_inserter(scalars));
  outputs_.errors.attempt([&] { outputs_.events.add(call.step, entry, scalars); });
}

/// Each call counts time from its own start, so a step's entries are laid end to end.
void Trainer::collectTrace(const Call& call, std::vector<TraceEvent> events) {
  const double offset = trace_.empty() ? 0 : std::ranges::max_element(trace_, {}, &TraceEvent::end)->end;
  for (TraceEvent& event : events) {
    event.start += offset;
    event.end += offset;
    trace_.push_back(std::move(event));
  }
  if (call.entry + 1 == entries_.size()) writeTrace(call.trace, executor_.job(), std::exchange(trace_, {}));
}

std::string Trainer::losses() const {
  std::string text;
  for (size_t i = 0; i < entries_.size(); ++i) {
    text += fmt::format("{}{} {:.4g}", i == 0 ? "" : "  ", entries_.size() == 1 ? "loss" : printable(entries_[i]),
                        losses_[i]);
  }
  return text;
}

}  // namespace plait::cli
