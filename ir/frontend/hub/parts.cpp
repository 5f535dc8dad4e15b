#include "ir/frontend/hub/parts.h"

#include <algorithm>

namespace plait::hub {

Parts partsOf(const Family& family, const std::string& name, const std::vector<int64_t>& shape) {
  const auto rule = std::ranges::find_if(family.storedInParts,
                                         [&](const auto& candidate) { return name.ends_with("." + candidate.first); });
  if (rule == family.storedInParts.end()) return {{name}, shape};
  const auto& [end, partEnds] = *rule;
  const bool stacked = partEnds.at(0).find('*') != std::string::npos;
  Parts parts{{}, {shape.begin() + (stacked ? 1 : 0), shape.end()}};
  parts.shape.at(0) /= std::ssize(partEnds);
  for (int64_t index = 0; index < (stacked ? shape[0] : 1); ++index) {
    for (std::string partEnd : partEnds) {
      if (stacked) partEnd.replace(partEnd.find('*'), 1, std::to_string(index));
      parts.names.push_back(name.substr(0, name.size() - end.size()) + partEnd);
    }
  }
  return parts;
}

OutgoingTensor joinParts(std::vector<OutgoingTensor> parts, std::string name, std::vector<int64_t> shape) {
  const int64_t size = *io::countElements(parts.at(0).shape);
  return {std::move(name), std::move(shape), [parts = std::move(parts), size](int64_t first, std::span<float> out) {
            while (!out.empty()) {
              const int64_t count = std::min<int64_t>(std::ssize(out), size - first % size);
              parts[first / size].read(first % size, out.first(count));
              first += count;
              out = out.subspan(count);
            }
          }};
}

std::vector<OutgoingTensor> splitIntoParts(const Family& family, const std::vector<OutgoingTensor>& tensors) {
  std::vector<OutgoingTensor> split;
  for (const OutgoingTensor& tensor : tensors) {
    const Parts parts = partsOf(family, tensor.name, tensor.shape);
    for (int64_t start = 0; const std::string& name : parts.names) {
      OutgoingTensor& part = split.emplace_back(tensor);
      part.name = name;
      part.shape = parts.shape;
      part.read = [read = tensor.read, start](int64_t first, std::span<float> out) { read(start + first, out); };
      start += *io::countElements(parts.shape);
    }
  }
  return split;
}

}  // namespace plait::hub
