#include "config/cell.h"

#include <algorithm>
#include <string>
#include <utility>

#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono;

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNoBreakSpace = "\u00A0";

// The number with an ASCII sign, and every separator that can only stand between thousands as "_".
std::string plain_number(std::string_view cell) {
  static constexpr std::pair<std::string_view, char> kForms[] = {
      {"\u2212", '-'}, {kNoBreakSpace, '_'}, {"\u202F", '_'}, {"\u2009", '_'},
      {"\u2019", '_'}, {"'", '_'},           {" ", '_'}};
  std::string text(cell);
  for (const auto& [form, plain] : kForms) {
    for (size_t at = 0; (at = text.find(form, at)) != std::string::npos;) {
      text.replace(at, form.size(), 1, plain);
    }
  }
  return text;
}

std::optional<double> with_decimal_mark(std::string text, char mark) {
  const size_t start = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const size_t end = std::min(text.find(mark), text.size());
  if (const size_t first = text.find_first_not_of(kDigits, start);
      first < end && std::string_view(",._").find(text[first]) != std::string_view::npos) {
    const char separator = text[first];
    if (first == start || first > start + 3 || text[start] == '0' || (end - first) % 4 != 0) {
      return std::nullopt;
    }
    for (size_t i = end; i > first; i -= 4) {
      if (text[i - 4] != separator || text.find_first_not_of(kDigits, i - 3) < i) return {};
      text.erase(i - 4, 1);
    }
  }
  if (mark == ',') {
    if (text.find('.') != std::string::npos) return std::nullopt;
    std::ranges::replace(text, ',', '.');
  }
  return parse_number(text);
}

// Reads the parts of a date and time from the left.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool done() const { return rest_.empty(); }

  bool take(std::string_view word) {
    if (lowercase(rest_.substr(0, word.size())) != word) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // The next character if it is one of these, or else zero.
  char take_one_of(std::string_view characters) {
    if (done() || characters.find(rest_[0]) == std::string_view::npos) return 0;
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  std::string_view digits(size_t most = SIZE_MAX) {
    const size_t count = std::min({rest_.find_first_not_of(kDigits), rest_.size(), most});
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  // -1 if there is none.
  int number(size_t most_digits) {
    return static_cast<int>(parse_integer(digits(most_digits)).value_or(-1));
  }

 private:
  std::string_view rest_;
};

struct DateParts {
  int first, second, third;
  char separator;
};

std::optional<DateParts> take_date(Scanner& scanner) {
  Scanner ahead = scanner;
  DateParts parts{};
  parts.first = ahead.number(4);
  parts.separator = ahead.take_one_of("-/.");
  parts.second = ahead.number(2);
  if (parts.separator == 0 || ahead.take_one_of("-/.") != parts.separator) return std::nullopt;
  parts.third = ahead.number(4);
  if (std::min({parts.first, parts.second, parts.third}) < 0) return std::nullopt;
  scanner = ahead;
  return parts;
}

CellReading<Time> date_of(const DateParts& parts, const CellStyle& style) {
  int y = parts.first, m = parts.second, d = parts.third;
  if (parts.first <= 31) {
    bool day_first = parts.separator == '.' || parts.first > 12;
    if (!day_first && parts.second <= 12 && parts.first != parts.second) {
      if (style.day_first == style.month_first) return {.ambiguous = true};
      day_first = style.day_first;
    }
    y = parts.third < 100 ? 2000 + parts.third : parts.third;
    m = day_first ? parts.second : parts.first;
    d = day_first ? parts.first : parts.second;
  }
  const year_month_day date = year(y) / m / d;
  if (d > 31 || !date.ok() || y < 1970 || y > 2200) return {};
  return {sys_days(date).time_since_epoch()};
}

std::optional<Duration> take_time_of_day(Scanner& scanner) {
  int hour = scanner.number(2);
  if (hour < 0 || !scanner.take(":")) return std::nullopt;
  const int minute = scanner.number(2);
  const int second = scanner.take(":") ? scanner.number(2) : 0;
  if (hour > 24 || minute < 0 || minute > 59 || second < 0 || second > 60) return std::nullopt;
  std::string fraction(scanner.take_one_of(".,") != 0 ? scanner.digits() : "");
  fraction.resize(9, '0');
  if (!scanner.take(" ")) scanner.take("\u202F");
  if (scanner.take("am")) hour %= 12;
  if (scanner.take("pm")) hour = hour % 12 + 12;
  return hours(hour) + minutes(minute) + seconds(second) + Duration(*parse_integer(fraction));
}

std::optional<Duration> take_zone(Scanner& scanner) {
  scanner.take(" ");
  for (const char* name : {"z", "utc", "gmt"}) scanner.take(name);
  const char sign = scanner.take_one_of("+-");
  if (sign == 0) return Duration(0);
  const int hour = scanner.number(2);
  scanner.take(":");
  const int minute = std::max(scanner.number(2), 0);
  if (hour < 0 || hour > 14 || minute > 59) return std::nullopt;
  return (hours(hour) + minutes(minute)) * (sign == '+' ? 1 : -1);
}

}  // namespace

void CellStyle::learn(std::string_view cell) {
  Scanner scanner(cell);
  if (const auto date = take_date(scanner); date && date->first <= 31 && date->separator != '.') {
    day_first |= date->first > 12;
    month_first |= date->second > 12;
    return;
  }
  const std::string text = plain_number(cell);
  const bool point = with_decimal_mark(text, '.').has_value();
  const bool comma = with_decimal_mark(text, ',').has_value();
  decimal_point |= point && !comma;
  decimal_comma |= comma && !point;
}

CellReading<double> read_number(std::string_view cell, const CellStyle& style) {
  if (!style.decimal_comma) {
    if (const auto plain = parse_number(cell)) return {plain};
  }
  const std::string text = plain_number(cell);
  const auto point = with_decimal_mark(text, '.');
  const auto comma = with_decimal_mark(text, ',');
  if (!point || !comma || point == comma) return {point ? point : comma};
  if (style.decimal_point == style.decimal_comma) return {.ambiguous = true};
  return {style.decimal_point ? point : comma};
}

CellReading<Time> read_date_time(std::string_view cell, const CellStyle& style) {
  Scanner scanner(cell);
  Time midnight{0};
  if (const auto parts = take_date(scanner)) {
    const CellReading<Time> date = date_of(*parts, style);
    if (!date.value || scanner.done()) return date;
    midnight = *date.value;
    while (scanner.take_one_of("Tt ,_") != 0) {
    }
  }
  const auto time_of_day = take_time_of_day(scanner);
  const auto zone = take_zone(scanner);
  if (!time_of_day || !zone || !scanner.done()) return {};
  return {midnight + *time_of_day - *zone};
}

bool is_partial_clock(std::string_view cell) {
  Scanner scanner(cell);
  if (scanner.number(2) < 0 || !scanner.take(":") || scanner.number(2) < 0) return false;
  if (scanner.take_one_of(".,") != 0) scanner.digits();
  return scanner.done();
}

std::string_view trim_cell(std::string_view cell) {
  const auto is_plain = [](char c) { return c > ' ' && c < '\x7F'; };
  if (cell.empty() || (is_plain(cell.front()) && is_plain(cell.back()))) return cell;
  for (size_t before = SIZE_MAX; cell.size() != before;) {
    before = cell.size();
    cell = trim(cell);
    for (const std::string_view blank : {kNoBreakSpace, std::string_view("\u200B")}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return cell;
}

}  // namespace cotenant
