#include "ir/frontend/hub/lora_import.h"

#include <fmt/core.h>

#include <algorithm>
#include <regex>

#include "ir/frontend/hub/folder.h"
#include "ir/frontend/json/parameters.h"
#include "runtime/checkpoint/lora_record.h"
#include "runtime/exec/initializer.h"
#include "support/io/errors.h"
#include "support/pattern.h"
#include "support/text.h"

namespace plait::hub {
namespace {

/// The linear layers that may get an adapter. One that shares its weight is a module of its own in `transformers` only
/// where it is the language head, and a router is no `nn.Linear` there.
std::vector<std::string> adaptableLayers(const json::Value& model, const Family& family) {
  std::set<std::string> weights{family.languageHead};
  for (const plan::State& parameter : frontend::listParameters(model)) weights.insert(parameter.name);
  std::vector<std::string> layers = linearLayers(model);
  std::erase_if(layers, [&](const std::string& layer) {
    return !weights.contains(layer + ".weight") || Pattern(family.notLinear).covers(layer + ".weight");
  });
  return layers;
}

bool isInBlock(const std::string& layer) {
  static const std::regex kIndex(R"(\.\d+\.)");
  return std::regex_search(layer, kIndex);
}

Adapters newAdapters(const LoraOptions& options, const std::vector<std::string>& layers) {
  const auto checked = [](double value, const char* option, double most) {
    return json::Field(json::Value{value}, option).numberBetween(0, most);
  };
  const Adapter adapter{json::Field(json::Value{*options.rank}, "--lora").integer(1),
                        {checked(options.alpha, "--lora-alpha", 1e9), checked(options.dropout, "--lora-dropout", 1)}};
  constexpr const char* kAllLinear = "all-linear";
  Adapters adapters;
  for (const std::string& target : options.targets.empty() ? std::vector<std::string>{kAllLinear} : options.targets) {
    bool found = false;
    for (const std::string& layer : layers) {
      if (!(target == kAllLinear ? isInBlock(layer) : namesModule(target, layer))) continue;
      adapters[layer] = adapter;
      found = true;
    }
    if (found) continue;
    std::set<std::string> names{kAllLinear};
    for (const std::string& layer : layers) names.insert(layer.substr(layer.rfind('.') + 1));
    throw InputError(fmt::format("--lora-targets: {} names no frozen linear layer, expected {}", quote(target),
                                 json::listChoices(std::vector(names.begin(), names.end()))));
  }
  return adapters;
}

/// Adds `tensor` to `set` under `name`, in place of any other.
void putTensor(io::TensorSet& set, io::StoredTensor tensor, const std::string& name) {
  std::erase_if(set.tensors, [&](const io::StoredTensor& other) { return other.name == name; });
  tensor.name = name;
  set.tensors.push_back(std::move(tensor));
  set.sort();
}

}  // namespace

const io::StoredTensor* findInFolder(const io::TensorSet& stored, const std::string& name, const Family& family) {
  const io::StoredTensor* found = stored.find(name);
  return found != nullptr || !name.starts_with(family.body) ? found : stored.find(name.substr(family.body.size()));
}

LoraImport::LoraImport(const std::string& folder, const ImportOptions& options) : options_(options) {
  // `transformers` applies an adapter that lies beside the weights.
  const bool beside = holdsAdapter(folder);
  if (!beside || !options.adapter.empty()) refuseAdapter(folder);
  if (const std::string model = modelFolderOf(folder); model != folder) refuseAdapter(model);
  if (!beside && options.adapter.empty()) return;
  peft_ = readPeftAdapter(beside ? folder : options.adapter);
  if (options.lora.rank) io::refuse(peft_->folder, "this adapter has a rank of its own; leave out --lora");
}

void LoraImport::takeHead(Config& config) const {
  if (!peft_ || !peft_->head) return;
  const std::optional<int64_t> classes = classesIn(peft_->trained);
  if (!classes) io::refuse(peft_->folder, "the adapter's task has classes, and its weights have no classifier");
  setHead(config, {*peft_->head, *classes});
}

void LoraImport::takeTrained(std::optional<io::TensorSet>& stored, Config& config) const {
  if (!peft_) return;
  if (!stored) io::refuse(peft_->folder, "the model of this adapter has no weights");
  const Family& family = familyOf(config);
  // PEFT trains a copy of a module, so what was tied to it keeps the old weight.
  const io::StoredTensor* tied = family.ties(config) ? findInFolder(*stored, family.embedding, family) : nullptr;
  for (const io::StoredTensor& copy : peft_->frozen.tensors) {
    const io::StoredTensor* own = findInFolder(*stored, copy.name, family);
    if (own == nullptr && copy.name == family.languageHead) own = tied;
    if (own != nullptr && sameValues(*own, copy)) continue;
    io::refuse(copy.file->path(), fmt::format("{} is not in 'modules_to_save', and differs from the model's; merge the "
                                              "adapter with PEFT's merge_and_unload",
                                              quote(copy.name)));
  }
  if (tied != nullptr && !peft_->head &&
      (peft_->trained.find(family.embedding) || peft_->trained.find(family.languageHead))) {
    if (!stored->find(family.languageHead)) putTensor(*stored, *tied, family.languageHead);
    config.set("tie_word_embeddings", {false});
  }
  for (const io::StoredTensor& tensor : peft_->trained.tensors) putTensor(*stored, tensor, tensor.name);
}

/// A classifier trains whole, as in PEFT, and so does all that the import has made up.
std::set<std::string> LoraImport::trainedLayers(const json::Value& model, const Family& family, Head head,
                                                const std::vector<OutgoingTensor>& tensors) const {
  std::set<std::string> layers, parameters;
  for (const plan::State& parameter : frontend::listParameters(model)) {
    parameters.insert(parameter.name);
    if (!peft_ && head != Head::Language && !parameter.name.starts_with(family.body))
      layers.insert(layerOf(parameter.name));
  }
  for (const OutgoingTensor& tensor : tensors) {
    if (tensor.fresh) layers.insert(layerOf(tensor.name));
  }
  if (!peft_) return layers;
  for (const io::StoredTensor& tensor : peft_->trained.tensors) {
    if (!parameters.contains(tensor.name))
      io::refuse(tensor.file->path(), "the model has no place for " + quote(tensor.name));
    layers.insert(layerOf(tensor.name));
  }
  return layers;
}

OutgoingTensor LoraImport::matrix(const plan::State& state) const {
  if (!peft_) {
    return {state.name, state.shape, [state, seed = options_.seed](int64_t first, std::span<float> out) {
              exec::initialValues(state, seed, first, std::as_writable_bytes(out));
            }};
  }
  const io::StoredTensor& stored = *peft_->matrices.find(state.name);
  if (stored.shape != state.shape) {
    io::refuse(stored.file->path(), fmt::format("{} has shape {}, but the model needs {}", quote(stored.name),
                                                shapeText(stored.shape), shapeText(state.shape)));
  }
  return copyOf(stored, state.name, false);
}

io::Metadata LoraImport::apply(json::Value& model, const Config& config, Head head,
                               std::vector<OutgoingTensor>& tensors, Report& report) const {
  if (!peft_ && !options_.lora.rank) return {};
  const Family& family = familyOf(config);
  const std::set<std::string> trained = trainedLayers(model, family, head, tensors);
  std::vector<std::string> layers = adaptableLayers(model, family);
  std::erase_if(layers, [&](const std::string& layer) { return trained.contains(layer); });
  const Adapters adapters = peft_ ? peft_->layers : newAdapters(options_.lora, layers);
  for (const auto& [layer, adapter] : adapters) {
    if (peft_ && std::ranges::count(layers, layer) == 0)
      io::refuse(peft_->folder, "the model has no frozen linear layer " + quote(layer) + suggestion(layer, layers));
  }
  model = withAdapters(model, adapters, trained);

  const std::vector<plan::State> states = frontend::listParameters(model);
  int64_t count = 0;
  for (const bool hasWeights = !tensors.empty(); const plan::State& state : states) {
    if (state.lora && hasWeights) tensors.push_back(matrix(state));
    if (!state.base && state.role == plan::State::Role::Parameter) count += *io::countElements(state.shape);
  }
  report.warnings.push_back(
      formatMessage({}, "note",
                    fmt::format("with adapters on {}, {} train", formatCount(std::ssize(adapters), "layer"),
                                formatCount(count, "parameter"))));
  return checkpoint::weightsMetadata(states);
}

}  // namespace plait::hub
