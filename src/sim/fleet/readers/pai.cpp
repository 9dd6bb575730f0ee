#include "sim/fleet/readers/pai.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "sim/fleet/readers/job_tables.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant::fleet {
namespace {

// The tables differ in their counts of columns.
constexpr size_t kJobs = 6;
constexpr size_t kInstances = 9;
constexpr size_t kSensors = 16;

// The tables of group tags, machines, tasks and machines' metrics are accepted, and not needed.
constexpr std::array<size_t, 3> kOthers = {5, 10, 12};

const std::map<size_t, std::string_view> kColumns = {
    {kJobs, "job_name,inst_id,user,status,start_time,end_time"},
    {kInstances,
     "job_name,task_name,inst_name,worker_name,inst_id,status,start_time,end_time,machine"},
    {kSensors,
     "job_name,task_name,worker_name,inst_id,machine,gpu_name,cpu_usage,gpu_wrk_util,avg_mem,"
     "max_mem,avg_gpu_wrk_mem,max_gpu_wrk_mem,read,write,read_count,write_count"}};

struct Use {
  double util = 0;  // In GPUs.
  double memory_gib = 0;
};

// Names are long and there are millions, so only their hashes are kept. The chance that any two of
// ten million share one is about 3 in a million.
size_t key_of(std::string_view name) { return std::hash<std::string_view>()(name); }

bool succeeded(const Table& table, Column status) { return table.text(status) == "Terminated"; }

class Reader {
 public:
  void read_jobs(Table& table) {
    const Column name = table.column("job_name");
    const Column status = table.column("status");
    while (table.next()) {
      if (!succeeded(table, status)) failed_jobs_.insert(key_of(table.text(name)));
    }
  }

  void read_sensors(Table& table) {
    const Column worker = table.column("worker_name");
    const Column util = table.column("gpu_wrk_util");
    const Column peak_memory = table.column("max_gpu_wrk_mem");
    const Column mean_memory = table.column("avg_gpu_wrk_mem");
    const auto number = [&](Column column) {
      return table.blank(column) ? 0 : table.number(column, 0, 1e5);
    };
    while (table.next()) {
      const Use use{number(util) / 100, std::max(number(peak_memory), number(mean_memory))};
      if (!uses_.emplace(key_of(table.text(worker)), use).second) {
        ++trace_.skipped["a second sensor row for one instance"];
      } else if (uses_.size() % 1'000'000 == 0) {
        log::info("read {} sensor rows", uses_.size());
      }
    }
  }

  void read_instances(Table& table) {
    const Column job_name = table.column("job_name");
    const Column task = table.column("task_name");
    const Column worker = table.column("worker_name");
    const Column status = table.column("status");
    const Column start = table.column("start_time");
    const Column end = table.column("end_time");
    while (table.next()) {
      const auto use = uses_.find(key_of(table.text(worker)));
      if (!succeeded(table, status) || failed_jobs_.contains(key_of(table.text(job_name)))) {
        ++trace_.skipped["it or its job did not end in success"];
      } else if (table.blank(start) || table.blank(end)) {
        ++trace_.skipped["no start or end time"];
      } else if (use == uses_.end()) {
        ++trace_.skipped["no sensor row"];
      } else {
        const double start_s = table.number(start, 0, kMostSeconds);
        const int gpus = static_cast<int>(std::ceil(use->second.util));
        // Every instance that may be training is, until label() has seen them all.
        add_row(trace_,
                {start_s, table.number(end, 0, kMostSeconds) - start_s,
                 use->second.util / std::max(gpus, 1), use->second.memory_gib / std::max(gpus, 1),
                 gpus, table.text(task) == "evaluator" ? Kind::kInference : Kind::kTraining});
      }
    }
  }

  Trace label(double training_fraction) && {
    std::vector<Job*> candidates;
    for (Job& job : trace_.jobs) {
      if (job.kind == Kind::kTraining) candidates.push_back(&job);
    }
    const auto heavier = [](const Job* job) {
      return std::pair(-job->util * job->memory_gib * job->gpus * job->gpus * job->duration_s, job);
    };
    const auto wanted = static_cast<size_t>(std::llround(training_fraction * trace_.jobs.size()));
    const auto cut = candidates.begin() + std::min(wanted, candidates.size());
    std::ranges::nth_element(candidates, cut, {}, heavier);
    std::for_each(cut, candidates.end(), [](Job* job) { job->kind = Kind::kInference; });
    trace_.assumptions.push_back(fmt::format(
        "No column marks inference. The {:g}% of instances (--training-fraction) with the most "
        "utilisation x memory x duration are training; evaluator tasks never are.",
        100 * training_fraction));
    trace_.assumptions.emplace_back(
        "An instance holds its mean utilisation and its peak memory for all its life. One over "
        "100% is split evenly over more GPUs.");
    return std::move(trace_);
  }

 private:
  Trace trace_;
  std::unordered_set<size_t> failed_jobs_;
  std::unordered_map<size_t, Use> uses_;
};

}  // namespace

bool is_pai_table(const Table& table) {
  return (kColumns.contains(table.width()) || std::ranges::count(kOthers, table.width()) > 0) &&
         (!table.has_header() || table.find_column("job_name") || table.find_column("inst_id"));
}

Trace read_pai_2020(const std::vector<Table*>& tables, const ReadOptions& options) {
  std::map<size_t, std::vector<Table*>> by_width;
  for (Table* table : tables) {
    if (!table->has_header() && kColumns.contains(table->width())) {
      const auto names = split(kColumns.at(table->width()), ',');
      table->name_columns({names.begin(), names.end()});
    }
    by_width[table->width()].push_back(table);
  }
  if (!by_width.contains(kInstances) || !by_width.contains(kSensors)) {
    throw InputError(
        "{}: found no header job,kind,start_s,duration_s,gpu_util,gpu_memory_gib. If this is a "
        "table of the 2020 PAI trace, give both pai_instance_table and pai_sensor_table",
        tables.front()->origin().file);
  }
  Reader reader;
  for (Table* table : by_width[kJobs]) reader.read_jobs(*table);
  for (Table* table : by_width[kSensors]) reader.read_sensors(*table);
  for (Table* table : by_width[kInstances]) reader.read_instances(*table);
  Trace trace = std::move(reader).label(options.training_fraction);
  if (by_width[kJobs].empty()) {
    trace.assumptions.emplace_back(
        "Without pai_job_table, an instance that succeeded counts even if its job failed.");
  }
  return trace;
}

}  // namespace cotenant::fleet
