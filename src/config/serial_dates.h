#pragma once

#include <span>

// Tells a column of a spreadsheet's days from a column of seconds.
namespace cotenant {

// A spreadsheet counts days from the end of 1899. This is its number for the start of 1970.
inline constexpr double kSerialDayOf1970 = 25569;

inline constexpr double kSerialDayOf2050 = 54789;

// Whether a spreadsheet would show the number as a date from 2000 to 2049.
constexpr bool is_serial_date(double number) {
  return number >= 36526 && number < kSerialDayOf2050;
}

// Whether the numbers are all serial dates that fall on whole seconds or milliseconds, with too
// many decimals for that to be chance.
bool are_serial_dates(std::span<const double> numbers);

// Whether the numbers are more likely days than seconds: serial dates, or times of day as
// fractions.
bool look_like_days(std::span<const double> numbers, bool many_coincide);

}  // namespace cotenant
