#include "runtime/io/encoding.h"

#include <iconv.h>

#include <cerrno>

#include "plait/error.h"
#include "support/bytes.h"
#include "support/io/errors.h"

namespace plait::io {
namespace {

/// The name that iconv has for the text's encoding, or null where its bytes can be read as they are.
const char* wideEncoding(std::string_view text) {
  if (text.starts_with(std::string_view("\xff\xfe\0\0", 4))) return "UTF-32";
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return "UTF-16";
  if (text.size() < 4 || (text[0] == 0) == (text[1] == 0) || (text[0] == 0) != (text[2] == 0)) return nullptr;
  return text[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

}  // namespace

std::shared_ptr<const MappedFile> decodeText(const std::shared_ptr<const MappedFile>& file) {
  const std::string_view text = asText(file->bytes());
  const char* encoding = wideEncoding(text);
  if (encoding == nullptr) return file;
  iconv_t opened = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1) throw RunError(systemMessage(file->path(), "convert to UTF-8"));
  const std::unique_ptr<void, decltype(&::iconv_close)> converter(opened, &::iconv_close);
  ScratchFile decoded(file->path());
  std::string buffer(size_t{1} << 20, '\0');
  char* in = const_cast<char*>(text.data());
  for (size_t left = text.size(); left > 0; file->release()) {
    char* out = buffer.data();
    size_t room = buffer.size();
    if (::iconv(converter.get(), &in, &left, &out, &room) == static_cast<size_t>(-1) && errno != E2BIG) {
      refuse(file->path(), "byte " + std::to_string(text.size() - left) + " is not valid " + encoding);
    }
    decoded.append(asBytes({buffer.data(), out}));
  }
  return decoded.finish();
}

}  // namespace plait::io
