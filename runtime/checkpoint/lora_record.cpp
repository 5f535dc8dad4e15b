#include "runtime/checkpoint/lora_record.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/io/errors.h"
#include "support/json_field.h"
#include "support/text.h"

namespace plait::checkpoint {
namespace {

constexpr const char* kLoraKey = "plait_lora";

}  // namespace

std::optional<LoraRecord> loraRecordOf(std::span<const plan::State> states) {
  LoraRecord record;
  for (const plan::State& state : states) {
    if (state.lora && state.name.ends_with(plan::Lora::kUp)) {
      record.layers[state.name.substr(0, state.name.rfind(plan::Lora::kUp))] = *state.lora;
    } else if (state.role == plan::State::Role::Parameter && !state.base && !state.lora) {
      record.trained.insert(state.name);
    }
  }
  return record.layers.empty() ? std::nullopt : std::optional(std::move(record));
}

RunSettings loraSettings(std::span<const plan::State> states) {
  RunSettings settings;
  for (const auto& [name, member] :
       {std::pair("LoRA alpha", &plan::Lora::alpha), std::pair("LoRA dropout", &plan::Lora::dropout)}) {
    std::set<double> seen;
    for (const plan::State& state : states) {
      if (state.lora && seen.insert((*state.lora).*member).second)
        settings[name] += fmt::format("{}{}", seen.size() > 1 ? " or " : "", (*state.lora).*member);
    }
  }
  return settings;
}

io::Metadata weightsMetadata(std::span<const plan::State> states) {
  // `transformers` refuses a file that does not name its framework.
  io::Metadata metadata{{"format", "pt"}};
  const std::optional<LoraRecord> record = loraRecordOf(states);
  if (!record) return metadata;
  json::Object layers;
  for (const auto& [path, lora] : record->layers)
    layers.push_back({path, {}, {json::Object{{"alpha", {}, {lora.alpha}}, {"dropout", {}, {lora.dropout}}}}});
  json::List trained;
  for (const std::string& name : record->trained) trained.push_back({name});
  const json::Value document{json::Object{{"layers", {}, {std::move(layers)}}, {"trained", {}, {std::move(trained)}}}};
  metadata[kLoraKey] = json::print(document, json::kMaxBytes);
  return metadata;
}

std::optional<LoraRecord> readLoraRecord(const io::TensorSet& weights) {
  // A checkpoint's base weights lie in another file, which may have a record of its own.
  const auto found = std::ranges::find_if(
      weights.tensors, [](const io::StoredTensor& tensor) { return tensor.name.ends_with(plan::Lora::kUp); });
  if (found == weights.tensors.end()) return std::nullopt;
  const io::MappedFile& file = *found->file;
  const io::Metadata metadata = io::readMetadata(file);
  if (!metadata.contains(kLoraKey)) return std::nullopt;
  const json::Value document = json::parse(metadata.at(kLoraKey), file.path() + " (its metadata)");
  const json::Field root(document);
  LoraRecord record;
  for (const json::Field& layer : root.required("layers").members()) {
    record.layers[layer.key()] = {layer.required("alpha").number(), layer.required("dropout").numberBetween(0, 1)};
    const io::StoredTensor* down = weights.find(layer.key() + plan::Lora::kDown);
    const io::StoredTensor* up = weights.find(layer.key() + plan::Lora::kUp);
    if (!areLoraMatrices(down, up))
      io::refuse(file.path(), "the adapter of " + quote(layer.key()) + " is missing or misshapen");
  }
  for (const json::Field& name : root.required("trained").list()) record.trained.insert(name.string());
  return record;
}

bool areLoraMatrices(const io::StoredTensor* down, const io::StoredTensor* up) {
  return down != nullptr && up != nullptr && down->shape.size() == 2 && up->shape.size() == 2 &&
         down->shape[0] == up->shape[1] && down->shape[0] > 0;
}

}  // namespace plait::checkpoint
