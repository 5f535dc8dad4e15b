#include "ir/frontend/hub/family.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/pattern.h"
#include "support/text.h"

namespace plait::hub {
namespace {

/// Adds the file to `family`, after those that it extends.
void readDescription(std::span<const FamilyFile> files, const FamilyFile& file, Family& family) {
  json::Value document = json::parse(file.text, fmt::format("families/{}.json", file.name));
  const json::Field root(document);
  root.allowKeys({"extends", "model_type", "classes", "causal", "body", "token_embedding", "language_head",
                  "transposed", "part_of_head", "stored_as", "stored_in_parts", "not_linear", "settings", "unsupported",
                  "warnings", "define"});
  if (const auto base = root.find("extends")) {
    std::vector<std::string> names;
    for (const FamilyFile& other : files) names.emplace_back(other.name);
    readDescription(files, files[base->choice(names)], family);
  }
  const auto read = [&](std::string_view key, std::string& target, const char* suffix = "") {
    if (const auto field = root.find(key)) target = field->string() + suffix;
  };
  family.type.clear();
  read("model_type", family.type);
  read("body", family.body, ".");
  read("token_embedding", family.embedding, ".weight");
  read("language_head", family.languageHead, ".weight");
  read("transposed", family.transposed);
  read("part_of_head", family.partOfHead);
  read("not_linear", family.notLinear);
  if (const auto causal = root.find("causal")) family.causal = causal->boolean();
  if (const auto classes = root.find("classes")) {
    classes->allowKeys({kHeadNames.begin(), kHeadNames.end()});
    family.classes.clear();
    for (size_t head = 0; head < kHeadNames.size(); ++head) {
      if (const auto name = classes->find(kHeadNames[head])) family.classes[static_cast<Head>(head)] = name->string();
    }
  }
  if (const auto names = root.find("stored_as")) {
    for (const json::Field& name : names->members()) family.storedAs[name.key()] = name.string();
  }
  if (const auto rules = root.find("stored_in_parts")) {
    for (const json::Field& rule : rules->members()) {
      std::vector<std::string>& ends = family.storedInParts[rule.key()] = {};
      for (const json::Field& end : rule.list()) ends.push_back(end.string());
    }
  }
  family.descriptions.push_back(std::move(document));
}

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = readFamilies(familyFiles());
  return kFamilies;
}

}  // namespace

const std::string& Family::className(Head head) const {
  if (const auto found = classes.find(head); found != classes.end()) return found->second;
  throw InputError(fmt::format("transformers has no class for {} with --head {}", quote(type),
                               kHeadNames[static_cast<size_t>(head)]));
}

bool Family::storesTransposed(std::string_view parameter) const { return Pattern(transposed).covers(parameter); }

std::vector<Family> readFamilies(std::span<const FamilyFile> files) {
  std::vector<Family> all;
  for (const FamilyFile& file : files) readDescription(files, file, all.emplace_back());
  std::erase_if(all, [](const Family& family) { return family.type.empty(); });
  return all;
}

bool isKnownFamily(const Config& config) {
  return std::ranges::count(families(), config.root().required("model_type").string(), &Family::type) > 0;
}

const Family& familyOf(const Config& config) {
  std::vector<std::string> types(families().size());
  std::ranges::transform(families(), types.begin(), &Family::type);
  return families()[config.root().required("model_type").choice(types)];
}

void setHead(Config& config, const Request& request) {
  if (request.head != Head::Language && (request.head != headOf(config) || request.labels != config.labelCount())) {
    for (const char* key : {"id2label", "label2id", "_num_labels", "problem_type"}) config.remove(key);
    config.set("num_labels", {request.labels});
  }
  config.set("architectures", {json::List{{familyOf(config).className(request.head)}}});
}

std::optional<Head> headOf(const Config& config) {
  const std::string name = config.architecture();
  if (name.ends_with("ForSequenceClassification")) return Head::Sequence;
  if (name.ends_with("ForTokenClassification")) return Head::Token;
  const bool language = name.ends_with("LM") || name.ends_with("LMHeadModel") || name == "BertForPreTraining";
  if (language || name.empty() || name == "GPT2Model") return Head::Language;
  return std::nullopt;
}

}  // namespace plait::hub
