#include "config/times_of_day.h"

#include <algorithm>
#include <functional>

#include "config/serial_dates.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// A longer silence around midnight is more likely the join of two logs.
constexpr Duration kLongestSilence = 1h;

// Rows that are logged as their requests end are this far out of order.
constexpr Duration kMostDisorder = 10min;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Rewrites 20231116, "16-Nov-23" and "November 16, 2023" for read_date_time(). Other text stays.
std::string with_plain_date(std::string text) {
  if (text.size() == 8 && std::ranges::all_of(text, is_digit)) {
    return text.insert(6, "-").insert(4, "-");
  }
  std::string digits = text;
  std::ranges::replace_if(digits, std::not_fn(is_digit), ' ');
  std::vector<std::string_view> numbers = split(digits, ' ');
  std::erase(numbers, std::string_view());
  if (numbers.size() != 2) return text;
  if (numbers[0].size() == 4) std::swap(numbers[0], numbers[1]);
  constexpr std::string_view kMonths[] = {"jan", "feb", "mar", "apr", "may", "jun",
                                          "jul", "aug", "sep", "oct", "nov", "dec"};
  const std::string lower = lowercase(text);
  for (size_t month = 0; month < std::size(kMonths); ++month) {
    if (lower.find(kMonths[month]) == std::string::npos) continue;
    return fmt::format("{}.{}.{}", numbers[0], month + 1, numbers[1]);
  }
  return text;
}

}  // namespace

void carry_over_midnight(std::vector<Time>& times) {
  std::vector<Time> carried = times;
  Duration days{0};
  for (size_t i = 1; i < times.size(); ++i) {
    const Duration step = times[i] - times[i - 1];
    if (std::chrono::abs(step) >= 24h - kLongestSilence) {
      days += step < 0s ? 24h : -24h;
    } else if (step < -kMostDisorder || step > 12h) {
      return;
    }
    if (std::chrono::abs(days) > 10'000 * 24h) return;
    carried[i] += days;
  }
  // The logs of whole days join at midnight too, but they also begin there.
  const auto [first, last] = std::ranges::minmax(carried);
  if (last - first >= 24h && time_of_day(first) < kLongestSilence) return;
  times = std::move(carried);
}

void DateColumn::read() {
  if (!column_) return;
  if (!table_.blank(column_) && table_.text(column_) != cell_) {
    const bool is_first = cell_.empty();
    varies_ |= !is_first;
    cell_ = table_.text(column_);
    try {
      if (!error_) day_ = read_day();
    } catch (const InputError& error) {
      error_ = error.what();
    }
    if (is_first) std::ranges::fill(days_, day_);
  }
  days_.push_back(day_);
}

std::vector<Time> DateColumn::days() const {
  if (!varies_) return {};
  if (error_) throw InputError("{}", *error_);
  return days_;
}

Time DateColumn::read_day() const {
  using std::chrono::days;
  if (const auto number = parse_number(cell_); number && is_serial_date(*number)) {
    return days(static_cast<int>(*number - kSerialDayOf1970));
  }
  // Only the table knows whether its dates have the day or the month first.
  const auto [date, ambiguous] = read_date_time(with_plain_date(cell_), {});
  if (!date && !ambiguous) {
    table_.fail(column_, fmt::format("the times of day need a date such as 2024-01-31, found '{}'",
                                     printable(cell_.substr(0, 60))));
  }
  return std::chrono::floor<days>(date ? *date : table_.timestamp(column_));
}

}  // namespace cotenant
