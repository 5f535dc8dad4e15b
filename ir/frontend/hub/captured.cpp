#include "ir/frontend/hub/captured.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <regex>
#include <utility>

#include "support/io/errors.h"
#include "support/location.h"
#include "support/text.h"

namespace plait::hub {
namespace {

using Tensors = std::vector<const io::StoredTensor*>;

bool isConstant(const io::StoredTensor& tensor) {
  static const std::regex kNames(R"(constant(_\d+)?)");
  return std::regex_match(tensor.name.substr(tensor.name.rfind('.') + 1), kNames);
}

/// `transformers` stacks the matrices of a layer's experts as it loads them.
bool isOfExperts(const io::StoredTensor* tensor) { return ("." + tensor->name).find(".experts.") != std::string::npos; }

bool isWeightOrBias(const io::StoredTensor* tensor) {
  return isOfExperts(tensor) || tensor->name.ends_with("weight") || tensor->name.ends_with("bias");
}

/// A folder that was saved from a model without its head lacks the first part of each name.
const io::StoredTensor* originalOf(const io::StoredTensor& tensor, const io::TensorSet& like) {
  const io::StoredTensor* found = like.find(tensor.name);
  return found != nullptr ? found : like.find(tensor.name.substr(tensor.name.find('.') + 1));
}

/// The shapes of the weights and biases, in order, and then the number of the experts' elements.
std::vector<std::vector<int64_t>> weightShapes(const Tensors& tensors) {
  std::vector<std::vector<int64_t>> shapes;
  int64_t ofExperts = 0;
  for (const io::StoredTensor* tensor : tensors) {
    if (isOfExperts(tensor)) {
      ofExperts += tensor->elements();
    } else if (isWeightOrBias(tensor)) {
      shapes.push_back(tensor->shape);
    }
  }
  std::ranges::sort(shapes);
  shapes.push_back({ofExperts});
  return shapes;
}

std::string listed(const Tensors& tensors) {
  std::vector<std::string> names;
  for (const io::StoredTensor* tensor : tensors) names.push_back(tensor->name);
  return listSome(names);
}

}  // namespace

bool hasCapturedConstants(const io::TensorSet& stored) { return std::ranges::any_of(stored.tensors, isConstant); }

std::vector<OutgoingTensor> capturedTensors(const io::TensorSet& stored, const io::TensorSet& like,
                                            const std::string& checkpoint, std::vector<std::string>& warnings) {
  std::map<const io::StoredTensor*, const io::StoredTensor*> trained;  // By its original in `like`.
  Tensors extra;
  for (const io::StoredTensor& tensor : stored.tensors) {
    if (const io::StoredTensor* original = originalOf(tensor, like)) {
      if (original->shape != tensor.shape) {
        io::refuse(checkpoint, fmt::format("{} has shape {}, but {} in the folder of --like", quote(tensor.name),
                                           shapeText(tensor.shape), shapeText(original->shape)));
      }
      trained[original] = &tensor;
    } else if (!isConstant(tensor)) {
      extra.push_back(&tensor);
    }
  }

  std::vector<OutgoingTensor> tensors;
  Tensors missing;
  for (const io::StoredTensor& original : like.tensors) {
    // Some folders hold a tied matrix under both of its names, and a checkpoint holds it once.
    const auto tied = [&](const auto& pair) { return original.shape.size() == 2 && sameValues(*pair.first, original); };
    const auto found = trained.contains(&original) ? trained.find(&original) : std::ranges::find_if(trained, tied);
    if (found == trained.end()) {
      missing.push_back(&original);
    } else {
      tensors.push_back(copyOf(*found->second, original.name, false));
    }
  }

  const Location place{std::make_shared<const std::string>(checkpoint)};
  // `transformers` renames the weights of some models as it loads them, and takes the new names too.
  if (std::ranges::any_of(extra, isWeightOrBias)) {
    if (weightShapes(extra) != weightShapes(missing)) {
      io::refuse(checkpoint, fmt::format("the folder of --like has no place for {}; give it one that save_pretrained "
                                         "wrote from the module that was captured",
                                         listed(extra)));
    }
    for (const io::StoredTensor* tensor : std::exchange(extra, {}))
      tensors.push_back(copyOf(*tensor, tensor->name, false));
    std::erase_if(missing, isWeightOrBias);
  }
  if (tensors.empty()) io::refuse(checkpoint, "none of its tensors is one of the folder of --like");
  for (const io::StoredTensor* tensor : missing) tensors.push_back(copyOf(*tensor, tensor->name, false));
  if (!missing.empty()) {
    warnings.push_back(
        formatMessage(place, "warning", "it lacks " + listed(missing) + ", which are copied from --like"));
  }
  if (!extra.empty()) {
    warnings.push_back(
        formatMessage(place, "note", "the folder of --like does not store " + listed(extra) + ", nor does the export"));
  }
  return tensors;
}

}  // namespace plait::hub
