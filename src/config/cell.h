#pragma once

#include <optional>
#include <string_view>

#include "util/time.h"

// Numbers and times as people and spreadsheets write them in a table's cells.
namespace cotenant {

// What a file's cells show about its locale. It settles cells such as 1,234 and 01/02/2024, which
// can be read in two ways.
struct CellStyle {
  bool decimal_point = false;
  bool decimal_comma = false;
  bool day_first = false;
  bool month_first = false;

  void learn(std::string_view cell);
};

template <typename Value>
struct CellReading {
  std::optional<Value> value;
  bool ambiguous = false;  // There is no value because there are two.
};

// A finite number, with a decimal point or comma, and perhaps separators between thousands.
CellReading<double> read_number(std::string_view cell, const CellStyle& style);

// A date and time of day, as the time since 1970 in UTC, or a time of day alone, since midnight.
CellReading<Time> read_date_time(std::string_view cell, const CellStyle& style);

// Whether the cell is like 15:46 or 15:46.7, which may be minutes and seconds.
bool is_partial_clock(std::string_view cell);

// The cell without the blanks around it, which may be no-break spaces.
std::string_view trim_cell(std::string_view cell);

}  // namespace cotenant
