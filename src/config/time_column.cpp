#include "config/time_column.h"

#include <algorithm>
#include <cmath>

#include "config/serial_dates.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDay = 24h;
constexpr double kMostSeconds = 4e9;

bool is_clock_or_date(std::string_view cell) {
  const auto count = [&](char c) { return std::ranges::count(cell, c); };
  return count(':') > 0 || count('/') == 2 || count('-') == 2 || count('.') == 2;
}

}  // namespace

Time TimeColumn::read() {
  const std::string_view cell = table_.text(column_);
  if (times_.empty()) {
    first_origin_ = table_.origin();
    first_cell_ = cell.substr(0, 60);
  }
  Time time{0};
  if (unit_) {
    const double units = table_.number(column_, 0, kMostSeconds / to_seconds(*unit_));
    const double whole = std::floor(units);
    time = std::llround(whole) * *unit_ + Duration(std::llround((units - whole) * unit_->count()));
  } else {
    time = table_.timestamp(column_);
  }
  const bool is_number = unit_ || !is_clock_or_date(cell);
  numbers_ += is_number;
  with_exponent_ += is_number && cell.find_first_of("eE") != std::string_view::npos;
  times_of_day_ += is_number ? unit_ == kDay && time < kDay : cell.find(':') <= 2;
  if (is_number && !unit_ && possible_days_.size() == times_.size() && time >= 0s &&
      to_seconds(time) < kSerialDayOf2050) {
    possible_days_.push_back(table_.number(column_));
  } else {
    possible_days_.clear();
  }
  return times_.emplace_back(time);
}

void TimeColumn::add_days(const std::vector<Time>& days) {
  if (days.empty()) return;
  std::ranges::transform(times_, days, times_.begin(), std::plus<>());
  times_of_day_ = 0;
}

bool TimeColumn::many_coincide() const {
  std::vector<Time> sorted = times_;
  std::ranges::sort(sorted);
  return 3 * std::ranges::unique(sorted).size() > sorted.size();
}

bool TimeColumn::all_near_multiples_of(Duration step, Duration tolerance) const {
  return std::ranges::all_of(times_, [&](Time time) {
    return (std::chrono::abs(time) + tolerance) % step <= 2 * tolerance;
  });
}

bool TimeColumn::has_serial_dates() const { return are_serial_dates(possible_days_); }

bool TimeColumn::looks_like_days() const {
  return !possible_days_.empty() && look_like_days(possible_days_, many_coincide());
}

void TimeColumn::refuse_if_cut_to_minutes() const {
  const bool in_days = unit_ == kDay;
  if (numbers_ > 0 && !in_days) return;
  // A spreadsheet saves days to five decimals unless it is told otherwise.
  if (!all_near_multiples_of(1min, in_days ? 500ms : 0ms) || !many_coincide()) return;
  fail(
      "the times have no seconds, so many rows fall on one instant. A spreadsheet drops what it "
      "does not show: use the original file, or format the column as yyyy-mm-dd hh:mm:ss.000");
}

void TimeColumn::refuse_if_cut_to_few_digits() const {
  if (times_.empty() || with_exponent_ < times_.size() || times_.front() < 1000 * kDay) return;
  if (!all_near_multiples_of(100s, 1ms) || !many_coincide()) return;
  fail(
      "the times have lost their last digits to scientific notation. A spreadsheet drops what it "
      "does not show: use the original file, or format the column as a number");
}

void TimeColumn::fail(const std::string& cause) const {
  throw InputError("{}: column '{}': found '{}': {}", first_origin_.text(),
                   printable(table_.name_of(column_)), printable(first_cell_), cause);
}

}  // namespace cotenant
