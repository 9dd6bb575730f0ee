#include "config/serial_dates.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <set>

#include "config/times_of_day.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

// The resolution of the times that a spreadsheet has turned into days.
struct Tick {
  double per_day;

  // Numbers that differ by a multiple of this many billionths count as one piece of evidence, since
  // evenly spaced seconds can then all fall on ticks together.
  int64_t period;
};

constexpr Tick kSecond{86'400, 1'000'000};
constexpr Tick kMillisecond{86'400'000, 10'000};

// Of the shortest text that gives the number.
int decimals_of(double number) {
  std::array<char, 400> text;
  char* const end = std::to_chars(text.begin(), text.end(), number, std::chars_format::fixed).ptr;
  return std::max(0, static_cast<int>(end - std::find(text.begin(), end, '.')) - 1);
}

// Whether the numbers, read as days, all fall on ticks to within their last decimal, beyond chance.
// So do seconds at 30 frames a second, in steps of 2,880 ticks. To rule those out, the greatest
// step that divides both a day and the numbers' differences must be within `most_step`.
bool fall_on(std::span<const double> numbers, Tick tick, int64_t most_step) {
  constexpr double kBeyondChance = 1e-6;
  constexpr double kRoundingDays = 4e-11;
  double chance = 1;
  std::set<int64_t> counted{0};
  std::optional<int64_t> first;
  int64_t step = std::llround(tick.per_day);
  for (const double number : numbers) {
    const double precision = (std::pow(10, -decimals_of(number)) + kRoundingDays) * tick.per_day;
    if (precision >= 1) continue;
    const int64_t ticks = std::llround(number * tick.per_day);
    if (std::abs(number * tick.per_day - static_cast<double>(ticks)) > precision / 2) return false;
    if (!first) first = ticks;
    step = std::gcd(step, ticks - *first);
    if (chance > kBeyondChance && counted.insert(std::llround(number * 1e9) % tick.period).second) {
      chance *= precision;
    }
  }
  return chance <= kBeyondChance && step <= most_step;
}

// For numbers in the range of serial dates, which a machine's uptime in seconds passes through too.
bool are_unlike_uptime(std::span<const double> numbers, bool many_coincide) {
  constexpr double kMostDays = 3 * 366;
  constexpr double kMostPerSecond = 10'000;
  const auto [first, last] = std::ranges::minmax(numbers);
  if (last - first > kMostDays) return false;
  if (static_cast<double>(numbers.size()) > kMostPerSecond * std::max(last - first, 1.0))
    return true;
  int decimals = 0;
  for (const double number : numbers) decimals = std::max(decimals, decimals_of(number));
  // A clock prints whole, milli-, micro- or nanoseconds, or all 12 decimals of a double.
  const bool is_of_clock = decimals % 3 == 0;
  return (!is_of_clock || last - first < 1) && (decimals >= 5 || many_coincide);
}

// As seconds, such a log would last less than one, and begin long after 0.
bool are_fractions_of_one_day(std::span<const double> numbers) {
  const auto is_whole_ms = [](double number) {
    return std::abs(std::remainder(number, 1e-3)) <= 1e-6;
  };
  if (std::ranges::all_of(numbers, is_whole_ms)) return false;
  std::vector<Time> times;
  times.reserve(numbers.size());
  for (const double number : numbers) times.push_back(std::chrono::round<Time>(number * 24h));
  if (std::ranges::max(numbers) < 1) carry_over_midnight(times);
  const auto [first, last] = std::ranges::minmax(times);
  const Duration mean_gap = (last - first) / (std::ssize(times) - 1);
  return first < 24h && last - first < 24h && time_of_day(first) > 20 * mean_gap;
}

}  // namespace

bool are_serial_dates(std::span<const double> numbers) {
  return std::ranges::all_of(numbers, is_serial_date) &&
         (fall_on(numbers, kSecond, 60) || fall_on(numbers, kMillisecond, 60'000));
}

bool look_like_days(std::span<const double> numbers, bool many_coincide) {
  if (numbers.size() < 2) return false;
  if (std::ranges::all_of(numbers, is_serial_date)) {
    return are_serial_dates(numbers) || are_unlike_uptime(numbers, many_coincide);
  }
  return fall_on(numbers, kSecond, 5) || fall_on(numbers, kMillisecond, 5) ||
         are_fractions_of_one_day(numbers);
}

}  // namespace cotenant
