#include "sim/fleet/readers/prometheus.h"

#include <simdjson.h>

#include <algorithm>

#include "config/text_file.h"
#include "sim/fleet/readers/job_tables.h"
#include "util/error.h"
#include "util/text.h"

namespace cotenant::fleet {
namespace {

using Element = simdjson::dom::element;

constexpr std::string_view kUtil = "DCGM_FI_DEV_GPU_UTIL";
constexpr std::string_view kMemory = "DCGM_FI_DEV_FB_USED";
constexpr double kMostMib = 4096 * 1024;

struct Series {
  std::map<std::string, std::string> labels;
  std::vector<Sample> samples;

  std::string label(const std::string& name) const {
    const auto found = labels.find(name);
    return found == labels.end() ? "" : found->second;
  }

  // Prometheus renames a workload's label where the exporter's own pod has one of that name.
  std::string workload_label(const std::string& name) const {
    if (labels.contains("exported_" + name)) return label("exported_" + name);
    return label("pod").find("dcgm-exporter") == std::string::npos ? label(name) : "";
  }

  std::string gpu() const {
    if (labels.contains("UUID")) return label("UUID");
    return fmt::format("{}/{}", label(labels.contains("Hostname") ? "Hostname" : "instance"),
                       label("gpu"));
  }
};

std::string_view text_at(Element element, std::string_view pointer) {
  std::string_view text;
  return element.at_pointer(pointer).get(text) == simdjson::SUCCESS ? text : "";
}

simdjson::dom::array series_list(Element root, const std::string& file) {
  simdjson::dom::array list;
  if (root.get(list) == simdjson::SUCCESS) return list;
  if (text_at(root, "/status") == "error") {
    throw InputError("{}: Prometheus refused the query: {}", file, text_at(root, "/error"));
  }
  if (text_at(root, "/data/resultType") != "matrix" ||
      root.at_pointer("/data/result").get(list) != simdjson::SUCCESS) {
    throw InputError(
        "{}: expected an answer of Prometheus's /api/v1/query_range, with "
        "data.resultType \"matrix\"",
        file);
  }
  return list;
}

Series read_series(Element element) {
  Series series;
  for (const auto [name, value] : simdjson::dom::object(element["metric"])) {
    series.labels.emplace(name, std::string_view(value));
  }
  for (const Element pair : simdjson::dom::array(element["values"])) {
    const Element value = pair.at(1);
    // NaN and the infinities become a value that no metric allows.
    series.samples.push_back(
        {double(pair.at(0)),
         value.is_string() ? parse_number(std::string_view(value)).value_or(-1) : double(value)});
  }
  return series;
}

std::vector<Series> read_file(const std::filesystem::path& path) {
  const std::string file = path.string();
  const std::string text = read_text_file(path);
  simdjson::dom::parser parser;
  Element root;
  if (const auto error = parser.parse(text).get(root)) {
    throw InputError("{}: not valid JSON: {}", file, simdjson::error_message(error));
  }
  std::vector<Series> all;
  for (const Element element : series_list(root, file)) {
    try {
      all.push_back(read_series(element));
    } catch (const simdjson::simdjson_error&) {
      throw InputError(R"({}: series {}: expected "metric" with labels, and "values" with pairs )"
                       "of a time and a value",
                       file, all.size() + 1);
    }
  }
  if (all.empty()) throw InputError("{}: the query matched no series", file);
  return all;
}

// Functions such as avg_over_time drop the metric's name. Only memory passes 100.
std::string_view unnamed_metric(const std::vector<Series>& all) {
  for (const Series& series : all) {
    if (series.labels.contains("__name__")) continue;
    for (const Sample& sample : series.samples) {
      if (sample.value > 100 && sample.value <= kMostMib) return kMemory;
    }
  }
  return kUtil;
}

Workload& workload_of(const Series& series, const ReadOptions& options, Samples& samples) {
  const std::string pod = series.workload_label("pod");
  const std::string space = series.workload_label("namespace");
  Workload& workload = samples.workloads[pod.empty() ? series.gpu() : space + "/" + pod];
  workload.is_pod = !pod.empty();
  for (const std::string& name : {pod, space, series.workload_label("container")}) {
    if (!options.training_name.empty() &&
        lowercase(name).find(lowercase(options.training_name)) != std::string::npos) {
      workload.kind = Kind::kTraining;
    }
  }
  return workload;
}

}  // namespace

void read_prometheus(const std::filesystem::path& path, const ReadOptions& options,
                     Samples& samples) {
  std::vector<Series> all = read_file(path);
  const std::string_view unnamed = unnamed_metric(all);
  for (Series& series : all) {
    if (series.labels.emplace("__name__", unnamed).second) {
      samples.assume(fmt::format("The series in {} have no name. By their values they are {}.",
                                 path.filename().string(), unnamed));
    }
    const std::string metric = series.label("__name__");
    if (metric != kUtil && metric != kMemory) {
      samples.notes.skipped[fmt::format("a sample of {}", metric)] += series.samples.size();
      continue;
    }
    Workload& workload = workload_of(series, options, samples);
    const auto gpu = static_cast<int>(std::hash<std::string>()(series.gpu()));
    for (const Sample& sample : series.samples) {
      if (sample.value < 0 || sample.value > (metric == kUtil ? 100 : kMostMib) ||
          sample.time_s < 0 || sample.time_s > kMostSeconds) {
        ++samples.notes.skipped["a sample that is no number, or out of range"];
      } else if (metric == kUtil) {
        workload.util.push_back({sample.time_s, sample.value / 100, gpu});
      } else {
        workload.memory_gib.push_back({sample.time_s, sample.value / 1024, gpu});
      }
    }
    series = {};
  }
  samples.assume(fmt::format(
      "A pod is training if its name, namespace or container has '{}' in it (--training-name). "
      "Other pods, and busy GPUs with no pod label, are inference.",
      options.training_name));
}

}  // namespace cotenant::fleet
