// The checksum of Plait's own files.
#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace plait {

/// To go on from earlier bytes, pass their result.
inline uint32_t crc32Of(std::span<const std::byte> bytes, uint32_t earlier = 0) {
  // For a null pointer, zlib starts anew.
  if (bytes.empty()) return earlier;
  return static_cast<uint32_t>(crc32_z(earlier, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace plait
