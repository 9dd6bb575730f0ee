#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/cell.h"
#include "config/text_file.h"
#include "util/error.h"
#include "util/time.h"

namespace cotenant {

// A column of a Table. One that the file lacks is false, and all its cells are empty.
struct Column {
  size_t index = SIZE_MAX;
  explicit operator bool() const { return index != SIZE_MAX; }
};

// A CSV file as people save it, read a row at a time in constant memory. Cells may be separated by
// commas, semicolons, tabs, bars or spaces. Titles above the header, empty rows, "#" comments and
// repeated headers are passed over. Names match whatever their case, spacing and punctuation.
// Every error is an InputError that names the file's own line, and the column.
//
//   Table table(path, {"model", "batch"});
//   const Column batch = table.column("batch");
//   while (table.next()) use(table.integer(batch, 1));
class Table {
 public:
  // The header is the line near the top that has the most of the `known` names. If none has any,
  // the file is headerless.
  Table(const std::filesystem::path& path, const std::vector<std::string>& known);

  bool has_header() const { return header_line_ > 0; }

  // The count of cells in the header, or in most of a headerless file's first rows.
  size_t width() const { return names_.size(); }

  // Gives a headerless file its columns.
  void name_columns(std::vector<std::string> names);

  Column column(std::string_view name) const;  // Throws if the file lacks it.
  Column find_column(std::string_view name) const;

  const std::string& name_of(Column column) const { return names_[column.index]; }

  // The first line below the header, as it stands in the file. Only before next() is called.
  std::string_view first_line() const {
    return ahead_.empty() ? std::string_view() : ahead_.front().text;
  }

  // Moves to the next row. False at the end of the file.
  bool next();

  // Of the current row.
  Origin origin() const { return {file_, line_}; }

  // Trimmed and unquoted. It is valid until next().
  std::string_view text(Column column) const {
    return column.index < cells_.size() ? cells_[column.index] : std::string_view();
  }

  // Whether the cell is empty, or a stand-in for nothing such as "N/A".
  bool blank(Column column) const;

  // These throw if the cell is blank, malformed or out of range.
  std::string_view name(Column column) const;
  double number(Column column, double least = -1e300, double most = 1e300) const;
  double positive(Column column, double most = 1e300) const;
  int integer(Column column, int least, int most = 1 << 30) const;  // "2.0" is 2.
  double fraction(Column column) const;                             // 0 to 1, or as "35%".

  // A number that `unit` may follow, as in "512 MiB".
  double quantity(Column column, std::string_view unit, double least, double most) const;

  // A date and time, or a number of seconds. Numbers too large for that are taken as the milli-,
  // micro- or nanoseconds since 1970 that logs hold.
  Time timestamp(Column column) const;

  [[noreturn]] void fail(Column column, const std::string& cause) const;

 private:
  struct Line {
    std::string text;
    int number = 0;
  };

  void find_header(const std::vector<std::string>& known);
  void skip_title();
  void find_separator();
  void learn_style();
  bool next_line(std::string_view& line, int& number);
  bool split_cells(std::string_view line, char separator);
  bool repeats_header() const;
  [[noreturn]] void fail_expecting(Column column, std::string_view expected) const;

  std::string file_;
  LineReader reader_;
  std::deque<Line> ahead_;  // The lines that were read to learn the file's form.
  char separator_ = ',';
  CellStyle style_;
  int header_line_ = 0;
  std::vector<std::string> names_;

  int line_ = 0;
  std::string held_line_;
  std::string unquoted_;
  std::vector<std::string_view> cells_;
};

// Text as one cell of a comma-separated file, which Table reads back as it was and a spreadsheet
// does not take for a formula.
std::string csv_cell(std::string_view text);

}  // namespace cotenant
