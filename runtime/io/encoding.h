// Text files in other encodings.
#pragma once

#include <memory>

#include "support/io/mapped_file.h"

namespace plait::io {

/// A scratch copy in UTF-8 if `file` is UTF-16 or UTF-32, else `file`.
std::shared_ptr<const MappedFile> decodeText(const std::shared_ptr<const MappedFile>& file);

}  // namespace plait::io
