// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"). A block depends on its key and counter
// alone, so any device can draw any element's number.
#pragma once

#include <array>
#include <cstdint>

namespace plait {

/// The block with the counter (`block`, `stream`). Each 64-bit number goes low word first. A named thing takes the
/// `hashOf` its name as its stream.
constexpr std::array<uint32_t, 4> philox(uint64_t key, uint64_t block, uint64_t stream) {
  auto k0 = static_cast<uint32_t>(key);
  auto k1 = static_cast<uint32_t>(key >> 32);
  auto c0 = static_cast<uint32_t>(block);
  auto c1 = static_cast<uint32_t>(block >> 32);
  auto c2 = static_cast<uint32_t>(stream);
  auto c3 = static_cast<uint32_t>(stream >> 32);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const uint64_t p0 = uint64_t{0xD2511F53} * c0;
    const uint64_t p1 = uint64_t{0xCD9E8D57} * c2;
    c0 = static_cast<uint32_t>(p1 >> 32) ^ c1 ^ k0;
    c1 = static_cast<uint32_t>(p1);
    c2 = static_cast<uint32_t>(p0 >> 32) ^ c3 ^ k1;
    c3 = static_cast<uint32_t>(p0);
    k0 += 0x9E3779B9;
    k1 += 0xBB67AE85;
  }
  return {c0, c1, c2, c3};
}

/// A word's top 24 bits as a number in [0, 1).
constexpr float unitInterval(uint32_t word) { return static_cast<float>(static_cast<int32_t>(word >> 8)) * 0x1p-24F; }

}  // namespace plait
