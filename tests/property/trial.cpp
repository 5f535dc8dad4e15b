#include "tests/property/trial.h"

#include <algorithm>
#include <map>

#include "compiler/driver/build.h"
#include "runtime/plan/file.h"
#include "support/json_field.h"

namespace plait::testing {

Trial Trial::parse(const std::string& text) {
  json::Value document = json::parse(text, "trial");
  json::Field root(document);
  root.allowKeys({"seed", "model", "strategy", "flags", "precision", "finer_mesh"});
  Trial trial{static_cast<uint64_t>(root.required("seed").integer()), json::print(root.required("model").value())};
  if (auto strategy = root.find("strategy"))
    trial.options.strategy = Source::fromText(json::print(strategy->value()), "strategy");
  if (auto precision = root.find("precision")) trial.options.precision = precision->string();
  if (auto finer = root.find("finer_mesh")) trial.finerMesh = finer->boolean();
  if (auto given = root.find("flags")) {
    StrategyFlags& flags = trial.options.flags;
    given->allowKeys({"dp", "cp", "tp", "ep", "pp", "virtual_stages", "recompute"});
    for (auto [key, flag] : {std::pair{"dp", &flags.dp},
                             {"cp", &flags.cp},
                             {"tp", &flags.tp},
                             {"ep", &flags.ep},
                             {"pp", &flags.pp},
                             {"virtual_stages", &flags.virtualStages}}) {
      if (auto value = given->find(key)) *flag = value->integer();
    }
    if (auto recompute = given->find("recompute"); recompute && recompute->boolean()) flags.recompute.emplace();
  }
  return trial;
}

Plan compilePlan(const std::string& model, const CompileOptions& options) {
  const auto bytes =
      plan::serialize(driver::buildPlan(Source::fromText(model, "model"), options, {.verifyEachPass = true}));
  return Plan::fromBytes(std::as_bytes(std::span(bytes)));
}

Batch::Batch(const Plan& plan, Dice dice, bool full) {
  // By name, so that plans that list them in another order get the same data.
  std::map<std::string, int64_t> sizes;
  std::map<std::string, TensorInfo> inputs;
  for (const SizeInfo& size : plan.sizes()) sizes[size.name] = size.bound;
  for (auto& [name, size] : sizes) size = full ? size : dice.between(1, size);
  for (const EntryInfo& entry : plan.entries()) {
    for (const TensorInfo& input : entry.inputs) {
      TensorInfo& known = inputs.try_emplace(input.name, input).first->second;
      if (input.indexLimit) known.indexLimit = std::min(*input.indexLimit, known.indexLimit.value_or(INT64_MAX));
    }
  }
  for (const auto& [name, input] : inputs) {
    Shape shape;
    for (const Dimension& axis : input.shape) shape.push_back(axis.size.empty() ? axis.bound : sizes.at(axis.size));
    Tensor& tensor = tensors.emplace_back(input.dtype, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      int64_t index =
          name.starts_with("mask") ? std::min<int64_t>(dice.below(3), 1) : dice.below(input.indexLimit.value_or(2));
      // The first label counts, or a batch could have none.
      if (name.starts_with("label") && i > 0 && dice.oneIn(3)) index = -100;
      if (input.dtype == DType::I64) {
        tensor.integers()[i] = index;
      } else {
        tensor.floats()[i] = name.starts_with("mask") ? static_cast<float>(index) : dice.real();
      }
    }
    arguments.push_back({name, tensor});
  }
}

}  // namespace plait::testing
