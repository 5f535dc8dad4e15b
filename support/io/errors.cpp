#include "support/io/errors.h"

#include <cerrno>
#include <system_error>

#include "plait/error.h"
#include "support/text.h"

namespace plait::io {

std::string systemMessage(std::string_view path, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  return printable(path) + ": error: cannot " + std::string(action) + ": " + reason;
}

void throwSystemError(std::string_view path, std::string_view action) {
  switch (errno) {
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case EACCES:
    case EPERM:
    case EROFS:
    case ELOOP:
    case ENAMETOOLONG: throw InputError(systemMessage(path, action));
    default: throw RunError(systemMessage(path, action));
  }
}

void refuse(std::string_view place, std::string_view message) {
  throw InputError(printable(place) + ": error: " + std::string(message));
}

}  // namespace plait::io
