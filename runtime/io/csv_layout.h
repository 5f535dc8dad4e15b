// Finds the table in a CSV file as people save it: its delimiter, its header and its first row.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtime/io/csv_reader.h"
#include "support/io/mapped_file.h"

namespace plait::io {

struct CsvLayout {
  CsvReader rows;  ///< At the first row of data.
  std::optional<CsvRecord> header;
  CsvRecord firstRow;
};

/// `file` holds UTF-8. A line with one of the `names` in it is a header, whatever else it holds. Throws InputError if
/// there is no table.
CsvLayout findCsvLayout(const MappedFile& file, std::span<const std::string> names);

/// Whether the line is no row, but a remark that starts with '#' or the fence of a Markdown block.
bool isCsvComment(const CsvRecord& record);

}  // namespace plait::io
