#include "tests/property/verdict.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <system_error>

#include "tests/property/trial.h"

namespace plait::testing {
namespace {

using Kind = Verdict::Kind;

constexpr int kSteps = 3;
constexpr uint64_t kSpoiltOdds = 8;
constexpr unsigned kPatienceSeconds = 120;
/// A difference this many times that of a nudged run is not rounding.
constexpr double kNudgeFactor = 4;
constexpr int kNudges = 6;

struct Observation {
  std::string name;
  Shape shape;
  std::vector<double> values;
  bool exact = false;
  double floor = 0;  ///< The magnitude whose rounding it carries, where that is more than its own.
};

using Record = std::vector<Observation>;

Observation observe(std::string name, const Tensor& tensor) {
  Observation result{std::move(name), tensor.shape()};
  if (tensor.dtype() == DType::F32) result.values.assign(tensor.floats().begin(), tensor.floats().end());
  if (tensor.dtype() == DType::I64) result.values.assign(tensor.integers().begin(), tensor.integers().end());
  return result;
}

double magnitude(const std::vector<double>& values) {
  double largest = 0;
  for (double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

/// Trains, then evaluates. With a `nudge`, each weight first changes by up to that fraction.
Record run(const Plan& plan, uint64_t seed, bool stress, float nudge = 0, int variant = 0) {
  Executor executor(
      plan,
      {.backend = BackendKind::Cpu, .threads = stress ? 3 : 1, .seed = seed, .stressSeed = stress ? seed + 1 : 0});
  Record record;
  std::map<std::string, Observation> first;
  Dice dice(seed, fmt::format("nudge {}", variant));
  for (const WeightInfo& weight : plan.weights()) {
    Tensor tensor = executor.read(weight.name);
    if (nudge != 0 && tensor.dtype() == DType::F32) {
      for (float& value : tensor.floats()) value += (std::abs(value) + 0.1F) * nudge * dice.real();
      executor.write(weight.name, tensor);
    }
    first[weight.name] = observe("initial " + weight.name, tensor);
  }
  for (const auto& [name, observation] : first) record.emplace_back(observation).exact = true;

  for (int step = 0; step < kSteps; ++step) {
    Batch batch(plan, Dice(seed, fmt::format("batch {}", step)), step == 1);
    // One row on one device must make all of them skip the step.
    if (step == 0 && seed % kSpoiltOdds == 0 && batch.tensors.back().dtype() == DType::F32)
      batch.tensors.back().floats().back() = NAN;
    for (const EntryInfo& entry : plan.entries()) {
      Result result = executor.call(entry.name, batch.arguments);
      auto named = [&](const std::string& what) {
        return fmt::format("step {} of {}: {}", step + 1, entry.name, what);
      };
      for (const Output& output : result.outputs) {
        record.emplace_back(observe(named(output.name), output.tensor)).floor = 1;
        if (output.weight) record.push_back({named("weight of " + output.name), {}, {*output.weight}, true});
      }
      if (!entry.trains) continue;
      record.push_back({named("skipped"), {}, {result.skipped ? 1.0 : 0.0}, true});
      record.push_back({named("loss"), {}, {result.loss}, false, 1});
      if (!result.skipped) record.push_back({named("gradient norm"), {}, {result.gradNorm}, false, 1});
      record.push_back({named("learning rate"), {}, {result.learningRate}, true});
    }
  }
  // A wrong gradient stands out in the change of a weight, where the weight itself would hide it.
  for (const auto& [name, before] : first) {
    Observation& change = record.emplace_back(observe("change of " + name, executor.read(name)));
    for (size_t i = 0; i < change.values.size(); ++i) change.values[i] -= before.values[i];
    change.floor = std::max(magnitude(before.values), 0.3);
  }
  return record;
}

double distance(const Observation& a, const Observation& b) {
  if (a.name != b.name || a.shape != b.shape) return INFINITY;
  double largest = 0;
  for (size_t i = 0; i < a.values.size(); ++i) {
    if (a.values[i] == b.values[i] || (std::isnan(a.values[i]) && std::isnan(b.values[i]))) continue;
    double gap = std::abs(a.values[i] - b.values[i]);
    largest = std::max<double>(largest, std::isnan(gap) ? INFINITY : gap);
  }
  return largest;
}

/// The first observations that differ by more than rounding and `slack` explain.
std::string compare(const Record& found, const Record& expected, bool bf16, const std::vector<double>& slack) {
  std::string text;
  for (size_t i = 0, shown = 0; i < expected.size() && shown < 4; ++i) {
    const Observation& one = expected[i];
    if (i >= found.size() || found[i].name != one.name) return text + "\n  missing: " + one.name;
    double scale = magnitude(one.values);
    double allowed =
        one.exact ? 0 : slack[i] + (bf16 ? 4e-2 * scale + 2e-3 * one.floor : 1e-4 * scale + 2e-6 * one.floor);
    double gap = distance(found[i], one);
    if (gap <= allowed) continue;
    text +=
        fmt::format("\n  {}: off by {:.3g} in values up to {:.3g} (allowed: {:.3g})", one.name, gap, scale, allowed);
    ++shown;
  }
  return text;
}

/// How many observations come before the first that shows the model diverging. Soon after that products overflow, and
/// whether a sum of them is infinite or NaN depends on its order.
size_t lengthBeforeDivergence(const Record& record) {
  constexpr double kDiverged = 0x1p32;  // Inputs and first weights are about 1.
  const auto diverges = [](const Observation& one) { return magnitude(one.values) > kDiverged; };
  return std::ranges::find_if(record, diverges) - record.begin();
}

Verdict judgeHere(const std::string& text) {
  std::string doing = "reading the trial";
  try {
    Trial trial = Trial::parse(text);
    doing = "compiling for one device";
    Plan single = compilePlan(trial.model, {.precision = trial.options.precision});
    doing = "compiling the strategy";
    Plan parallel = (trial.finerMesh ? compileOnFinerMesh : compilePlan)(trial.model, trial.options);
    doing = "running one device";
    Record expected = run(single, trial.seed, false);
    doing = "running the strategy";
    Record found = run(parallel, trial.seed, true);

    bool bf16 = trial.options.precision == "bf16";
    std::vector<double> slack(expected.size());
    std::string strict = compare(found, expected, bf16, slack);
    if (strict.empty()) return {};
    for (int variant = 0; variant < kNudges; ++variant) {
      Record nudged = run(single, trial.seed, false, bf16 ? 0x1p-8F : 0x1p-20F, variant);
      for (size_t i = 0; i < std::min(expected.size(), nudged.size()); ++i) {
        double gap = distance(nudged[i], expected[i]);
        if (std::isfinite(gap)) slack[i] = std::max(slack[i], kNudgeFactor * gap);
      }
    }
    expected.resize(lengthBeforeDivergence(expected));
    std::string lenient = compare(found, expected, bf16, slack);
    return lenient.empty() ? Verdict{Kind::Sensitive, strict}
                           : Verdict{Kind::Differs, "differs from one device:" + lenient};
  } catch (const std::exception& error) {
    return {Kind::Threw, doing + ": " + error.what()};
  }
}

}  // namespace

Verdict judge(const std::string& trial) {
  int ends[2];
  std::fflush(nullptr);
  pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a trial");
  if (child == 0) {
    alarm(kPatienceSeconds);
    Verdict verdict = judgeHere(trial);
    std::string message = static_cast<char>(verdict.kind) + verdict.detail;
    _exit(write(ends[1], message.data(), message.size()) == std::ssize(message) ? 0 : 1);
  }
  close(ends[1]);
  std::string message;
  char buffer[4096];
  for (ssize_t count = 0; (count = read(ends[0], buffer, sizeof(buffer))) > 0;) message.append(buffer, count);
  close(ends[0]);
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0 || message.empty()) {
    return {Kind::Crashed, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "ended without a verdict"};
  }
  return {static_cast<Kind>(message[0]), message.substr(1)};
}

}  // namespace plait::testing
