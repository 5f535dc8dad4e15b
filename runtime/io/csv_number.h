// Numbers as they stand in CSV cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace plait::io {

struct CsvNumber {
  double value = 0;
  std::optional<int64_t> whole;  ///< Exact, where the number is whole and fits.
  char decimalMark = 0;          ///< '.', ',' or 0 for none.
  bool mayGroup = false;         ///< As in "1,234", the mark could also separate thousands.
};

/// Takes either decimal mark, exponents, a plus or typographic minus sign, "inf", "true" and "false". NaN is no number.
std::optional<CsvNumber> parseCsvNumber(std::string_view cell);

}  // namespace plait::io
