#include "ir/frontend/hub/lora_export.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/frontend/hub/folder.h"
#include "ir/frontend/hub/lora_import.h"
#include "ir/frontend/hub/low_rank.h"
#include "ir/frontend/hub/parts.h"
#include "runtime/checkpoint/folder.h"
#include "support/text.h"

namespace plait::hub {
namespace {

bool hasTensor(const std::vector<OutgoingTensor>& tensors, const std::string& name) {
  return std::ranges::count(tensors, name, &OutgoingTensor::name) > 0;
}

/// An adapter means something else on other base weights.
void compareBase(const std::vector<OutgoingTensor>& base, const Config& config, const std::string& like,
                 std::vector<std::string>& warnings) {
  const std::optional<io::TensorSet> original = openWeights(like, config, warnings);
  const auto differs = std::ranges::find_if(base, [&](const OutgoingTensor& tensor) {
    const io::StoredTensor* found = original ? findInFolder(*original, tensor.name, familyOf(config)) : nullptr;
    return !original || (found != nullptr && !sameValues(tensor, *found));
  });
  if (differs == base.end()) return;
  warnings.push_back(formatMessage(
      {std::make_shared<const std::string>(like)}, "warning",
      fmt::format("the adapter was trained on base weights that this folder does not have, such as {}, so with this "
                  "folder it is another model; --merge writes the trained one",
                  quote(differs->name))));
}

}  // namespace

std::optional<LoraExport> LoraExport::takeFrom(io::TensorSet& weights) {
  std::optional<checkpoint::LoraRecord> record = checkpoint::readLoraRecord(weights);
  if (!record) return std::nullopt;
  LoraExport result;
  result.record_ = std::move(*record);
  for (const auto& [layer, lora] : result.record_.layers) {
    for (const char* suffix : {plan::Lora::kDown, plan::Lora::kUp})
      result.matrices_.tensors.push_back(*weights.find(layer + suffix));
  }
  result.matrices_.sort();
  std::erase_if(weights.tensors, [&](const io::StoredTensor& tensor) { return result.matrices_.find(tensor.name); });
  return result;
}

void LoraExport::merge(Config& config, std::vector<OutgoingTensor>& tensors) const {
  const Family& family = familyOf(config);
  const auto named = [&](const std::string& name) { return std::ranges::find(tensors, name, &OutgoingTensor::name); };
  for (const auto& [layer, lora] : record_.layers) {
    const std::string weight = layer + ".weight";
    if (weight == family.languageHead && !hasTensor(tensors, weight)) {
      // The adapter is the head's alone, so the embedding is no longer its weight.
      tensors.push_back(*named(family.embedding));
      tensors.back().name = weight;
      config.set("tie_word_embeddings", {false});
    }
    OutgoingTensor left = copyOf(*matrices_.find(layer + plan::Lora::kUp), "", family.storesTransposed(weight));
    OutgoingTensor right = copyOf(*matrices_.find(layer + plan::Lora::kDown), "", family.storesTransposed(weight));
    if (family.storesTransposed(weight)) std::swap(left, right);
    const auto target = named(weight);
    if (target == tensors.end() || target->shape != std::vector{left.shape[0], right.shape[1]})
      throw InputError(fmt::format("layer {} has no weight of its own that its adapter fits", quote(layer)));
    const double scale = lora.alpha / static_cast<double>(right.shape[0]);
    *target = plusProduct(*target, static_cast<float>(scale), left, right);
  }
}

/// For each layer, the shortest end of its path that names no layer without an adapter. PEFT takes the name of
/// an expert's matrix in files for that expert, so `tensors` have those names.
std::set<std::string> LoraExport::targetModules(const std::vector<OutgoingTensor>& tensors) const {
  std::set<std::string> targets;
  for (const auto& [layer, lora] : record_.layers) {
    const auto namesOthers = [&](const std::string& name) {
      return std::ranges::any_of(tensors, [&](const OutgoingTensor& tensor) {
        const std::string other = layerOf(tensor.name);
        return namesModule(name, other) && !record_.layers.contains(other);
      });
    };
    size_t dot = layer.rfind('.');
    while (dot != std::string::npos && namesOthers(layer.substr(dot + 1)))
      dot = dot == 0 ? std::string::npos : layer.rfind('.', dot - 1);
    targets.insert(layer.substr(dot + 1));
  }
  return targets;
}

std::set<std::string> LoraExport::modulesToSave(const Config& config,
                                                const std::vector<OutgoingTensor>& tensors) const {
  const Family& family = familyOf(config);
  const bool language = headOf(config) == Head::Language;
  std::set<std::string> modules;
  for (const OutgoingTensor& tensor : tensors) {
    // PEFT wants a task's classifier in the file whether it was trained or not.
    const std::string top = tensor.name.substr(0, tensor.name.find('.'));
    if (!language && (top == "classifier" || top == "score")) {
      modules.insert(top);
    } else if (record_.trained.contains(tensor.name)) {
      const std::string layer = layerOf(tensor.name);
      const bool tied = !hasTensor(tensors, layer + ".weight") ||
                        (language && tensor.name == family.embedding && !hasTensor(tensors, family.languageHead));
      if (tied) {
        throw InputError(
            fmt::format("layer {} was trained and has a tied weight, which an adapter cannot express; "
                        "--merge writes the whole model",
                        quote(layer)));
      }
      modules.insert(layer);
    }
  }
  return modules;
}

OutgoingAdapter LoraExport::adapter(const Config& config, const std::vector<OutgoingTensor>& tensors,
                                    const std::string& like, std::vector<std::string>& warnings) const {
  const Family& family = familyOf(config);
  OutgoingAdapter adapter{.baseFolder = checkpoint::resolved(like),
                          .head = headOf(config).value_or(Head::Language),
                          .causal = family.causal,
                          .targetModules = targetModules(splitIntoParts(family, tensors)),
                          .modulesToSave = modulesToSave(config, tensors)};
  std::set<double> dropouts;
  for (const auto& [layer, lora] : record_.layers) {
    adapter.layers[layer] = {matrices_.find(layer + plan::Lora::kDown)->shape[0], lora};
    adapter.transposed |= family.storesTransposed(layer + ".weight");
    dropouts.insert(lora.dropout);
  }
  if (dropouts.size() > 1) {
    warnings.push_back(formatMessage({}, "warning",
                                     fmt::format("PEFT has one lora_dropout for all layers, which will be {}",
                                                 adapter.layers.begin()->second.lora.dropout)));
  }
  for (const io::StoredTensor& matrix : matrices_.tensors)
    adapter.tensors.push_back(copyOf(matrix, matrix.name, false));
  std::vector<OutgoingTensor> base;
  for (const OutgoingTensor& tensor : tensors) {
    const auto holds = [&](const std::string& module) { return tensor.name.starts_with(module + "."); };
    (std::ranges::any_of(adapter.modulesToSave, holds) ? adapter.tensors : base).push_back(tensor);
  }
  compareBase(splitIntoParts(family, base), config, like, warnings);
  return adapter;
}

}  // namespace plait::hub
