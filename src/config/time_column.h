#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/table.h"

namespace cotenant {

// A spreadsheet counts days from the end of 1899. This is its number for the start of 1970.
inline constexpr double kSerialDayOf1970 = 25569;

// Whether a spreadsheet would show the number as a date from 2000 to 2049.
constexpr bool is_serial_date(double number) { return number >= 36526 && number < 54789; }

// Reads a table's column of times. A spreadsheet saves times as it shows them, and some of the harm
// that this does can be seen only in the whole column.
class TimeColumn {
 public:
  // With a `unit`, cells are numbers of it. Otherwise they are as for Table::timestamp().
  TimeColumn(const Table& table, Column column, std::optional<Duration> unit = std::nullopt)
      : table_(table), column_(column), unit_(unit) {}

  // Of the table's current row.
  Time read();

  // The rest describe the cells that have been read.
  const std::vector<Time>& times() const { return times_; }
  bool has_only_times_of_day() const { return times_of_day_ == times_.size(); }

  // Whether the numbers that were read as seconds are all serial dates of about one year.
  bool could_be_serial_dates() const;

  // Whether numbers that were read as seconds look more like a spreadsheet's days: its serial
  // dates, or its times of day from 0 to 1.
  bool looks_like_days() const;

  // These throw InputError if many rows share their times because digits were dropped.
  void refuse_if_cut_to_minutes() const;
  void refuse_if_cut_to_few_digits() const;

  // Throws an InputError that names the first row's line, and quotes its cell.
  [[noreturn]] void fail(const std::string& cause) const;

 private:
  bool many_coincide() const;
  bool all_near_multiples_of(Duration step, Duration tolerance) const;

  const Table& table_;
  Column column_;
  std::optional<Duration> unit_;
  std::vector<Time> times_;
  Origin first_origin_;
  std::string first_cell_;
  size_t numbers_ = 0;  // Counts of cells, by how they are written.
  size_t with_exponent_ = 0;
  size_t times_of_day_ = 0;
};

}  // namespace cotenant
