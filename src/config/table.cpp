#include "config/table.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>

#include "util/text.h"

namespace cotenant {
namespace {

constexpr size_t kLinesAhead = 1000;
constexpr size_t kMostTitleLines = 50;
constexpr size_t kLongestQuotedCell = size_t{1} << 20;
constexpr std::string_view kSeparators = ",;\t| ";
constexpr std::string_view kFormulaStarts = "=+-@\t\r";

// "Latency (ms)" and "latency_ms" have one key.
std::string key_of(std::string_view name) {
  std::string key = lowercase(name);
  // Without its first letter, "time (µs)" would be "time_s".
  for (const std::string_view micro : {"\u00B5", "\u03BC"}) {
    if (const size_t at = key.find(micro); at != std::string::npos)
      key.replace(at, micro.size(), "u");
  }
  std::erase_if(key, [](unsigned char c) { return std::isalnum(c) == 0; });
  return key;
}

// A spreadsheet's error in the first column is a bad cell, not a comment.
bool is_comment(std::string_view line) {
  static constexpr std::string_view kErrors[] = {"#DIV/0!", "#N/A",  "#NAME?", "#NULL!",
                                                 "#NUM!",   "#REF!", "#VALUE!"};
  return line.starts_with('#') &&
         std::ranges::none_of(kErrors, [&](auto error) { return line.starts_with(error); });
}

bool starts_with_digit(std::string_view cell) {
  return !cell.empty() && std::isdigit(static_cast<unsigned char>(cell[0])) != 0;
}

// Whether a spreadsheet would take the text for a formula, but for leading apostrophes and spaces.
bool needs_apostrophe(std::string_view text) {
  const size_t first = text.find_first_not_of("' ");
  return first != std::string_view::npos && kFormulaStarts.find(text[first]) != std::string::npos;
}

std::string quote_for_message(std::string_view cell) {
  constexpr size_t kLongest = 60;
  return fmt::format("'{}{}'", printable(cell.substr(0, kLongest)),
                     cell.size() > kLongest ? "..." : "");
}

}  // namespace

Table::Table(const std::filesystem::path& path, const std::vector<std::string>& known)
    : file_(path.string()), reader_(path) {
  for (std::string_view line; ahead_.size() < kLinesAhead && reader_.next(line);) {
    if (ahead_.empty() && trim_cell(line).empty()) continue;
    ahead_.push_back({std::string(line), reader_.line_number()});
  }
  if (ahead_.empty()) throw InputError("{}: the file is empty", file_);
  find_header(known);
  if (!has_header()) {
    skip_title();
    find_separator();
  }
  learn_style();
  cells_.clear();
}

void Table::find_header(const std::vector<std::string>& known) {
  std::set<std::string> keys;
  for (const std::string& name : known) keys.insert(key_of(name));
  size_t most_matches = 0;
  for (size_t i = 0; i < std::min(ahead_.size(), kMostTitleLines); ++i) {
    for (const char separator : kSeparators) {
      split_cells(ahead_[i].text, separator);
      std::set<std::string> found;
      for (const std::string_view cell : cells_) {
        if (keys.contains(key_of(cell))) found.insert(key_of(cell));
      }
      // A row of data, or a sentence, may hold one of the names by chance.
      const bool doubtful = separator == ' ' || std::ranges::any_of(cells_, starts_with_digit);
      const size_t matches = found.size() == 1 && doubtful ? 0 : found.size();
      // Of equals the later wins, since a title may name the columns too; a repeat of the header
      // has data above it.
      if (matches == 0 || matches < most_matches) continue;
      if (matches == most_matches && (ahead_[i].number == header_line_ || doubtful)) continue;
      most_matches = matches;
      header_line_ = ahead_[i].number;
      separator_ = separator;
      names_.assign(cells_.begin(), cells_.end());
    }
    if (has_header() && ahead_[i].number > header_line_) {
      split_cells(ahead_[i].text, separator_);
      if (cells_.size() >= width() && std::ranges::any_of(cells_, starts_with_digit)) break;
    }
  }
  while (!ahead_.empty() && ahead_.front().number <= header_line_) ahead_.pop_front();
  if (names_.size() == 1) separator_ = ';';  // So that a decimal comma stays in its cell.
}

// Without a header, a title is what stands above an empty row and has no number, or Excel's "sep=".
void Table::skip_title() {
  if (ahead_.front().text.starts_with("sep=")) ahead_.pop_front();
  for (size_t i = 0; i < std::min(ahead_.size(), kMostTitleLines); ++i) {
    const std::string_view line = ahead_[i].text;
    if (line.find_first_not_of(kSeparators) == std::string_view::npos) {
      ahead_.erase(ahead_.begin(), ahead_.begin() + static_cast<ptrdiff_t>(i));
      return;
    }
    for (const char separator : kSeparators.substr(0, kSeparators.find(' '))) {
      split_cells(line, separator);
      if (std::ranges::any_of(cells_, starts_with_digit)) return;
    }
  }
}

// Without a header, the separator is the one that cuts the most lines into equally many cells.
void Table::find_separator() {
  std::pair<size_t, size_t> best{0, 1};  // Lines, and their cells.
  separator_ = ';';
  for (const char separator : std::string_view("\t;|,")) {
    std::map<size_t, size_t> lines_by_width;
    for (const Line& line : ahead_) {
      if (is_comment(line.text) || trim_cell(line.text).empty()) continue;
      split_cells(line.text, separator);
      const bool one_number = separator == ',' && !line.text.ends_with(',') &&
                              read_number(trim_cell(line.text), {.decimal_comma = true}).value;
      ++lines_by_width[one_number ? 1 : cells_.size()];
    }
    const size_t uncut = lines_by_width[1];
    for (const auto& [cells, lines] : lines_by_width) {
      if (cells <= 1 || lines <= best.first || lines <= uncut) continue;
      best = {lines, cells};
      separator_ = separator;
    }
  }
  names_.resize(best.second);
}

void Table::learn_style() {
  for (const Line& line : ahead_) {
    if (is_comment(line.text)) continue;
    split_cells(line.text, separator_);
    for (const std::string_view cell : cells_) style_.learn(cell);
  }
}

void Table::name_columns(std::vector<std::string> names) { names_ = std::move(names); }

Column Table::find_column(std::string_view name) const {
  Column found;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (key_of(names_[i]) != key_of(name)) continue;
    if (found) throw InputError("{}:{}: two columns are named '{}'", file_, header_line_, name);
    found.index = i;
  }
  return found;
}

Column Table::column(std::string_view name) const {
  if (const Column found = find_column(name)) return found;
  if (!has_header()) throw InputError("{}: found no header line with a column '{}'", file_, name);
  std::string present;
  for (const std::string& other : names_) {
    present += (present.empty() ? "" : ", ") + quote_for_message(other);
  }
  throw InputError("{}:{}: there is no column '{}'; the header has {}", file_, header_line_, name,
                   present);
}

bool Table::next_line(std::string_view& line, int& number) {
  if (ahead_.empty()) {
    const bool read = reader_.next(line);
    number = reader_.line_number();
    return read;
  }
  line = held_line_ = std::move(ahead_.front().text);
  number = ahead_.front().number;
  ahead_.pop_front();
  return true;
}

// Returns false if the line ends inside quotes.
bool Table::split_cells(std::string_view line, char separator) {
  cells_.clear();
  unquoted_.clear();
  unquoted_.reserve(line.size());  // Cells point into it, so it must not move.
  if (separator == ' ') line = trim(line);
  for (size_t at = 0; at <= line.size();) {
    while (at < line.size() && line[at] == ' ') ++at;
    std::string_view cell;
    size_t end = 0;
    if (at < line.size() && line[at] == '"') {
      const size_t start = unquoted_.size();
      for (++at;; ++at) {
        if (at == line.size()) return false;
        if (line[at] == '"') {
          ++at;
          if (!line.substr(at).starts_with('"')) break;  // A doubled quote stands for one.
        }
        unquoted_ += line[at];
      }
      end = std::min(line.find(separator, at), line.size());
      unquoted_ += line.substr(at, end - at);
      cell = std::string_view(unquoted_).substr(start);
    } else {
      for (end = at; end < line.size() && line[end] != separator;) ++end;
      cell = line.substr(at, end - at);
    }
    cell = trim_cell(cell);
    if (cell.starts_with('\'') && needs_apostrophe(cell)) cell.remove_prefix(1);
    cells_.push_back(cell);
    at = end + 1;
  }
  return true;
}

bool Table::repeats_header() const { return has_header() && std::ranges::equal(cells_, names_); }

bool Table::next() {
  for (std::string_view line; next_line(line, line_);) {
    if (is_comment(line)) continue;
    if (!split_cells(line, separator_)) {
      std::string joined(line);
      int later = 0;
      do {
        if (joined.size() > kLongestQuotedCell || !next_line(line, later)) {
          throw InputError("{}: a quote opens here and never closes", origin().text());
        }
        joined.append("\n").append(line);
      } while (line.find('"') == std::string_view::npos || !split_cells(joined, separator_));
      held_line_ = std::move(joined);
      split_cells(held_line_, separator_);
    }
    if (repeats_header()) continue;
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
    if (cells_.empty()) continue;
    if (cells_.size() > width()) {
      throw InputError("{}: the row has {} cells, but the table has {} columns{}", origin().text(),
                       cells_.size(), width(),
                       separator_ == ',' ? "; a cell with a comma needs quotes" : "");
    }
    return true;
  }
  return false;
}

bool Table::blank(Column column) const {
  const std::string_view cell = text(column);
  if (cell.empty()) return true;
  if (cell.size() > 4 || starts_with_digit(cell)) return false;
  const std::string word = lowercase(cell);
  return word == "-" || word == "na" || word == "n/a" || word == "#n/a" || word == "null" ||
         word == "none";
}

std::string_view Table::name(Column column) const {
  if (text(column).empty()) fail_expecting(column, "a name");
  return text(column);
}

double Table::number(Column column, double least, double most) const {
  return quantity(column, "", least, most);
}

double Table::quantity(Column column, std::string_view unit, double least, double most) const {
  std::string_view cell = text(column);
  if (!unit.empty() && cell.ends_with(unit))
    cell = trim_cell(cell.substr(0, cell.size() - unit.size()));
  const auto [value, ambiguous] = read_number(cell, style_);
  if (ambiguous) {
    fail(column, fmt::format("{} may have a decimal mark or a thousands separator; write it with "
                             "a decimal point and no separator",
                             quote_for_message(text(column))));
  }
  if (!value) fail_expecting(column, "a number");
  if (*value < least) fail_expecting(column, fmt::format("at least {}", least));
  if (*value > most) fail_expecting(column, fmt::format("at most {}", most));
  return *value;
}

double Table::positive(Column column, double most) const {
  const double value = number(column, -1e300, most);
  if (value <= 0) fail_expecting(column, "a number above 0");
  return value;
}

int Table::integer(Column column, int least, int most) const {
  const double value = number(column, least, most);
  if (value != std::floor(value)) fail_expecting(column, "a whole number");
  return static_cast<int>(value);
}

double Table::fraction(Column column) const {
  const std::string_view cell = text(column);
  if (!cell.ends_with('%')) return number(column, 0, 1);
  const auto percent = read_number(trim_cell(cell.substr(0, cell.size() - 1)), style_).value;
  if (!percent || *percent < 0 || *percent > 100) fail_expecting(column, "0% to 100%");
  return *percent / 100;
}

Time Table::timestamp(Column column) const {
  if (is_partial_clock(text(column))) {
    fail(column,
         fmt::format(
             "{} may be minutes and seconds (mm:ss), without the date and the hour. A spreadsheet "
             "drops what it does not show: use the original file, or format the column as "
             "yyyy-mm-dd hh:mm:ss.000",
             quote_for_message(text(column))));
  }
  const auto [date, ambiguous] = read_date_time(text(column), style_);
  if (date) return *date;
  if (ambiguous) {
    fail(column, fmt::format("{} may have the day or the month first; write it as YYYY-MM-DD",
                             quote_for_message(text(column))));
  }
  if (const auto reading = read_number(text(column), style_);
      !reading.value && !reading.ambiguous) {
    fail_expecting(column, "seconds, or a date and time such as 2024-01-31 18:15:46.68");
  }
  constexpr double kMostSeconds = 4e9;  // The year 2096.
  double seconds = number(column, -kMostSeconds, kMostSeconds * 1e9);
  constexpr double kEarliestLog = 7e8;  // 1992.
  if (seconds > kMostSeconds) {
    while (seconds > kMostSeconds) seconds /= 1000;
    if (seconds < kEarliestLog) {
      fail(column,
           fmt::format("{} is too large for seconds, and is no recent time in milli-, micro- or "
                       "nanoseconds since 1970. In a request log, name the column time_ms, time_us "
                       "or time_ns",
                       quote_for_message(text(column))));
    }
  }
  const double whole = std::floor(seconds);
  return std::chrono::seconds(std::llround(whole)) +
         Duration(std::llround((seconds - whole) * 1e9));
}

void Table::fail(Column column, const std::string& cause) const {
  if (!column) throw InputError("{}: {}", origin().text(), cause);
  throw InputError("{}: column '{}': {}", origin().text(), printable(names_[column.index]), cause);
}

void Table::fail_expecting(Column column, std::string_view expected) const {
  const std::string_view cell = text(column);
  fail(column, fmt::format("expected {}, found {}", expected,
                           cell.empty() ? "an empty cell" : quote_for_message(cell)));
}

std::string csv_cell(std::string_view text) {
  std::string cell = (needs_apostrophe(text) ? "'" : "") + std::string(text);
  if (cell.find_first_of(",;\t|\"\r\n#") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace cotenant
