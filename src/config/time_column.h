#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/table.h"

namespace cotenant {

// Reads a table's column of times. A spreadsheet saves times as it shows them, and some of the harm
// that this does can be seen only in the whole column.
class TimeColumn {
 public:
  // With a `unit`, cells are numbers of it. Otherwise they are as for Table::timestamp().
  TimeColumn(const Table& table, Column column, std::optional<Duration> unit = std::nullopt)
      : table_(table), column_(column), unit_(unit) {}

  // Of the table's current row.
  Time read();

  // Puts each time of day that has been read on its day. `days` has one for each, or is empty.
  void add_days(const std::vector<Time>& days);

  // The rest describe the cells that have been read.
  const std::vector<Time>& times() const { return times_; }
  bool has_only_times_of_day() const { return times_of_day_ == times_.size(); }

  // Of numbers that were read as seconds: whether their digits prove them a spreadsheet's serial
  // dates, and whether they are more likely days than seconds.
  bool has_serial_dates() const;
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
  std::vector<double> possible_days_;  // All the cells as numbers, or none if one cannot be days.
  Origin first_origin_;
  std::string first_cell_;
  size_t numbers_ = 0;  // Counts of cells, by how they are written.
  size_t with_exponent_ = 0;
  size_t times_of_day_ = 0;
};

}  // namespace cotenant
