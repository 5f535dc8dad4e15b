#include "runtime/checkpoint/manifest.h"

#include <fmt/core.h>

#include <charconv>

#include "support/bytes.h"
#include "support/crc32.h"
#include "support/io/descriptor.h"
#include "support/io/errors.h"
#include "support/json_field.h"

namespace plait::checkpoint {
namespace {

constexpr int64_t kVersion = 1;
constexpr std::string_view kVersionKey = "plait_checkpoint";

std::string literal(int64_t number) { return std::to_string(number); }
std::string literal(const std::string& text) { return json::stringLiteral(text); }

template <class Value>
std::string printMap(const std::map<std::string, Value>& values) {
  std::string text;
  for (const auto& [name, value] : values) {
    text += fmt::format("{}\n    {}: {}", text.empty() ? "" : ",", literal(name), literal(value));
  }
  return text.empty() ? "{}" : "{" + text + "\n  }";
}

/// What "checksum" covers. The seed is a string, since it has 64 bits.
std::string printFields(const Manifest& manifest) {
  return fmt::format(R"(
  "{}": {},
  "step": {},
  "seed": "{}",
  "position": {},
  "model": {},
  "optimizer": {},)",
                     kVersionKey, kVersion, manifest.info.step, manifest.info.seed, printMap(manifest.info.position),
                     printMap(manifest.model), printMap(manifest.optimizer));
}

/// What "run_checksum" covers. The first release passes over these keys, and so opens a checkpoint that has them.
std::string printRunFields(const Manifest& manifest) {
  return fmt::format("\n  \"run_number\": {},\n  \"settings\": {},", manifest.runNumber,
                     printMap(manifest.info.settings));
}

/// What "base_checksum" covers.
std::string printBaseFields(const BaseWeights& base) {
  return fmt::format("\n  \"base_path\": {},\n  \"base_relative_path\": {},\n  \"base\": {},", literal(base.path),
                     literal(base.relativePath), printMap(base.checksums));
}

Checksums readChecksums(const json::Field& field) {
  Checksums checksums;
  for (const json::Field& member : field.members()) checksums[member.key()] = member.integer(0, UINT32_MAX);
  return checksums;
}

}  // namespace

std::string printManifest(const Manifest& manifest) {
  const std::string fields = printFields(manifest), runFields = printRunFields(manifest);
  std::string baseFields = manifest.base.checksums.empty() ? "" : printBaseFields(manifest.base);
  if (!baseFields.empty()) baseFields += fmt::format("\n  \"base_checksum\": {},", crc32Of(asBytes(baseFields)));
  return fmt::format("{{{}{}{}\n  \"run_checksum\": {},\n  \"checksum\": {}\n}}\n", fields, baseFields, runFields,
                     crc32Of(asBytes(runFields)), crc32Of(asBytes(fields)));
}

Manifest readManifest(const std::string& path) {
  const json::Value document = json::parseFile(path);
  const json::Field root(document);
  const json::Field version = root.required(kVersionKey);
  if (version.integer() != kVersion) version.expected(fmt::format("{}; a later format needs a later Plait", kVersion));

  Manifest manifest{.model = readChecksums(root.required("model")),
                    .optimizer = readChecksums(root.required("optimizer"))};
  manifest.info.step = root.required("step").integer(0, INT64_MAX - 1);
  const json::Field seed = root.required("seed");
  const std::string_view digits = seed.string();
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), manifest.info.seed);
  if (error != std::errc() || end != digits.end()) seed.expected("a whole number in quotes");
  for (const json::Field& member : root.required("position").members()) {
    manifest.info.position[member.key()] = member.integer();
  }
  const auto check = [&](std::string_view key, const std::string& fields) {
    if (root.required(key).integer() == crc32Of(asBytes(fields))) return;
    io::refuse(path, "the checkpoint is damaged: this file does not match its checksum");
  };
  check("checksum", printFields(manifest));
  if (root.find("run_number") || root.find("run_checksum")) {
    manifest.runNumber = root.required("run_number").integer(0, INT64_MAX - 1);
    for (const json::Field& member : root.required("settings").members()) {
      manifest.info.settings[member.key()] = member.string();
    }
    check("run_checksum", printRunFields(manifest));
  }
  if (root.find("base") || root.find("base_checksum")) {
    manifest.base = {root.required("base_path").string(), root.required("base_relative_path").string(),
                     readChecksums(root.required("base"))};
    check("base_checksum", printBaseFields(manifest.base));
  }
  return manifest;
}

bool looksLikeManifest(std::string_view text) {
  return text.substr(0, 256).find(kVersionKey) != std::string_view::npos;
}

}  // namespace plait::checkpoint
