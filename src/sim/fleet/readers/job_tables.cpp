#include "sim/fleet/readers/job_tables.h"

#include <algorithm>

#include "config/time_column.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant::fleet {
namespace {

constexpr int kMostGpus = 100'000;

Kind read_kind(const Table& table, Column column) {
  const std::string word = lowercase(table.text(column));
  if (word == "inference") return Kind::kInference;
  if (word == "training") return Kind::kTraining;
  table.fail(column, fmt::format("expected inference or training, found '{}'",
                                 printable(table.text(column).substr(0, 60))));
}

// `total_s` is the sum of the jobs' durations.
void check_starts(const TimeColumn& starts, double total_s) {
  if (starts.times().empty()) return;
  const double mean_s = total_s / starts.times().size();
  // The column's name says seconds, so only proof counts against it.
  if (starts.has_serial_dates()) {
    starts.fail(
        "the times look like a spreadsheet's serial dates, which count days, not seconds. Write "
        "them as dates and times, or as seconds from the first job");
  }
  starts.refuse_if_cut_to_few_digits();
  constexpr double kLongBesideAMinute = 20 * 60;
  if (mean_s < kLongBesideAMinute) starts.refuse_if_cut_to_minutes();
}

// A job of which the trace has only the request: `share` of each of its GPUs.
Job requested(double start, double end, int gpus, double share, const ReadOptions& options) {
  return {start, end - start, share * options.assumed_util,
          share * options.assumed_memory * *options.gpu_memory_gib, gpus};
}

std::string request_assumption(const ReadOptions& options) {
  return fmt::format(
      "The trace has requests, not measured use. A job is taken to use {:g}% of the GPU time "
      "(--assume-util) and {:g}% of the GPU memory (--assume-memory) that it asked for.",
      100 * options.assumed_util, 100 * options.assumed_memory);
}

// A pod's life, where an empty time lies outside the trace's window.
class Lifetimes {
 public:
  // Stands for the end of the window, until that is known.
  static constexpr double kStillRunning = 4 * kMostSeconds;

  void use(const Table& table) {
    table_ = &table;
    created_ = table.column("creation_time");
    scheduled_ = table.column("scheduled_time");
    deleted_ = table.column("deletion_time");
  }

  // The start and end of the current row's pod, unless it was never scheduled.
  std::optional<std::pair<double, double>> read() {
    const double start = time(scheduled_).value_or(0);
    const double end = time(deleted_).value_or(kStillRunning);
    if (time(created_) && table_->blank(scheduled_)) return std::nullopt;
    return std::pair(start, end);
  }

  void close_window(Trace& trace) const {
    for (Job& job : trace.jobs) {
      if (job.end_s() > 2 * kMostSeconds) job.duration_s = latest_ - job.start_s;
    }
    const auto gone = std::erase_if(trace.jobs, [](const Job& job) { return job.duration_s <= 0; });
    if (gone > 0) trace.skipped["started as the trace ended"] += gone;
  }

 private:
  std::optional<double> time(Column column) {
    if (table_->blank(column)) return std::nullopt;
    const double value = table_->number(column, 0, kMostSeconds);
    latest_ = std::max(latest_, value);
    return value;
  }

  const Table* table_ = nullptr;
  Column created_;
  Column scheduled_;
  Column deleted_;
  double latest_ = 0;
};

}  // namespace

void add_row(Trace& trace, const Job& job) {
  if (job.gpus == 0) {
    ++trace.skipped["uses no GPU"];
  } else if (job.duration_s < kInstant) {
    ++trace.skipped["lasts no time"];
  } else {
    trace.jobs.push_back(job);
    if (trace.jobs.size() % 1'000'000 == 0) log::info("read {} jobs", trace.jobs.size());
  }
}

Trace read_fleet_csv(const std::vector<Table*>& tables) {
  Trace trace;
  for (Table* table : tables) {
    const Column kind = table->column("kind");
    const Column start = table->column("start_s");
    const Column duration = table->column("duration_s");
    const Column util = table->column("gpu_util");
    const Column memory = table->column("gpu_memory_gib");
    const Column gpus = table->find_column("gpus");
    TimeColumn starts(*table, start);
    double total_s = 0;
    while (table->next()) {
      const Job job{to_seconds(starts.read()),
                    table->number(duration, 0, kMostSeconds),
                    table->fraction(util),
                    table->number(memory, 0, 4096),
                    table->blank(gpus) ? 1 : table->integer(gpus, 1, kMostGpus),
                    read_kind(*table, kind)};
      if (job.start_s < 0) table->fail(start, "a job cannot start before 0");
      total_s += job.duration_s;
      add_row(trace, job);
    }
    check_starts(starts, total_s);
  }
  return trace;
}

Trace read_pods_2023(const std::vector<Table*>& tables, const ReadOptions& options) {
  Trace trace;
  Lifetimes lifetimes;
  for (Table* table : tables) {
    const Column gpus = table->column("num_gpu");
    const Column milli = table->column("gpu_milli");
    const Column qos = table->column("qos");
    lifetimes.use(*table);
    while (table->next()) {
      const auto life = lifetimes.read();
      if (!life) {
        ++trace.skipped["never scheduled"];
        continue;
      }
      Job job = requested(life->first, life->second, table->integer(gpus, 0, kMostGpus),
                          table->number(milli, 0, 1000) / 1000, options);
      if (lowercase(table->text(qos)) == "be") job.kind = Kind::kTraining;
      add_row(trace, job);
    }
  }
  lifetimes.close_window(trace);
  trace.assumptions = {"Best-effort pods (qos BE) are training, and all others inference.",
                       request_assumption(options)};
  return trace;
}

Trace read_dlrm_2025(const std::vector<Table*>& tables, const ReadOptions& options) {
  Trace trace;
  Lifetimes lifetimes;
  for (Table* table : tables) {
    const Column gpus = table->column("gpu_request");
    lifetimes.use(*table);
    while (table->next()) {
      if (const auto life = lifetimes.read()) {
        add_row(trace, requested(life->first, life->second, table->integer(gpus, 0, kMostGpus), 1,
                                 options));
      } else {
        ++trace.skipped["never scheduled"];
      }
    }
  }
  lifetimes.close_window(trace);
  trace.assumptions = {
      "Every instance is inference. One without a start or an end runs to the edge of the trace.",
      request_assumption(options)};
  return trace;
}

}  // namespace cotenant::fleet
