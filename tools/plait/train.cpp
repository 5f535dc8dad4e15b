#include <fmt/core.h>

#include <algorithm>

#include "support/io/errors.h"
#include "support/text.h"
#include "tools/plait/checkpoint_path.h"
#include "tools/plait/commands.h"
#include "tools/plait/opening.h"
#include "tools/plait/stop_signal.h"
#include "tools/plait/trace.h"
#include "tools/plait/trainer.h"

namespace plait::cli {
namespace {

/// Shells report a process that signal N ended as this plus N.
constexpr int kSignalStatus = 128;

std::vector<std::string> trainingEntries(const Plan& plan, const std::vector<std::string>& names) {
  if (names.empty()) return {chooseEntry(plan, "", /*trains=*/true).name};
  for (const std::string& name : names) chooseEntry(plan, name, /*trains=*/true);
  return names;
}

struct Evaluation {
  const EntryInfo& entry;
  DataSet data;
};

std::optional<Evaluation> openEvaluation(const Plan& plan, const TrainCommand& command) {
  if (command.evalData.empty()) {
    if (command.evalEvery == 0 && command.evalEntry.empty()) return std::nullopt;
    throw InputError("--eval-entry and --eval-every need --eval-data or --eval-tokens");
  }
  const auto usual = [](const EntryInfo& entry) { return entry.name == "evaluate" && !entry.trains; };
  const bool byDefault = command.evalEntry.empty() && std::ranges::any_of(plan.entries(), usual);
  const EntryInfo& entry = chooseEntry(plan, byDefault ? "evaluate" : command.evalEntry, /*trains=*/false);
  return Evaluation{entry, DataSet(plan, {entry.name}, dataSources(command.evalData))};
}

/// Where the run begins: at a checkpoint, or anew.
struct Start {
  std::optional<std::string> checkpoint;
  CheckpointInfo info;
};

Start findStart(const TrainCommand& command) {
  Start start{.info = {.seed = static_cast<uint64_t>(command.run.seed.value_or(0))}};
  if (!command.resume.empty()) start.checkpoint = findCheckpoint(command.resume, {}).value_or(command.resume);
  if (!command.resumeIfPresent.empty())
    start.checkpoint = findCheckpoint(command.resumeIfPresent, {command.log, command.run.trace});
  if (!start.checkpoint) return start;
  start.info = readCheckpointInfo(*start.checkpoint);
  if (command.run.seed && static_cast<uint64_t>(*command.run.seed) != start.info.seed) {
    io::refuse(*start.checkpoint, fmt::format("cannot resume with --seed {}: the saved run has seed {}",
                                              *command.run.seed, start.info.seed));
  }
  return start;
}

class TrainingRun {
 public:
  /// Checks all that it can before the devices are opened, and changes no file.
  TrainingRun(const TrainCommand& command, Console& console)
      : command_(command),
        console_(console),
        plan_(openPlan(command.plan, console)),
        entries_(trainingEntries(plan_, command.entries)),
        data_(plan_, entries_, dataSources(command.data)),
        evaluation_(openEvaluation(plan_, command)),
        start_(findStart(command)),
        loader_(data_, {.shuffle = !command.noShuffle, .seed = start_.info.seed}),
        step_(start_.info.step) {
    loader_.seek(start_.info.position);
    if (evaluation_) evaluation_->data.checkColumnOrder(loader_.position());
    total_ = command.steps ? *command.steps : step_ + loader_.batchesUntil(command.epochs);
    if (!console.leads()) return;
    if (!command.save.empty())
      prepareSaveFolder(checkpointPath(command.save, total_), {command.log, command.run.trace});
    const std::vector<std::string> inputs = filesRead(command.plan, command.run, {command.data, command.evalData});
    checkOutput(command.log, inputs);
    checkOutput(command.run.trace, inputs);
  }

  int run() {
    Executor executor = prepareExecutor();
    StopSignal signal;
    if (console_.leads() && !command_.log.empty()) {
      log_ = TrainingLog(command_.log, start_.checkpoint ? std::optional(step_) : std::nullopt);
    }
    const bool finished = train(executor, signal);
    if (finished && evaluation_) evaluateNow(executor);
    saveAndTell(executor);
    if (finished) return 0;
    console_.note(fmt::format("stopped by a signal after step {} of {}", step_, total_));
    return kSignalStatus + (signal.received() != 0 ? signal.received() : SIGTERM);
  }

 private:
  Executor prepareExecutor() {
    RunOptions options = command_.run;
    // A requeued job repeats its whole command line, with the weights that it first started from.
    if (start_.checkpoint) options.weights.clear();
    std::vector<std::string> called = entries_;
    if (evaluation_) called.push_back(evaluation_->entry.name);
    Executor executor = openExecutor(plan_, called, options, console_);
    executor.requireSame("the data", data_.description() + (evaluation_ ? "; " + evaluation_->data.description() : ""));
    std::string entries;
    for (const std::string& entry : entries_) entries += " " + quote(entry);
    executor.requireSame(
        "the run",
        fmt::format("steps {} to {} of{}, --lr {}, {}, saving {}, evaluating every {}", step_, total_, entries,
                    command_.learningRate.value_or(-1), command_.noShuffle ? "in order" : "shuffled",
                    command_.save.empty() ? "never" : fmt::format("every {}", command_.saveEvery), command_.evalEvery));
    if (start_.checkpoint) {
      executor.loadCheckpoint(*start_.checkpoint);
      console_.note(fmt::format("resuming {} after step {} of {}", printable(*start_.checkpoint), step_, total_));
    }
    if (command_.learningRate) {
      for (const std::string& entry : entries_) executor.setLearningRate(entry, *command_.learningRate);
    }
    executor.setTotalSteps(std::max<int64_t>(total_, 1));
    return executor;
  }

  /// Returns false if a signal to any process ended it early.
  bool train(Executor& executor, StopSignal& signal) {
    Trainer trainer(executor, entries_, total_, log_, console_);
    const Stopwatch clock;
    const int64_t first = step_, traced = first + 1 + callToTrace(total_ - first);
    const auto due = [&](int64_t every) { return every > 0 && step_ % every == 0 && step_ < total_; };
    while (step_ < total_ && !signal.agreed(executor)) {
      const Batch& batch = nextBatch(executor, trainer);
      ++step_;
      trainer.submit(step_, batch, step_ == traced ? command_.run.trace : "");
      if (due(command_.evalEvery) || due(command_.saveEvery)) trainer.drain();
      if (due(command_.evalEvery)) evaluateNow(executor);
      if (due(command_.saveEvery)) save(executor);
    }
    trainer.drain();
    if (step_ > first) {
      const int64_t skipped = trainer.skippedCalls();
      console_.print(fmt::format("step {}  {}  ({} in {}{})\n", step_, trainer.losses(),
                                 formatCount(step_ - first, "step"), formatSeconds(clock.seconds()),
                                 skipped > 0 ? fmt::format(", {} skipped", skipped) : ""));
    }
    return step_ >= total_;
  }

  /// A bad value deep in a large file must not cost the steps before it.
  const Batch& nextBatch(Executor& executor, Trainer& trainer) {
    try {
      return loader_.next();
    } catch (const InputError&) {
      trainer.drain();
      if (step_ > start_.info.step) saveAndTell(executor);
      throw;
    }
  }

  void evaluateNow(Executor& executor) {
    const Metrics metrics = evaluate(executor, evaluation_->entry, evaluation_->data, console_);
    log_.addEvaluation(step_, evaluation_->entry.name, metrics);
    console_.print(fmt::format("step {}  {}: {}  {}\n", step_, printable(evaluation_->entry.name),
                               formatCount(metrics.rows(), "row"),
                               metrics.empty() ? "(no scalar output)" : metrics.text()));
  }

  void save(Executor& executor) {
    if (std::exchange(savedStep_, step_) == step_) return;
    log_.sync();
    executor.saveCheckpoint(checkpointPath(command_.save, step_), loader_.position());
  }

  void saveAndTell(Executor& executor) {
    if (command_.save.empty()) return console_.note("the weights are not kept; --save DIR keeps them");
    save(executor);
    console_.note("saved " + printable(checkpointPath(command_.save, step_)));
  }

  const TrainCommand& command_;
  Console& console_;
  Plan plan_;
  std::vector<std::string> entries_;
  DataSet data_;
  std::optional<Evaluation> evaluation_;
  Start start_;
  Loader loader_;
  int64_t step_;  ///< The last that was submitted.
  int64_t total_ = 0;
  int64_t savedStep_ = -1;
  TrainingLog log_;
};

}  // namespace

int execute(const TrainCommand& command, Console& console) { return TrainingRun(command, console).run(); }

}  // namespace plait::cli
