// The families of Hugging Face models, and the model file that each gives. docs/families.md says how to describe one.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/frontend/hub/config.h"
#include "ir/frontend/hub/family_files.h"

namespace plait::hub {

enum class Head : uint8_t { Language, Sequence, Token };

/// As `--head` and the descriptions name them.
inline constexpr std::array<const char*, 3> kHeadNames = {"lm", "classification", "token-classification"};

struct Request {
  Head head = Head::Language;
  int64_t labels = 0;
  bool newHead = false;      ///< What the configuration says of its head does not apply.
  bool fromScratch = false;  ///< Write the `init` rules of `transformers`.
  bool hasWeights = true;
};

struct Family {
  std::string type;                             ///< `model_type`
  std::map<Head, std::string> classes;          ///< In `transformers`, for the heads that it has.
  std::string body;                             ///< What the names of all parameters outside the head start with.
  std::string embedding;                        ///< The weight of the tokens' embedding.
  std::string languageHead;                     ///< The weight that `tie_word_embeddings` ties to it.
  std::string transposed;                       ///< A pattern of the weights that `transformers` stores as [in, out].
  std::string partOfHead;                       ///< A pattern of the parameters in the body that a new head may bring.
  std::map<std::string, std::string> storedAs;  ///< A parameter's other name in files, which counts before its own.
  std::string notLinear;  ///< A pattern of the weights that are a linear layer's here, and not in `transformers`.
  /// For the end of a parameter's name, the ends of its parts' names in files. `*` counts along its first axis.
  std::map<std::string, std::vector<std::string>> storedInParts;
  bool causal = false;
  std::vector<json::Value> descriptions;  ///< Its own, after those that it extends.

  /// Throws InputError for a head that the family lacks.
  const std::string& className(Head head) const;
  bool storesTransposed(std::string_view parameter) const;
  bool ties(const Config& config) const;
};

/// One for each of `files` that has a `model_type`.
std::vector<Family> readFamilies(std::span<const FamilyFile> files);

const Family& familyOf(const Config& config);
bool isKnownFamily(const Config& config);

/// The head that the configuration names, if it is one that Plait has.
std::optional<Head> headOf(const Config& config);

/// Makes `config` that of the class with this head. It keeps its classes' names if it has that head already.
void setHead(Config& config, const Request& request);

/// Throws InputError for a setting that rules out a model with weights.
void checkSupported(const Config& config);

struct Description {
  json::Value model;
  std::vector<std::string> warnings;
};

/// Throws InputError for a setting that is wrong, or that is not supported.
Description describe(const Family& family, const Config& config, const Request& request);
inline Description describe(const Config& config, const Request& request) {
  return describe(familyOf(config), config, request);
}

}  // namespace plait::hub
