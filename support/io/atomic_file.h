// Output that appears whole or not at all, and survives a power cut once it has appeared.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/io/descriptor.h"

namespace plait::io {

/// Writes beside `path`, and takes its place on `commit`. Without a commit, `path` stays as it was. A symbolic link
/// keeps pointing to the new file; a pipe or a device such as /dev/stdout is fed on `commit` and never replaced.
///
/// A path that cannot be written throws InputError from the constructor; a failing disk throws RunError.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  const std::string& path() const { return path_; }

  /// Writes after the last byte written so far.
  void append(std::span<const std::byte> bytes) { writeAt(size_, bytes); }
  void writeAt(int64_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  void feedStream() const;

  std::string path_;
  std::string target_;     ///< `path_` with links followed; empty for a stream.
  std::string temporary_;  ///< Empty where there is nothing to remove.
  Descriptor file_;
  int64_t size_ = 0;
};

/// Whether `path` is like /dev/stdout, which may lead to a file that holds other output and must only be added to.
bool namesStandardStream(std::string_view path);

/// Replaces `path` by `contents` through an AtomicFile.
void writeFile(const std::string& path, std::string_view contents);

/// Makes the names in a folder durable, after a rename or the creation of a file in it.
void syncFolder(const std::string& path);

}  // namespace plait::io
