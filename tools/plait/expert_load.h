// How evenly the routers of a step spread its tokens.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "plait/executor.h"

namespace plait::cli {

/// For each layer, the tokens of its busiest and of its idlest expert, as multiples of an even share.
class ExpertLoad {
 public:
  /// A layer is an output named "expert_load" or "PATH.expert_load", with the count of each expert.
  explicit ExpertLoad(const Result& result);

  // Each of these is empty for a step without such outputs.

  /// The members of a JSON object, with a comma before each.
  std::string json() const;
  /// The same members' extremes over all layers.
  std::vector<std::pair<std::string, double>> extremes() const;
  /// "  busiest expert 1.8x"
  std::string text() const;

 private:
  std::vector<double> max_;
  std::vector<double> min_;
};

}  // namespace plait::cli
