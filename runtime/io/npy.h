// Reads NumPy's .npy files and .npz archives of them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/io/stored_tensor.h"

namespace plait::io {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The array in `bytes`, a part of `file`. Throws InputError unless it is whole and of a plain numeric type.
StoredTensor parseNpy(const std::shared_ptr<const MappedFile>& file, std::span<const std::byte> bytes,
                      const std::string& name);

/// The arrays of an archive that have one of the `wanted` names, or its only one. Compressed ones are expanded into
/// scratch files. `allNames` receives the names of all arrays.
TensorSet parseNpz(const std::shared_ptr<const MappedFile>& file, std::span<const std::string> wanted,
                   std::vector<std::string>& allNames);

}  // namespace plait::io
