#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "ir/frontend/hub/captured.h"
#include "ir/frontend/hub/family.h"
#include "ir/frontend/hub/folder.h"
#include "ir/frontend/hub/lora_export.h"
#include "ir/frontend/hub/parts.h"
#include "ir/frontend/hub/shards.h"
#include "ir/frontend/hub/weights.h"
#include "ir/frontend/json/parameters.h"
#include "plait/hub.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/lock.h"
#include "runtime/checkpoint/reader.h"
#include "support/bytes.h"
#include "support/io/errors.h"
#include "support/text.h"

namespace plait::hub {
namespace {

namespace fs = std::filesystem;

/// Copied if they are there, so that the folder serves a pipeline as the original did.
constexpr const char* kCompanions[] = {"tokenizer.json",      "tokenizer_config.json",    "tokenizer.model",
                                       "vocab.json",          "special_tokens_map.json",  "vocab.txt",
                                       "merges.txt",          "generation_config.json",   "added_tokens.json",
                                       "chat_template.jinja", "preprocessor_config.json", "sentencepiece.bpe.model",
                                       "spiece.model"};

constexpr std::array kTypes = {io::Scalar::F32, io::Scalar::BF16, io::Scalar::F16};
constexpr std::array kTorchTypeNames = {"float32", "bfloat16", "float16"};

struct Match {
  Request request;
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<plan::State> parameters;

  size_t distance() const { return missing.size() + extra.size(); }
};

Match tryHead(const Config& config, const io::TensorSet& stored, Head head) {
  Match match{{head, classesIn(stored).value_or(1), /*newHead=*/true}, {}, stored.names()};
  match.parameters = frontend::listParameters(describe(config, match.request).model);
  for (const plan::State& parameter : match.parameters) {
    if (std::erase(match.extra, parameter.name) == 0) match.missing.push_back(parameter.name);
  }
  return match;
}

/// The head with which the model has exactly the checkpoint's tensors; the configuration's own where two fit.
Match recognise(const Config& config, const io::TensorSet& stored, const std::string& checkpoint) {
  const std::map<Head, std::string>& classes = familyOf(config).classes;
  const Head own = headOf(config).value_or(Head::Language);
  Match best = tryHead(config, stored, classes.contains(own) ? own : Head::Language);
  for (const auto& [head, name] : classes) {
    if (best.distance() == 0) break;
    if (Match match = tryHead(config, stored, head); match.distance() < best.distance()) best = std::move(match);
  }
  const std::string model = fmt::format("the {} of {}", familyOf(config).className(best.request.head),
                                        printable(*config.root().location().file));
  if (!best.missing.empty()) io::refuse(checkpoint, fmt::format("{} needs {}", model, listSome(best.missing)));
  if (!best.extra.empty()) io::refuse(checkpoint, fmt::format("{} has no place for {}", model, listSome(best.extra)));
  for (const plan::State& parameter : best.parameters) {
    if (const io::StoredTensor& found = *stored.find(parameter.name); found.shape != parameter.shape) {
      io::refuse(checkpoint, fmt::format("{} has shape {}, but {} needs {}", quote(found.name), shapeText(found.shape),
                                         model, shapeText(parameter.shape)));
    }
  }
  return best;
}

/// The type of the largest of the floats in `tensors`, which are stored or outgoing ones.
io::Scalar usualType(const auto& tensors) {
  std::pair<int64_t, io::Scalar> largest(0, io::Scalar::F32);
  for (const auto& tensor : tensors) {
    if (io::isFloat(tensor.type)) largest = std::max(largest, {*io::countElements(tensor.shape), tensor.type});
  }
  return largest.second;
}

/// Each tensor gets the type that it has in the folder `like`, or else that folder's usual one.
void keepTypes(std::vector<OutgoingTensor>& tensors, const std::string& like) {
  const Config config(like);
  std::vector<std::string> notes;
  const io::TensorSet original = openWeights(like, config, notes).value_or(io::TensorSet());
  io::Scalar usual = usualType(original.tensors);
  const auto stated = config.find("dtype") ? config.find("dtype") : config.find("torch_dtype");
  if (stated && original.tensors.empty())
    usual = kTypes[stated->choice({kTorchTypeNames.begin(), kTorchTypeNames.end()})];
  for (OutgoingTensor& tensor : tensors) {
    const io::StoredTensor* own = original.find(tensor.name);
    tensor.type = own != nullptr ? own->type : usual;
  }
}

void chooseTypes(std::vector<OutgoingTensor>& tensors, const std::string& dtype, const std::string& like) {
  const json::Value name{dtype};
  const size_t chosen = json::Field(name, "--dtype").choice({"f32", "bf16", "f16", "auto"});
  if (chosen == kTypes.size()) keepTypes(tensors, like);
  for (OutgoingTensor& tensor : tensors) {
    if (chosen < kTypes.size()) tensor.type = kTypes[chosen];
    if (tensor.needsF32 || std::ranges::count(kTypes, tensor.type) == 0) tensor.type = io::Scalar::F32;
  }
}

json::Value exportedConfig(Config config, io::Scalar type) {
  const std::string name = kTorchTypeNames[std::ranges::find(kTypes, type) - kTypes.begin()];
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.remove(key)) config.set(key, {name});
  }
  config.remove("transformers_weights");
  return config.document();
}

void checkTarget(const std::string& out, std::initializer_list<std::string> sources) {
  std::error_code error;
  for (const std::string& source : sources) {
    const auto replaces = [&](const std::string& name) {
      return isShardName(name) && fs::equivalent(source, fs::path(out) / name, error);
    };
    if (fs::equivalent(source, out, error) || std::ranges::any_of(listFolder(out), replaces)) {
      io::refuse(out, "the export would replace the weights of " + quote(source) + "; choose another folder");
    }
  }
  if (checkpoint::holdsCheckpoint(out)) {
    io::refuse(out, "this is a checkpoint, and the export would replace its weights; choose another folder");
  }
}

struct Export {
  Config config;
  std::vector<OutgoingTensor> tensors;
  std::vector<std::string> warnings;
  bool captured = false;  ///< Its tensors have the names of `like` already.
};

Export ofImported(const io::TensorSet& stored, const std::string& checkpoint, const std::string& like) {
  Config config(like);
  const Family& family = familyOf(config);
  // The import unties a head that differs from the embedding.
  if (family.ties(config) && stored.find(family.languageHead)) config.set("tie_word_embeddings", {false});
  const Match match = recognise(config, stored, checkpoint);

  std::vector<OutgoingTensor> tensors;
  for (const io::StoredTensor& tensor : stored.tensors) {
    tensors.push_back(copyOf(tensor, tensor.name, family.storesTransposed(tensor.name)));
    // A router's bias decides between scores that differ in their last bits.
    tensors.back().needsF32 |=
        std::ranges::find(match.parameters, tensor.name, &plan::State::name)->role == plan::State::Role::Buffer;
    // An untied masked-language head has its bias under two names.
    if (constexpr std::string_view kBias = "decoder.bias"; tensor.name.ends_with(kBias)) {
      tensors.push_back(copyOf(tensor, tensor.name.substr(0, tensor.name.size() - kBias.size()) + "bias", false));
    }
  }
  setHead(config, match.request);
  return {std::move(config), std::move(tensors)};
}

/// Weights that no import gives may be those of a captured model, which the weights of `like` then describe.
Export ofAnyModel(const io::TensorSet& stored, const std::string& checkpoint, const std::string& like) {
  try {
    return ofImported(stored, checkpoint, like);
  } catch (const InputError&) {
    Export result{.config = Config(like), .captured = true};
    const bool surelyCaptured = hasCapturedConstants(stored) || !isKnownFamily(result.config);
    if (!surelyCaptured && !checkpoint::holdsCheckpoint(checkpoint)) throw;
    const std::optional<io::TensorSet> original = openWeights(like, result.config, result.warnings);
    if (!original && surelyCaptured) io::refuse(like, "the export of a captured model needs a folder with weights");
    const auto same = [&](const io::StoredTensor& tensor) {
      const io::StoredTensor* found = stored.find(tensor.name);
      return found != nullptr && found->shape == tensor.shape;
    };
    if (!surelyCaptured && !(original && std::ranges::all_of(original->tensors, same))) throw;
    result.tensors = capturedTensors(stored, *original, checkpoint, result.warnings);
    return result;
  }
}

void copyCompanions(const std::string& like, const std::string& out) {
  std::error_code error;
  for (const char* name : kCompanions) {
    const std::string source = like + "/" + name;
    if (fs::exists(source, error)) io::writeFile(out + "/" + name, asText(io::MappedFile::open(source)->bytes()));
  }
}

Report exportAdapter(OutgoingAdapter adapter, Export model, const std::string& like, const std::string& out,
                     const ExportOptions& options) {
  if (std::error_code error; fs::exists(out + "/config.json", error))
    io::refuse(out, "this folder holds a model, which an adapter beside it would change; choose another");
  chooseTypes(adapter.tensors, options.dtype, like);
  const checkpoint::FolderLock lock(out);
  writePeftAdapter(out, std::move(adapter));
  copyCompanions(like, out);
  return {fmt::format("{}: wrote the adapter {}", printable(model.config.architecture()), printable(out)),
          std::move(model.warnings)};
}

Report exportModel(Export model, const std::string& like, const std::string& out, const ExportOptions& options) {
  refuseAdapter(out);
  auto& [config, tensors, warnings, captured] = model;
  if (!captured) tensors = splitIntoParts(familyOf(config), tensors);
  chooseTypes(tensors, options.dtype, like);
  // A running job may be about to save its first checkpoint there.
  const checkpoint::FolderLock lock(out);
  const size_t files = writeShards(out, tensors, options.maxShardBytes);
  copyCompanions(like, out);
  io::writeFile(out + "/config.json", json::print(exportedConfig(config, usualType(tensors))));
  const std::string shards = files > 1 ? fmt::format(", with the weights in {} files", files) : "";
  return {fmt::format("{}: wrote {}{}", printable(config.architecture()), printable(out), shards), warnings};
}

}  // namespace

Report exportFolder(const std::string& checkpoint, const std::string& like, const std::string& out,
                    const ExportOptions& options) {
  const std::string modelFolder = modelFolderOf(like);
  checkTarget(out, {like, modelFolder, checkpoint});
  io::TensorSet stored = checkpoint::openWeights(checkpoint, options.baseWeights, modelFolder);
  // The base weights may lie in a model's folder.
  for (const io::StoredTensor& tensor : stored.tensors) checkTarget(out, {tensor.file->path()});
  const std::optional<LoraExport> lora = LoraExport::takeFrom(stored);
  if (options.merge && !lora) io::refuse(checkpoint, "these weights have no adapters to merge");
  Export model = ofAnyModel(stored, checkpoint, modelFolder);
  if (lora && !options.merge) {
    OutgoingAdapter adapter = lora->adapter(model.config, model.tensors, modelFolder, model.warnings);
    return exportAdapter(std::move(adapter), std::move(model), modelFolder, out, options);
  }
  if (lora) lora->merge(model.config, model.tensors);
  return exportModel(std::move(model), modelFolder, out, options);
}

}  // namespace plait::hub
