#include "runtime/io/csv_reader.h"

#include <algorithm>
#include <array>

namespace plait::io {
namespace {

/// Spaces, no-break spaces, a stray byte-order mark, and the end-of-file mark of DOS.
constexpr std::array<std::string_view, 7> kPadding = {" ", "\t", "\u00a0", "\u202f", "\u200b", "\ufeff", "\x1a"};

std::string_view trim(std::string_view text) {
  const auto digit = [](char c) { return c >= '0' && c <= '9'; };
  for (size_t before = 0; text.size() != before && !text.empty() && !(digit(text.front()) && digit(text.back()));) {
    before = text.size();
    for (const std::string_view padding : kPadding) {
      if (text.starts_with(padding)) text.remove_prefix(padding.size());
      if (text.ends_with(padding)) text.remove_suffix(padding.size());
    }
  }
  return text;
}

/// The index of the quote that closes the one at the start of `text`.
size_t closingQuote(std::string_view text) {
  size_t at = text.find('"', 1);
  while (at != std::string_view::npos && text.substr(at).starts_with("\"\"")) at = text.find('"', at + 2);
  return at;
}

}  // namespace

bool CsvReader::next(CsvRecord& record) {
  while (!rest_.empty()) {
    if (readLine(record)) return true;
  }
  return false;
}

void CsvReader::skipSpaces() {
  while (rest_.starts_with(' ') || (delimiter_ != '\t' && rest_.starts_with('\t'))) rest_.remove_prefix(1);
}

std::string_view CsvReader::takeBareText() {
  const auto* end = std::ranges::find_if(
      rest_, [&](char c) { return c == delimiter_ || c == '\n' || c == '\r' || (c == '\t' && delimiter_ == ' '); });
  const std::string_view text(rest_.begin(), end);
  rest_.remove_prefix(text.size());
  return text;
}

/// Returns whether the line holds something.
bool CsvReader::readLine(CsvRecord& record) {
  record.line = line_;
  record.cells.clear();
  bool filled = false, quoted = false;
  for (bool more = true; more;) {
    skipSpaces();
    const std::string_view start = rest_;
    const size_t close = start.starts_with('"') ? closingQuote(start) : std::string_view::npos;
    quoted = close != std::string_view::npos;
    if (quoted) rest_.remove_prefix(close + 1);
    std::string_view cell = trim(takeBareText());
    if (quoted) {
      // With text after the closing quote, the cell is all of it, and is refused where a number is needed.
      cell = cell.empty() ? trim(start.substr(1, close - 1)) : start.substr(0, start.size() - rest_.size());
      line_ += std::ranges::count(start.substr(0, close), '\n');
    }
    filled |= !cell.empty();
    if (record.cells.size() <= kMaxCsvColumns) record.cells.push_back(cell);
    if (delimiter_ == ' ') skipSpaces();
    more = !rest_.empty() && rest_[0] != '\n' && rest_[0] != '\r';
    if (more && delimiter_ != ' ') rest_.remove_prefix(1);
  }
  if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
  ++line_;
  // A lone "" is how a file of one column shows an empty cell.
  return filled || (quoted && record.cells.size() == 1);
}

}  // namespace plait::io
