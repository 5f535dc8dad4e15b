// Splits delimited text into records and cells.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace plait::io {

constexpr size_t kMaxCsvColumns = size_t{1} << 22;

struct CsvRecord {
  int64_t line = 0;                     ///< Where it starts, from 1.
  std::vector<std::string_view> cells;  ///< Without quotes and surrounding spaces.
};

/// A position in the text; a copy reads the same records again.
class CsvReader {
 public:
  /// A space as the delimiter stands for any run of spaces and tabs.
  CsvReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// Reads the next record that holds something, or returns false. It keeps at most `kMaxCsvColumns` + 1 cells.
  bool next(CsvRecord& record);

  char delimiter() const { return delimiter_; }
  size_t bytesLeft() const { return rest_.size(); }

 private:
  bool readLine(CsvRecord& record);
  void skipSpaces();
  std::string_view takeBareText();

  std::string_view rest_;
  char delimiter_;
  int64_t line_ = 1;
};

}  // namespace plait::io
