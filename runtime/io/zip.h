// As much of the zip format as .npz files use. Stored members are read in place, which archive libraries do not offer.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/io/mapped_file.h"

namespace plait::io {

constexpr std::string_view kZipMagic = "PK\x03\x04";

struct ZipMember {
  std::string name;
  std::span<const std::byte> bytes;  ///< As they lie in the archive.
  bool deflated = false;
  uint64_t size = 0;  ///< Expanded.
  uint32_t crc = 0;
};

/// Both throw InputError for a damaged archive.
std::vector<ZipMember> listZip(const MappedFile& archive);
std::shared_ptr<const MappedFile> inflateMember(const MappedFile& archive, const ZipMember& member);

}  // namespace plait::io
