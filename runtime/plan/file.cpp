// The header is a signature (8 bytes), the version (4), the CRC-32 of the body (4) and the body's length (8), little-
// endian. In the body, integers are LEB128 (zigzag if signed), a list is its length and then its elements, and a
// structure likewise its fields.
#include "runtime/plan/file.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <concepts>
#include <cstring>
#include <utility>

#include "plait/error.h"
#include "runtime/plan/fields.h"
#include "support/crc32.h"
#include "support/text.h"

namespace plait::plan {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kSignature = {'\x89', 'P', 'L', 'A', 'I', 'T', '\r', '\n'};

struct Header {
  std::array<char, 8> signature = kSignature;
  uint32_t version = kFormatVersion;
  uint32_t checksum = 0;
  uint64_t bodyBytes = 0;
};

template <class T>
concept Enum = std::is_enum_v<T>;

class Writer {
 public:
  explicit Writer(std::vector<std::byte>& bytes) : bytes_(bytes) {}

  template <std::integral T>
  void write(T value) {
    if constexpr (std::is_signed_v<T>) {
      const int64_t wide = value;
      number(static_cast<uint64_t>(wide) << 1 ^ static_cast<uint64_t>(wide >> 63));
    } else {
      number(value);
    }
  }
  template <Enum T>
  void write(T value) {
    if (value > kLast<T>) throw InternalError("an enumerator is missing from runtime/plan/fields.h");
    number(static_cast<uint64_t>(value));
  }
  void write(Extent extent) { number(static_cast<uint64_t>(extent)); }
  void write(double value) { number(__builtin_bswap64(std::bit_cast<uint64_t>(value))); }  // Round values are short.
  void write(const ExtentTable& table) { write(table.nodes()); }
  void write(const Structure auto& value) {
    std::apply(
        [&](const auto&... fields) {
          number(sizeof...(fields));
          (write(fields), ...);
        },
        Fields<std::remove_cvref_t<decltype(value)>>::of(value));
  }
  void write(const std::string& text) {
    number(text.size());
    const auto raw = std::as_bytes(std::span(text));
    bytes_.insert(bytes_.end(), raw.begin(), raw.end());
  }
  template <class T>
  void write(const std::vector<T>& list) {
    number(list.size());
    for (const T& element : list) write(element);
  }
  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }
  void write(const Operation& operation) {
    number(operation.index());
    std::visit([&](const auto& op) { write(op); }, operation);
  }

 private:
  [[gnu::noinline]] void number(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<std::byte>(value | 0x80));
    bytes_.push_back(static_cast<std::byte>(value));
  }

  std::vector<std::byte>& bytes_;
};

class Reader {
 public:
  Reader(std::span<const std::byte> bytes, const std::string& name) : rest_(bytes), name_(name) {}

  template <std::integral T>
  void read(T& value) {
    if constexpr (std::is_signed_v<T>) {
      const uint64_t zigzag = number(std::numeric_limits<std::make_unsigned_t<T>>::max());
      value = static_cast<T>(zigzag >> 1 ^ -(zigzag & 1));
    } else {
      value = static_cast<T>(number(std::numeric_limits<T>::max()));
    }
  }
  template <Enum T>
  void read(T& value) {
    value = static_cast<T>(known(static_cast<uint64_t>(kLast<T>)));
  }
  void read(Extent& extent) { extent = static_cast<Extent>(number(UINT32_MAX)); }
  void read(double& value) { value = std::bit_cast<double>(__builtin_bswap64(number(UINT64_MAX))); }
  void read(ExtentTable& table) {
    std::vector<ExtentNode> nodes;
    read(nodes);
    for (uint32_t index = 0; const ExtentNode& node : nodes) {
      if (table.insert(node) != static_cast<Extent>(index++)) fail("an extent stands twice");
    }
  }
  template <Structure T>
  void read(T& value) {
    std::apply(
        [&](auto&... fields) {
          // Those that an older plan lacks keep their defaults.
          uint64_t count = known(sizeof...(fields));
          ((count > 0 ? (--count, read(fields)) : void()), ...);
        },
        Fields<T>::of(value));
  }
  void read(std::string& text) {
    const size_t count = length();
    text.assign(reinterpret_cast<const char*>(rest_.data()), count);
    rest_ = rest_.subspan(count);
  }
  template <class T>
  void read(std::vector<T>& list) {
    list.resize(length());
    for (T& element : list) read(element);
  }
  template <class T>
  void read(std::optional<T>& value) {
    if (number(1) != 0) read(*(value = T{}));
  }
  void read(Operation& operation) {
    constexpr size_t kCount = std::variant_size_v<Operation>;
    const uint64_t which = known(kCount - 1);
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      ((which == Index ? read(operation.emplace<Index>()) : void()), ...);
    }(std::make_index_sequence<kCount>());
  }

  void finish() const {
    if (!rest_.empty()) fail("bytes follow its last field");
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const {
    throw InputError(fmt::format("{}: the plan is damaged: {}", printable(name_), problem));
  }

  [[gnu::noinline]] uint64_t number(uint64_t highest) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint64_t>(rest_.front());
      rest_ = rest_.subspan(1);
      value |= (byte & 0x7F) << shift;
      if (byte >= 0x80) continue;
      if (value > highest) fail(fmt::format("a field holds {}, and may hold at most {}", value, highest));
      return value;
    }
    fail("a number does not end");
  }

  /// A number that later releases may raise.
  [[gnu::noinline]] uint64_t known(uint64_t highest) {
    const uint64_t value = number(UINT64_MAX);
    if (value <= highest) return value;
    throw InputError(printable(name_) + ": the plan was made by a later Plait; compile it again, or upgrade Plait");
  }

  /// Every element takes a byte, which bounds what a wrong length can allocate.
  size_t length() {
    const uint64_t count = number(UINT64_MAX);
    if (count > rest_.size()) fail("a list is longer than the file");
    return count;
  }

  std::span<const std::byte> rest_;
  const std::string& name_;
};

}  // namespace

std::vector<std::byte> serialize(const Plan& plan) {
  std::vector<std::byte> bytes(sizeof(Header));
  Writer(bytes).write(plan);
  const auto body = std::span(bytes).subspan(sizeof(Header));
  const Header header{.checksum = crc32Of(body), .bodyBytes = body.size()};
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

uint32_t checksum(Plan plan) {
  plan.warnings.clear();
  plan.cluster.clear();
  plan.compiler.clear();
  const std::vector<std::byte> bytes = serialize(plan);
  return crc32Of(std::span(bytes).subspan(sizeof(Header)));
}

bool hasPlanSignature(std::span<const std::byte> bytes) {
  return bytes.size() >= kSignature.size() && std::memcmp(bytes.data(), kSignature.data(), kSignature.size()) == 0;
}

Plan deserialize(std::span<const std::byte> bytes, const std::string& name) {
  const auto error = [&](const std::string& problem) { return InputError(printable(name) + ": " + problem); };
  if (!hasPlanSignature(bytes)) throw error("this is not a plan; 'plait compile' makes one from a model");
  if (bytes.size() < sizeof(Header)) throw error("the plan is damaged: it ends within its header");
  Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version != kFormatVersion) {
    throw error(
        fmt::format("the plan has format {}, and this Plait reads format {}; compile it again, or upgrade Plait",
                    header.version, kFormatVersion));
  }
  const auto body = bytes.subspan(sizeof(Header));
  if (body.size() != header.bodyBytes) {
    throw error(fmt::format("the plan is damaged: found {} bytes after its header, expected {}", body.size(),
                            header.bodyBytes));
  }
  if (crc32Of(body) != header.checksum) throw error("the plan is damaged: its checksum does not match");
  Plan plan;
  Reader reader(body, name);
  reader.read(plan);
  reader.finish();
  return plan;
}

}  // namespace plait::plan
