#include "tools/plait/checker.h"

#include <algorithm>
#include <functional>

namespace plait::cli {
namespace {

/// A value is judged against at least this size, and a gradient against at least this share of the largest one.
constexpr double kValueFloor = 1e-2;
constexpr double kGradientFloor = 2e-2;

/// Nothing where the executor has no such tensor.
std::optional<Tensor> ifPresent(const std::function<Tensor()>& read) {
  try {
    return read();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Whether some group has Muon's settings, and rounds its iteration to less than f32.
bool roundsMuon(const Plan& plan, const std::string& entry) {
  return plan.precision() != "f32" &&
         std::ranges::any_of(plan.entry(entry).parameterGroups,
                             [](const OptimizerSettings& group) { return group.momentum && group.epsilon; });
}

}  // namespace

Tolerance toleranceOf(std::string_view precision) {
  if (precision == "fp8") return {1.5e-1, 5e-1};
  if (precision == "bf16") return {5e-2, 2.5e-1};
  return precision == "tf32" ? Tolerance{1e-2, 5e-2} : Tolerance{1e-4, 2e-3};
}

void Checker::compareStart() {
  for (const WeightInfo& weight : single_.plan().weights()) {
    const Difference difference = differenceOf(parallel_.read(weight.name), single_.read(weight.name));
    if (difference.largest > 0) record("", weight.name + " (initial)", difference, kValueFloor, 0);
  }
}

bool Checker::compareCall(const EntryInfo& entry, const Batch& batch) {
  std::vector<Tensor> before;
  if (entry.trains) {
    for (const WeightInfo& weight : single_.plan().weights()) before.push_back(single_.read(weight.name));
  }
  const Result got = parallel_.call(entry.name, batch.arguments), want = single_.call(entry.name, batch.arguments);
  for (const Output& output : want.outputs) {
    record(entry.name, output.name, differenceOf(got[output.name], output.tensor), kValueFloor, tolerance_.values);
  }
  if (!entry.trains) return true;
  record(entry.name, "(loss)", differenceOf(got.loss, want.loss), kValueFloor, tolerance_.values);
  record(entry.name, "(gradient norm)", differenceOf(got.gradNorm, want.gradNorm), 1e-6, tolerance_.gradients);
  if (got.skipped != want.skipped) record(entry.name, "(skipped)", differenceOf(got.skipped, want.skipped), 1, 0);
  compareUpdates(entry.name, before);
  return !want.skipped;
}

std::vector<Finding> Checker::findings() const {
  std::multimap<std::pair<bool, double>, Finding, std::greater<>> ranked;
  for (const auto& [key, finding] : findings_) ranked.emplace(std::pair(finding.fails(), finding.relative), finding);
  std::vector<Finding> sorted;
  sorted.reserve(ranked.size());
  for (const auto& [rank, finding] : ranked) sorted.push_back(finding);
  return sorted;
}

void Checker::compareUpdates(const std::string& entry, const std::vector<Tensor>& before) {
  Differences gradients, firstMoments, updates;
  for (size_t i = 0; i < before.size(); ++i) {
    const WeightInfo& weight = single_.plan().weights()[i];
    const Tensor got = parallel_.read(weight.name), want = single_.read(weight.name);
    const std::optional<Tensor> gradient = ifPresent([&] { return single_.gradient(weight.name); });
    if (gradient) gradients[weight.name + " (gradient)"] = differenceOf(parallel_.gradient(weight.name), *gradient);
    const std::string momentName = entry + "/exp_avg/" + weight.name;
    std::optional<Moments> moments;
    if (const std::optional<Tensor> moment = ifPresent([&] { return single_.read(momentName); })) {
      moments = Moments{parallel_.read(momentName), *moment, tolerance_.gradients / 4};
      firstMoments[weight.name + " (first moment)"] = differenceOf(moments->got, moments->want);
    }
    if (weight.buffer) {
      record(entry, weight.name, differenceOf(got, want), kValueFloor, tolerance_.values);
    } else if (gradient && !moments && weight.shape.size() == 2 && roundsMuon(single_.plan(), entry)) {
      updates[weight.name + " (update)"] = differenceAlongGradient(before[i], got, want, *gradient);
    } else {
      updates[weight.name + " (update)"] = differenceOfUpdates(before[i], got, want, moments ? &*moments : nullptr);
    }
    // The single device is the one that is written, so that copies which drift apart in the other still show.
    single_.write(weight.name, got);
  }
  for (const Differences* kind : {&gradients, &firstMoments, &updates}) recordTogether(entry, *kind);
}

void Checker::recordTogether(const std::string& entry, const Differences& differences) {
  double largest = 0;
  for (const auto& [name, difference] : differences) largest = std::max(largest, difference.reference);
  for (const auto& [name, difference] : differences) {
    record(entry, name, difference, kGradientFloor * largest, tolerance_.gradients);
  }
}

void Checker::record(const std::string& entry, const std::string& tensor, const Difference& difference, double floor,
                     double allowed) {
  Finding& finding = findings_.try_emplace({entry, tensor}, Finding{entry, tensor, 0, 0, allowed}).first->second;
  finding.largest = std::max(finding.largest, difference.largest);
  finding.relative = std::max(finding.relative, difference.relative(floor));
}

}  // namespace plait::cli
