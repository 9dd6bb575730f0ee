#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/table.h"

// Finds the days that a log's times of day belong to.
namespace cotenant {

// The time since the last midnight, also of a time before 0.
constexpr Duration time_of_day(Time time) {
  return time - std::chrono::floor<std::chrono::days>(time);
}

// Adds a day wherever the times, in the order of their rows, pass midnight. It changes nothing if
// they could as well be several logs of one day.
void carry_over_midnight(std::vector<Time>& times);

// Reads a column of dates that stands beside a column of times of day.
class DateColumn {
 public:
  DateColumn(const Table& table, Column column) : table_(table), column_(column) {}

  // Of the table's current row. A blank cell repeats the one above.
  void read();

  // The start of each row's day. Empty if the rows all have one date, however that is written.
  // Otherwise it throws InputError if a cell was no date.
  std::vector<Time> days() const;

 private:
  Time read_day() const;

  const Table& table_;
  Column column_;
  std::string cell_;
  Time day_{0};
  std::vector<Time> days_;
  bool varies_ = false;
  std::optional<std::string> error_;
};

}  // namespace cotenant
