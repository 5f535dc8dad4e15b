#include "runtime/cuda/kernels/disk_cache.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdlib>

#include "plait/error.h"
#include "support/hash.h"
#include "support/io/atomic_file.h"
#include "support/io/mapped_file.h"

namespace plait::cuda {
namespace {

std::string folderFrom(const char* variable, const char* suffix) {
  const char* value = std::getenv(variable);
  return value && *value ? std::string(value) + suffix : "";
}

/// A file is this line, the whole key and the value, so neither damage nor two keys with one hash can mislead.
std::string headerOf(std::string_view key, std::string_view value) {
  return fmt::format("plait-cache {:016x} {:016x}\n", key.size(), hashOf(value));
}

/// A failure shows when the file is written.
void makeFolders(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), S_IRWXU);
  }
}

}  // namespace

DiskCache::DiskCache() : folder_(folderFrom("PLAIT_CACHE_DIR", "")) {
  if (folder_.empty()) folder_ = folderFrom("XDG_CACHE_HOME", "/plait");
  if (folder_.empty()) folder_ = folderFrom("HOME", "/.cache/plait");
}

std::string DiskCache::pathOf(std::string_view key) const { return fmt::format("{}/{:016x}", folder_, hashOf(key)); }

std::optional<std::string> DiskCache::read(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const auto file = io::MappedFile::open(pathOf(key));
    const std::string_view text(reinterpret_cast<const char*>(file->bytes().data()), file->bytes().size());
    const size_t headerBytes = headerOf(key, "").size();
    if (text.size() < headerBytes + key.size() || text.substr(headerBytes, key.size()) != key) return std::nullopt;
    const std::string_view value = text.substr(headerBytes + key.size());
    return text.starts_with(headerOf(key, value)) ? std::optional(std::string(value)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::write(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    makeFolders(pathOf(key));
    io::writeFile(pathOf(key), headerOf(key, value).append(key).append(value));
  } catch (const Error&) {
    return;
  }
}

}  // namespace plait::cuda
