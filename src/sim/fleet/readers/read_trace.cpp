#include "sim/fleet/readers/read_trace.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/table.h"
#include "sim/fleet/readers/job_tables.h"
#include "sim/fleet/readers/nvidia_smi.h"
#include "sim/fleet/readers/pai.h"
#include "sim/fleet/readers/pod_samples.h"
#include "sim/fleet/readers/prometheus.h"
#include "sim/fleet/readers/sampled_jobs.h"
#include "util/text.h"

namespace cotenant::fleet {
namespace {

namespace fs = std::filesystem;

// The formats of samples come first: they tell what GPUs the jobs of the others run on.
enum class Format { kPrometheus, kNvidiaSmi, kPodSamples, kOurs, kPods2023, kDlrm2025, kPai2020 };

struct Input {
  fs::path path;
  std::unique_ptr<Table> table;  // Opened once, since the file may be a pipe. Null for JSON.
};

std::vector<fs::path> list_files(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      files.push_back(path);
      continue;
    }
    std::set<fs::path> found;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
      const std::string name = lowercase(entry.path().filename().string());
      const auto is = [&](std::string suffix) {
        return name.ends_with(suffix) || name.ends_with(suffix += ".gz");
      };
      if (!name.starts_with('.') && (is(".csv") || is(".json"))) found.insert(entry.path());
    }
    if (found.empty()) throw InputError("{}: the folder has no CSV or JSON file", path.string());
    files.insert(files.end(), found.begin(), found.end());
  }
  std::set<fs::path> seen;
  for (const fs::path& file : files) {
    std::error_code error;
    const fs::path real = fs::canonical(file, error);
    if (!error && !seen.insert(real).second) {
      throw InputError("{}: given twice, so its jobs would count twice", file.string());
    }
  }
  return files;
}

bool is_json(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return false;
  LineReader reader(path);
  for (std::string_view line; reader.next(line);) {
    line = trim(line);
    if (line.empty()) continue;
    return line.starts_with('{') || line == "[" || line.starts_with("[{") || line == "[]";
  }
  return false;
}

Format format_of(const Table& table, const fs::path& path) {
  const auto has = [&](const char* name) { return static_cast<bool>(table.find_column(name)); };
  if (has("kind") || has("gpu_util") || has("duration_s")) return Format::kOurs;
  if (has("gpu_milli")) return Format::kPods2023;
  if (has("instance_sn")) return Format::kDlrm2025;
  if (has("timestamp_anon")) return Format::kPodSamples;
  if (is_nvidia_smi(table)) return Format::kNvidiaSmi;
  if (is_pai_table(table)) return Format::kPai2020;
  throw InputError(
      "{}: this is no trace that cotenant knows. Expected the header "
      "job,kind,start_s,duration_s,gpu_util,gpu_memory_gib, one of Alibaba's GPU traces, a "
      "Prometheus range query in JSON, or the output of nvidia-smi --query-gpu=... --format=csv",
      path.string());
}

std::map<Format, std::vector<Input>> open_inputs(const std::vector<fs::path>& paths) {
  std::vector<std::string> known = {
      "job",         "kind",          "start_s",        "duration_s",   "gpu_util", "gpu_milli",
      "num_gpu",     "gpu_request",   "gpu_memory_gib", "instance_sn",  "job_name", "inst_id",
      "worker_name", "deletion_time", "timestamp_anon", "container_ip", "user"};
  std::ranges::copy(nvidia_smi_columns(), std::back_inserter(known));
  std::map<Format, std::vector<Input>> inputs;
  for (const fs::path& path : list_files(paths)) {
    if (path.string().ends_with(".tar.gz") || path.extension() == ".tgz") {
      throw InputError("{}: this is an archive; unpack it with tar first", path.string());
    }
    if (is_json(path)) {
      inputs[Format::kPrometheus].push_back({path, nullptr});
    } else {
      auto table = std::make_unique<Table>(path, known);
      const Format format = format_of(*table, path);
      inputs[format].push_back({path, std::move(table)});
    }
  }
  return inputs;
}

// The formats have different clocks, so one GPU's samples in two of them cannot be lined up.
void refuse_gpus_in_both(const std::map<Format, Samples>& samples) {
  if (!samples.contains(Format::kPrometheus) || !samples.contains(Format::kNvidiaSmi)) return;
  for (const auto& [name, gpu] : samples.at(Format::kNvidiaSmi).gpus) {
    if (!samples.at(Format::kPrometheus).gpus.contains(name)) continue;
    throw InputError(
        "{} is in both a Prometheus export and a log of nvidia-smi, and would count twice; give "
        "one of them",
        name);
  }
}

std::vector<Table*> tables_of(const std::vector<Input>& inputs) {
  std::vector<Table*> tables;
  tables.reserve(inputs.size());
  for (const Input& input : inputs) tables.push_back(input.table.get());
  return tables;
}

Trace read_tables(Format format, const std::vector<Table*>& tables, const ReadOptions& options) {
  if (format == Format::kPods2023) return read_pods_2023(tables, options);
  if (format == Format::kDlrm2025) return read_dlrm_2025(tables, options);
  if (format == Format::kPai2020) return read_pai_2020(tables, options);
  return read_fleet_csv(tables);
}

}  // namespace

Trace read_trace(const std::vector<fs::path>& paths, const ReadOptions& options) {
  const auto inputs = open_inputs(paths);
  std::map<Format, Samples> samples;
  Trace trace;
  for (const auto& [format, files] : inputs) {
    for (const Input& file : files) {
      trace.sources.push_back(file.path.filename().string());
      if (format == Format::kPodSamples) read_pod_samples(*file.table, samples[format]);
      if (format == Format::kPrometheus) read_prometheus(file.path, options, samples[format]);
    }
    if (format == Format::kNvidiaSmi) samples[format] = read_nvidia_smi(tables_of(files));
  }
  refuse_gpus_in_both(samples);

  trace.gpu_memory_gib = options.gpu_memory_gib.value_or(kUsualGpuMemoryGib);
  for (const auto& [format, files] : inputs) {
    ReadOptions sized = options;
    sized.gpu_memory_gib = trace.usable_gib(0);
    Trace part = samples.contains(format) ? jobs_of(std::move(samples[format]), options)
                                          : read_tables(format, tables_of(files), sized);
    part.normalise();
    trace.append(std::move(part));
    if (!trace.pools.empty()) trace.gpu_memory_gib = trace.pools.front().memory_gib;
  }
  if (!options.gpu_memory_gib && inputs.size() > samples.size()) {
    trace.assumptions.push_back(
        fmt::format("A table of jobs does not say what GPUs they ran on. They are assumed to have "
                    "{:.4g} GiB (--gpu-memory-gib).",
                    trace.gpu_memory_gib));
  }
  if (inputs.size() > 1) {
    trace.assumptions.emplace_back(
        "The files are of different formats, with different clocks. They start together.");
  }
  if (trace.jobs.empty()) {
    std::string reasons;
    for (const auto& [reason, rows] : trace.skipped) {
      reasons += fmt::format("; {} skipped: {}", rows, reason);
    }
    throw InputError("{}: there is no job to replay{}", fmt::join(trace.sources, ", "), reasons);
  }
  trace.normalise();
  return trace;
}

}  // namespace cotenant::fleet
