// A model's layers, in few enough lines to read.
#pragma once

#include <string>
#include <vector>

namespace plait {

/// Layers' paths in at most `most` lines, as deep as then fits: "wte", "h.0 … h.5", "ln_f".
std::vector<std::string> outline(const std::vector<std::string>& layers, size_t most);

}  // namespace plait
