#include "tools/plait/expert_load.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace plait::cli {

ExpertLoad::ExpertLoad(const Result& result) {
  for (const Output& output : result.outputs) {
    const Tensor& tensor = output.tensor;
    if (!("." + output.name).ends_with(".expert_load") || tensor.dtype() != DType::F32 || tensor.size() == 0) continue;
    const std::span<const float> counts = tensor.floats();
    const double even = std::accumulate(counts.begin(), counts.end(), 0.0) / static_cast<double>(counts.size());
    // A batch may be all padding.
    const auto share = [&](double count) { return std::isnormal(even) ? count / even : 0; };
    max_.push_back(share(std::ranges::max(counts)));
    min_.push_back(share(std::ranges::min(counts)));
  }
}

std::string ExpertLoad::json() const {
  if (max_.empty()) return "";
  return fmt::format(R"(, "max_expert_load": [{:.4g}], "min_expert_load": [{:.4g}])", fmt::join(max_, ", "),
                     fmt::join(min_, ", "));
}

std::vector<std::pair<std::string, double>> ExpertLoad::extremes() const {
  if (max_.empty()) return {};
  return {{"max_expert_load", std::ranges::max(max_)}, {"min_expert_load", std::ranges::min(min_)}};
}

std::string ExpertLoad::text() const {
  return max_.empty() ? "" : fmt::format("  busiest expert {:.1f}x", std::ranges::max(max_));
}

}  // namespace plait::cli
