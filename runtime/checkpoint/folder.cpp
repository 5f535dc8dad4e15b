#include "runtime/checkpoint/folder.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "plait/error.h"
#include "support/bytes.h"
#include "support/io/atomic_file.h"
#include "support/io/errors.h"
#include "support/io/mapped_file.h"
#include "support/text.h"

namespace plait::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartial = ".partial";
constexpr std::string_view kComplete = ".complete";
constexpr std::array kFiles{kModelFile, kOptimizerFile, kManifestFile};

std::string join(const std::string& folder, std::string_view name) { return (fs::path(folder) / name).string(); }

bool present(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

void move(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw RunError(io::systemMessage(to, "replace it"));
}

void throwIfFailed(const std::error_code& error, const std::string& path, std::string_view action) {
  errno = error.value();
  if (error) io::throwSystemError(path, action);
}

/// Finishes a save that has been committed.
void moveUp(const std::string& directory) {
  const std::string complete = join(directory, kComplete);
  if (!present(complete)) return;
  for (const std::string_view file : kFiles) {
    if (present(join(complete, file))) move(join(complete, file), join(directory, file));
  }
  io::syncFolder(directory);
  if (rmdir(complete.c_str()) != 0) throw RunError(io::systemMessage(complete, "remove it"));
}

[[noreturn]] void refuseForeign(const std::string& directory, std::string_view found) {
  io::refuse(directory, fmt::format("this folder holds {} and is not a checkpoint, so it will not be replaced; save to "
                                    "a new or empty folder",
                                    quote(found)));
}

void makeFolders(const fs::path& path) {
  if (path.empty() || present(path)) return;
  makeFolders(path.parent_path());
  std::error_code error;
  fs::create_directory(path, error);
  throwIfFailed(error, path, "make the folder");
  io::syncFolder(path / "..");
}

void requireName(const std::string& directory) {
  if (directory.empty()) throw InputError("the name of the checkpoint's folder is empty");
}

}  // namespace

std::string currentPath(const std::string& directory, std::string_view file) {
  const std::string newer = join(join(directory, kComplete), file);
  return present(newer) ? newer : join(directory, file);
}

bool holdsCheckpoint(const std::string& directory) {
  const std::string manifest = currentPath(directory, kManifestFile);
  std::error_code error;
  if (!fs::is_regular_file(manifest, error)) return false;
  // With both other files it is ours even if it is damaged, which must be reported and not taken for a fresh start.
  if (present(currentPath(directory, kModelFile)) && present(currentPath(directory, kOptimizerFile))) return true;
  return looksLikeManifest(asText(io::MappedFile::open(manifest)->bytes()));
}

Manifest manifestOf(const std::string& directory) {
  if (!present(directory)) io::refuse(directory, "there is no such checkpoint");
  if (!holdsCheckpoint(directory)) {
    io::refuse(directory, fmt::format("this is not a checkpoint, which is a folder with Plait's {}; --weights takes "
                                      "weights alone",
                                      kManifestFile));
  }
  return readManifest(currentPath(directory, kManifestFile));
}

void requireReplaceable(const std::string& directory) {
  requireName(directory);
  fs::path existing = directory;
  while (!existing.empty() && !present(existing) && existing != existing.parent_path())
    existing = existing.parent_path();
  if (existing.empty()) existing = ".";
  std::error_code error;
  if (!fs::is_directory(existing, error))
    io::refuse(existing.string(), "this is a file, and a checkpoint needs a folder");
  if (access(existing.c_str(), W_OK | X_OK) != 0) io::throwSystemError(existing.string(), "write a checkpoint there");
  if (!present(directory) || holdsCheckpoint(directory)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
    const std::string name = entry.path().filename();
    if (name != kPartial && name != "lost+found") refuseForeign(directory, name);
  }
  throwIfFailed(error, directory, "list the folder");
}

Replacement::Replacement(std::string directory) : directory_(std::move(directory)) {
  requireName(directory_);
  if (!holdsCheckpoint(directory_)) {
    for (const std::string_view file : kFiles) {
      if (present(join(directory_, file))) refuseForeign(directory_, file);
    }
  }
  makeFolders(directory_);
  moveUp(directory_);
  const std::string partial = join(directory_, kPartial);
  std::error_code error;
  fs::remove_all(partial, error);
  throwIfFailed(error, partial, "remove it");
  makeFolders(partial);
}

Replacement::~Replacement() {
  std::error_code ignored;  // The next save tries again.
  fs::remove_all(join(directory_, kPartial), ignored);
}

std::string Replacement::pathOf(std::string_view file) const { return join(join(directory_, kPartial), file); }

void Replacement::commit() {
  move(join(directory_, kPartial), join(directory_, kComplete));
  io::syncFolder(directory_);
  moveUp(directory_);
}

}  // namespace plait::checkpoint
