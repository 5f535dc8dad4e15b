// Parameters that a family's files hold in parts, such as one matrix for each expert.
#pragma once

#include <string>
#include <vector>

#include "ir/frontend/hub/family.h"
#include "ir/frontend/hub/weights.h"

namespace plait::hub {

/// Tensors of one shape that make up a parameter when they are laid end to end.
struct Parts {
  std::vector<std::string> names;
  std::vector<int64_t> shape;
};

/// How the family's files hold a parameter. Most are one part with their own name.
Parts partsOf(const Family& family, const std::string& name, const std::vector<int64_t>& shape);

/// `parts` have one size.
OutgoingTensor joinParts(std::vector<OutgoingTensor> parts, std::string name, std::vector<int64_t> shape);

/// The tensors as the family's files hold them.
std::vector<OutgoingTensor> splitIntoParts(const Family& family, const std::vector<OutgoingTensor>& tensors);

}  // namespace plait::hub
