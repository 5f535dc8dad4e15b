// Errors that name a file.
#pragma once

#include <string>
#include <string_view>

namespace plait::io {

/// "PATH: error: cannot ACTION: " and the text of `errno`.
std::string systemMessage(std::string_view path, std::string_view action);

/// Throws `systemMessage`: as InputError where `errno` blames the path that the user gave, else as RunError.
[[noreturn]] void throwSystemError(std::string_view path, std::string_view action);

/// Throws InputError "PLACE: error: MESSAGE".
[[noreturn]] void refuse(std::string_view place, std::string_view message);

}  // namespace plait::io
