#include "runtime/io/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "plait/error.h"
#include "support/bytes.h"
#include "support/io/errors.h"
#include "support/text.h"

namespace plait::io {
namespace {

// Offsets in the records are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr uint64_t kSeeZip64 = 0xffffffff;

/// Reads fields, checking that they lie in the file.
class Fields {
 public:
  explicit Fields(const MappedFile& file) : file_(file) {}

  [[noreturn]] void fail() const { refuse(file_.path(), "the zip archive is cut off or damaged"); }

  std::span<const std::byte> range(uint64_t at, uint64_t count) const {
    const std::span<const std::byte> all = file_.bytes();
    if (at > all.size() || count > all.size() - at) fail();
    return all.subspan(at, count);
  }

  uint64_t number(uint64_t at, size_t width) const {
    uint64_t value = 0;
    std::memcpy(&value, range(at, width).data(), width);
    return value;
  }

  bool has(uint64_t at, std::string_view signature) const { return asText(range(at, signature.size())) == signature; }

 private:
  const MappedFile& file_;
};

struct Directory {
  uint64_t entries = 0;
  uint64_t start = 0;
};

Directory findDirectory(const Fields& fields, std::string_view text) {
  constexpr size_t kLongestEnd = 22 + 0xffff, kLocatorBytes = 20;
  const size_t from = text.size() - std::min(text.size(), kLongestEnd);
  const size_t found = text.substr(from).rfind("PK\x05\x06");
  if (found == std::string_view::npos) fields.fail();
  const uint64_t end = from + found;
  if (end < kLocatorBytes || !fields.has(end - kLocatorBytes, "PK\x06\x07")) {
    return {fields.number(end + 10, 2), fields.number(end + 16, 4)};
  }
  const uint64_t end64 = fields.number(end - kLocatorBytes + 8, 8);
  if (!fields.has(end64, "PK\x06\x06")) fields.fail();
  return {fields.number(end64 + 32, 8), fields.number(end64 + 48, 8)};
}

/// Replaces each of `values` that did not fit in 32 bits from the extra fields between `at` and `end`.
void widenFields(const Fields& fields, uint64_t at, uint64_t end, std::initializer_list<uint64_t*> values) {
  while (at + 4 <= end && fields.number(at, 2) != 1) at += 4 + fields.number(at + 2, 2);
  at += 4;
  for (uint64_t* value : values) {
    if (*value != kSeeZip64) continue;
    if (at + 8 > end) fields.fail();
    *value = fields.number(at, 8);
    at += 8;
  }
}

}  // namespace

std::vector<ZipMember> listZip(const MappedFile& archive) {
  const Fields fields(archive);
  auto [entries, at] = findDirectory(fields, asText(archive.bytes()));
  std::vector<ZipMember> members;
  for (; entries > 0; --entries) {
    if (!fields.has(at, "PK\x01\x02")) fields.fail();
    const uint64_t method = fields.number(at + 10, 2), nameBytes = fields.number(at + 28, 2);
    ZipMember member{.name = std::string(asText(fields.range(at + 46, nameBytes))),
                     .deflated = method == Z_DEFLATED,
                     .size = fields.number(at + 24, 4),
                     .crc = static_cast<uint32_t>(fields.number(at + 16, 4))};
    if ((method != 0 && !member.deflated) || (fields.number(at + 8, 2) & 1) != 0) {
      refuse(archive.path(), quote(member.name) + " is encrypted, or compressed by another method than deflate");
    }
    uint64_t packed = fields.number(at + 20, 4), local = fields.number(at + 42, 4);
    const uint64_t extra = at + 46 + nameBytes, extraEnd = extra + fields.number(at + 30, 2);
    widenFields(fields, extra, extraEnd, {&member.size, &packed, &local});
    if (!fields.has(local, kZipMagic)) fields.fail();
    member.bytes = fields.range(local + 30 + fields.number(local + 26, 2) + fields.number(local + 28, 2), packed);
    members.push_back(std::move(member));
    at = extraEnd + fields.number(at + 32, 2);
  }
  return members;
}

std::shared_ptr<const MappedFile> inflateMember(const MappedFile& archive, const ZipMember& member) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw RunError("zlib did not start");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, &inflateEnd);
  ScratchFile expanded(archive.path());
  std::vector<Bytef> buffer(kPieceBytes);
  std::span<const std::byte> rest = member.bytes;
  uLong crc = 0;
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= member.size) {
    if (stream.avail_in == 0) {
      archive.release();
      stream.next_in = reinterpret_cast<const Bytef*>(rest.data());
      stream.avail_in = std::min(rest.size(), kPieceBytes);
      rest = rest.subspan(stream.avail_in);
    }
    stream.next_out = buffer.data();
    stream.avail_out = buffer.size();
    status = inflate(&stream, Z_NO_FLUSH);
    const std::span piece(buffer.data(), buffer.size() - stream.avail_out);
    crc = crc32(crc, piece.data(), piece.size());
    expanded.append(std::as_bytes(piece));
  }
  if (status != Z_STREAM_END || stream.total_out != member.size || crc != member.crc) {
    refuse(archive.path(), quote(member.name) + " is damaged: it does not expand to its size and checksum");
  }
  return expanded.finish();
}

}  // namespace plait::io
