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

template <class Number>
std::string printNumbers(const std::map<std::string, Number>& numbers) {
  std::string text;
  for (const auto& [name, number] : numbers) {
    text += fmt::format("{}\n    {}: {}", text.empty() ? "" : ",", json::stringLiteral(name), number);
  }
  return text.empty() ? "{}" : "{" + text + "\n  }";
}

/// All but the manifest's own checksum, which covers this text. The seed is a string, since it has 64 bits.
std::string printFields(const Manifest& manifest) {
  return fmt::format(R"(
  "{}": {},
  "step": {},
  "seed": "{}",
  "position": {},
  "model": {},
  "optimizer": {},)",
                     kVersionKey, kVersion, manifest.info.step, manifest.info.seed,
                     printNumbers(manifest.info.position), printNumbers(manifest.model),
                     printNumbers(manifest.optimizer));
}

Checksums readChecksums(const json::Field& field) {
  Checksums checksums;
  for (const json::Field& member : field.members()) checksums[member.key()] = member.integer(0, UINT32_MAX);
  return checksums;
}

}  // namespace

std::string printManifest(const Manifest& manifest) {
  const std::string fields = printFields(manifest);
  return fmt::format("{{{}\n  \"checksum\": {}\n}}\n", fields, crc32Of(asBytes(fields)));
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
  if (root.required("checksum").integer() != crc32Of(asBytes(printFields(manifest)))) {
    io::refuse(path, "the checkpoint is damaged: this file does not match its checksum");
  }
  return manifest;
}

bool looksLikeManifest(std::string_view text) {
  return text.substr(0, 256).find(kVersionKey) != std::string_view::npos;
}

}  // namespace plait::checkpoint
