#include "config/arrivals.h"

#include <algorithm>
#include <string>

#include "config/table.h"

namespace cotenant {
namespace {

// By falling preference.
const std::vector<std::string> kTimeColumns = {"timestamp", "timestamp_s",  "arrival",  "arrivals",
                                               "arrival_s", "arrival_time", "datetime", "time",
                                               "time_s",    "seconds",      "start_s",  "ts",
                                               "t"};
const std::vector<std::string> kMillisecondColumns = {"timestamp_ms", "arrival_ms", "time_ms"};

Column first_present(const Table& table, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (const Column column = table.find_column(name)) return column;
  }
  return {};
}

}  // namespace

std::vector<Time> read_arrivals(const std::filesystem::path& path) {
  std::vector<std::string> known = kTimeColumns;
  known.insert(known.end(), kMillisecondColumns.begin(), kMillisecondColumns.end());
  Table table(path, known);
  if (!table.has_header()) {
    std::vector<std::string> names(table.width());
    names.front() = "timestamp";
    table.name_columns(names);
  }
  const Column time = first_present(table, kTimeColumns);
  const Column milliseconds = first_present(table, kMillisecondColumns);

  constexpr double kMostMs = 4e12;
  std::vector<Time> arrivals;
  while (table.next()) {
    arrivals.push_back(time ? table.timestamp(time)
                            : std::chrono::round<Time>(std::chrono::duration<double, std::milli>(
                                  table.number(milliseconds, 0, kMostMs))));
  }
  if (arrivals.empty()) throw InputError("{}: the trace has no requests", path.string());
  std::ranges::sort(arrivals);
  const Time first = arrivals.front();
  if (to_seconds(arrivals.back()) - to_seconds(first) > to_seconds(kNever) / 4) {
    throw InputError("{}: the trace spans decades; does it mix seconds with dates?", path.string());
  }
  for (Time& arrival : arrivals) arrival -= first;
  return arrivals;
}

}  // namespace cotenant
