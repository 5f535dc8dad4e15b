// Text as bytes, and bytes as text.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace plait {

inline std::span<const std::byte> asBytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace plait
