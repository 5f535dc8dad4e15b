#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "ir/frontend/hub/family.h"
#include "ir/frontend/hub/folder.h"
#include "ir/frontend/hub/lora_import.h"
#include "ir/frontend/hub/parts.h"
#include "ir/frontend/hub/weights.h"
#include "ir/frontend/json/parameters.h"
#include "plait/hub.h"
#include "runtime/exec/initializer.h"
#include "support/bytes.h"
#include "support/io/errors.h"
#include "support/pattern.h"
#include "support/text.h"

namespace plait::hub {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxLabels = 1 << 24;

Request readRequest(const Config& config, const ImportOptions& options) {
  const std::optional<Head> own = headOf(config);
  if (!own && !options.head) {
    config.root()
        .required("architectures")
        .fail(fmt::format(
            "{} has no head that Plait imports; choose one with --head lm, --head classification --labels N or --head "
            "token-classification --labels N",
            quote(config.architecture())));
  }
  Request request{own.value_or(Head::Language)};
  if (options.head) {
    const json::Value name{*options.head};
    request.head = static_cast<Head>(json::Field(name, "--head").choice({kHeadNames.begin(), kHeadNames.end()}));
  }
  if (request.head == Head::Language) {
    if (options.labels) failAt({}, "--labels goes with --head classification or --head token-classification");
    return request;
  }
  if (!options.labels && request.head != own) failAt({}, "a new classification head needs --labels N");
  request.newHead = options.labels.has_value();
  request.labels = options.labels ? json::Field(json::Value{*options.labels}, "--labels").integer(1, kMaxLabels)
                                  : config.labelCount();
  return request;
}

/// The names under which files hold a parameter, first the one that counts where a file has several.
std::vector<std::string> storedNames(const std::string& name, const Config& config) {
  const Family& family = familyOf(config);
  std::vector<std::string> names = {name};
  const auto replaceEnd = [&](std::string_view end, std::string_view other) {
    if (name.ends_with(end)) names.push_back(name.substr(0, name.size() - end.size()) + std::string(other));
  };
  replaceEnd("LayerNorm.weight", "LayerNorm.gamma");
  replaceEnd("LayerNorm.bias", "LayerNorm.beta");
  replaceEnd(".decoder.bias", ".bias");
  if (const auto other = family.storedAs.find(name); other != family.storedAs.end())
    names.insert(names.begin(), other->second);
  // A model saved without a head has no prefix.
  if (name.starts_with(family.body)) {
    for (size_t i = 0, count = names.size(); i < count; ++i) names.push_back(names[i].substr(family.body.size()));
  }
  if (name == family.embedding && family.ties(config)) names.push_back(family.languageHead);
  return names;
}

const io::StoredTensor* findStored(const io::TensorSet& stored, const std::string& parameter, const Config& config) {
  for (const std::string& name : storedNames(parameter, config)) {
    if (const io::StoredTensor* found = stored.find(name)) return found;
  }
  return nullptr;
}

/// Whether the file has a language head that is not its embedding. `transformers` then unties the two.
bool hasOwnHead(const io::TensorSet& stored, const Config& config) {
  const Family& family = familyOf(config);
  const io::StoredTensor* head = stored.find(family.languageHead);
  const io::StoredTensor* table = findStored(stored, family.embedding, config);
  return head != nullptr && table != nullptr && head != table && !sameValues(*head, *table);
}

/// Tables that older releases of `transformers` saved beside the weights.
bool isDerivedTable(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".masked_bias") || name.ends_with(".position_ids") ||
         name.ends_with(".inv_freq");
}

/// A folder's tensors, and which of them the import has used.
class WeightFinder {
 public:
  WeightFinder(const io::TensorSet& stored, const Config& config) : stored_(stored), config_(config) {}

  /// Whole, or from its parts. If there is neither, it adds the names that the folder lacks to `lacking`.
  std::optional<OutgoingTensor> find(const plan::State& parameter, std::vector<std::string>& lacking) {
    if (auto whole = take(parameter.name, parameter.shape)) return whole;
    const Parts parts = partsOf(familyOf(config_), parameter.name, parameter.shape);
    std::vector<OutgoingTensor> found;
    for (const std::string& name : parts.names) {
      if (auto part = take(name, parts.shape)) {
        found.push_back(std::move(*part));
      } else {
        lacking.push_back(name);
      }
    }
    if (found.size() < parts.names.size()) return std::nullopt;
    return joinParts(std::move(found), parameter.name, parameter.shape);
  }

  std::vector<std::string> unused() const {
    std::vector<std::string> names = stored_.names();
    std::erase_if(names, [&](const std::string& name) { return taken_.contains(name) || isDerivedTable(name); });
    return names;
  }

 private:
  std::optional<OutgoingTensor> take(const std::string& name, std::vector<int64_t> shape) {
    const io::StoredTensor* found = findStored(stored_, name, config_);
    if (found == nullptr) return std::nullopt;
    const bool transposed = familyOf(config_).storesTransposed(name);
    if (transposed) std::ranges::reverse(shape);
    if (found->shape != shape) {
      io::refuse(found->file->path(), fmt::format("{} has shape {}, but config.json makes it {}", quote(found->name),
                                                  shapeText(found->shape), shapeText(shape)));
    }
    taken_.insert(found->name);
    return copyOf(*found, name, transposed);
  }

  const io::TensorSet& stored_;
  const Config& config_;
  std::set<std::string> taken_;
};

/// Finds each of `parameters` in the folder, or gives it its first values.
std::vector<OutgoingTensor> gatherWeights(const std::string& folder, const io::TensorSet& stored, const Config& config,
                                          const ImportOptions& options, const std::vector<plan::State>& parameters,
                                          Report& report) {
  const Family& family = familyOf(config);
  WeightFinder finder(stored, config);
  std::vector<OutgoingTensor> tensors;
  std::vector<std::string> fresh, missing;
  for (const plan::State& parameter : parameters) {
    const bool inHead = !parameter.name.starts_with(family.body);
    const bool mayBeNew =
        (options.head || options.labels) && (inHead || Pattern(family.partOfHead).covers(parameter.name));
    if (inHead && options.labels) {
      fresh.push_back(parameter.name);
    } else if (auto found = finder.find(parameter, mayBeNew ? fresh : missing)) {
      tensors.push_back(std::move(*found));
      continue;
    }
    tensors.push_back({parameter.name, parameter.shape, [&parameter, seed = options.seed](int64_t first, auto out) {
                         exec::initialValues(parameter, seed, first, std::as_writable_bytes(out));
                       }});
    tensors.back().fresh = true;
  }
  if (!missing.empty()) {
    io::refuse(folder, fmt::format("the weights lack {}{}", listSome(missing),
                                   missing[0].starts_with(family.body) ? "" : "; --head puts a new head on"));
  }
  const std::vector<std::string> unused = finder.unused();
  const Location place{std::make_shared<const std::string>(folder)};
  if (!unused.empty()) report.warnings.push_back(formatMessage(place, "note", "left out: " + listSome(unused)));
  if (!fresh.empty()) report.warnings.push_back(formatMessage(place, "note", "new, to be trained: " + listSome(fresh)));
  return tensors;
}

/// Writes the model file. One that differs from it may have been edited, and is kept under another name.
void writeModel(const std::string& path, const std::string& text, Report& report) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    const auto old = io::MappedFile::open(path);
    if (asText(old->bytes()) == text) return;
    std::string aside;
    for (int64_t n = 1; aside.empty() || fs::exists(aside, error); ++n) aside = fmt::format("{}.previous-{}", path, n);
    io::writeFile(aside, asText(old->bytes()));
    report.warnings.push_back(formatMessage({std::make_shared<const std::string>(path)}, "warning",
                                            "replaced a different model file, which is kept as " + quote(aside)));
  }
  io::writeFile(path, text);
}

}  // namespace

Report importFolder(const std::string& folder, const std::string& out, const ImportOptions& options) {
  const LoraImport lora(folder, options);
  const std::string modelFolder = modelFolderOf(folder);
  Config config(modelFolder);
  lora.takeHead(config);
  const Family& family = familyOf(config);
  Request request = readRequest(config, options);
  if (request.head == Head::Token && request.labels < 2)
    throw InputError("token classification needs at least 2 labels");
  Report report{family.className(request.head)};
  // Before the weights, whose reader would name the types of a quantized model and not the setting.
  checkSupported(config);
  std::optional<io::TensorSet> stored = openWeights(modelFolder, config, report.warnings);
  lora.takeTrained(stored, config);
  if (stored && request.head == Head::Language && family.ties(config) && hasOwnHead(*stored, config)) {
    report.warnings.push_back(formatMessage(
        {config.root().location().file}, "warning",
        fmt::format("'tie_word_embeddings' is true, but {} differs from the embedding, so the two are not tied",
                    quote(family.languageHead))));
    config.set("tie_word_embeddings", {false});
  }
  request.hasWeights = stored.has_value();
  request.fromScratch = true;
  const std::vector<plan::State> parameters = frontend::listParameters(describe(config, request).model);
  request.fromScratch = !stored;
  Description description = describe(config, request);
  std::ranges::copy(description.warnings, std::back_inserter(report.warnings));
  if (request.newHead && request.head == headOf(config) && request.labels == config.labelCount() &&
      (config.find("id2label") || config.find("problem_type"))) {
    report.warnings.push_back(formatMessage(
        {}, "warning",
        "the new head has the old one's size, so an export will keep config.json's 'id2label' and 'problem_type'"));
  }
  const std::string weights = out + "/weights.safetensors";
  std::vector<OutgoingTensor> tensors;
  if (stored) tensors = gatherWeights(modelFolder, *stored, config, options, parameters, report);
  const io::Metadata metadata = lora.apply(description.model, config, request.head, tensors, report);
  makeFolder(out);
  if (!stored) {
    report.summary += fmt::format(", without weights, to train from scratch: wrote {}/model.json", printable(out));
  } else {
    report.summary += fmt::format(" with {0} parameters: wrote {1}/model.json and {2}",
                                  writeWeights(weights, tensors, metadata), printable(out), printable(weights));
  }
  writeModel(out + "/model.json", json::print(description.model), report);
  return report;
}

}  // namespace plait::hub
