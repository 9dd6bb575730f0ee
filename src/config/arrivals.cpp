#include "config/arrivals.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "config/time_column.h"
#include "config/times_of_day.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace std::chrono_literals;

struct TimeName {
  std::string name;
  std::optional<Duration> unit;  // Nothing for seconds, which may also be written as dates.
};

// By falling preference.
std::vector<TimeName> time_names() {
  std::vector<TimeName> names;
  for (const char* name :
       {"timestamp", "timestamp_s", "arrival", "arrivals", "arrival_s", "arrival_time", "datetime",
        "time", "time_s", "seconds", "start_s", "ts", "t", "due_s"}) {
    names.push_back({name, std::nullopt});
  }
  const std::pair<const char*, Duration> units[] = {
      {"ms", 1ms}, {"us", 1us}, {"ns", 1ns}, {"days", 24h}};
  for (const auto& [suffix, unit] : units) {
    for (const char* stem : {"timestamp", "arrival", "time"}) {
      names.push_back({fmt::format("{}_{}", stem, suffix), unit});
    }
  }
  return names;
}

// True for "time_s", "Time (s)" and "seconds", but not for "Timestamps", which has the same key.
bool says_seconds(std::string_view header) {
  std::string name = lowercase(header);
  name.erase(name.find_last_not_of(")] ") + 1);
  if (name.ends_with("seconds")) return true;
  return name.size() > 1 && name.ends_with('s') &&
         std::isalpha(static_cast<unsigned char>(name[name.size() - 2])) == 0;
}

using RowsByModel = std::map<std::string, std::vector<Time>>;

std::vector<Time> rows_of(RowsByModel& rows, const std::string& model, const std::string& file) {
  if (rows.size() == 1) return std::move(rows.begin()->second);
  if (rows.contains(model)) return std::move(rows[model]);
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (const auto& entry : rows) names.push_back(entry.first);
  throw InputError("{}: this log has the requests of several models, and none of '{}'{}", file,
                   model, suggestion(model, names));
}

}  // namespace

std::vector<Time> read_arrivals(const std::filesystem::path& path, const std::string& model) {
  const std::vector<TimeName> names = time_names();
  std::vector<std::string> known;
  known.reserve(names.size());
  for (const TimeName& name : names) known.push_back(name.name);
  Table table(path, known);
  if (!table.has_header()) {
    std::vector<std::string> columns(table.width());
    columns.front() = "timestamp";
    table.name_columns(columns);
  }
  const TimeName& name = *std::ranges::find_if(
      names, [&](const TimeName& one) { return static_cast<bool>(table.find_column(one.name)); });
  const Column times = table.column(name.name);
  TimeColumn column(table, times, name.unit);
  const Column sent_to =
      name.name == "due_s" && !model.empty() ? table.find_column("model") : Column();
  DateColumn dates(table, table.find_column("date"));

  RowsByModel by_model;
  while (table.next()) {
    const Time time = column.read();
    if (column.has_only_times_of_day()) dates.read();
    if (sent_to) by_model[std::string(table.text(sent_to))].push_back(time);
  }
  if (column.times().empty()) throw InputError("{}: the trace has no requests", path.string());
  if (column.has_only_times_of_day()) column.add_days(dates.days());
  if (!says_seconds(table.name_of(times)) && column.looks_like_days()) {
    column.fail(
        "the times look like a spreadsheet's serial dates, which count days, not seconds. Name the "
        "column time_days if they are days, or time_s if they are seconds");
  }
  column.refuse_if_cut_to_minutes();
  column.refuse_if_cut_to_few_digits();

  std::vector<Time> arrivals = sent_to ? rows_of(by_model, model, path.string()) : column.times();
  if (column.has_only_times_of_day()) carry_over_midnight(arrivals);
  std::ranges::sort(arrivals);
  const Time first = arrivals.front();
  if (to_seconds(arrivals.back()) - to_seconds(first) > to_seconds(kNever) / 4) {
    throw InputError("{}: the trace spans decades; does it mix seconds with dates?", path.string());
  }
  for (Time& arrival : arrivals) arrival -= first;
  return arrivals;
}

}  // namespace cotenant
