// An open file descriptor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace plait::io {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  /// These throw RunError, naming `path`.
  void write(std::span<const std::byte> bytes, std::string_view path) const;
  void writeAt(int64_t offset, std::span<const std::byte> bytes, std::string_view path) const;
  void sync(std::string_view path) const;

 private:
  int fd_;
};

}  // namespace plait::io
