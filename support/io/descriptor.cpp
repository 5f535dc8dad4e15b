#include "support/io/descriptor.h"

#include <unistd.h>

#include <cerrno>

#include "plait/error.h"
#include "support/io/errors.h"

namespace plait::io {

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

void Descriptor::write(std::span<const std::byte> bytes, std::string_view path) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw RunError(systemMessage(path, "write"));
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void Descriptor::writeAt(int64_t offset, std::span<const std::byte> bytes, std::string_view path) const {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(fd_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw RunError(systemMessage(path, "write"));
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void Descriptor::sync(std::string_view path) const {
  // EINVAL: the file system has nothing to sync, as some network ones say of folders.
  if (::fsync(fd_) != 0 && errno != EINVAL) throw RunError(systemMessage(path, "write"));
}

}  // namespace plait::io
