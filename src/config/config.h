#pragma once

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "policy/governor/settings.h"
#include "policy/workload.h"
#include "util/error.h"

// The one file that drives serve, profile, plan and simulate. docs/configuration.md has every key.
namespace cotenant {

struct DeviceConfig {
  Origin origin;
  DeviceSpec spec;         // For a CPU without `cores`, units are 0 until resolve_devices().
  std::vector<int> cores;  // kind: cpu
  int index = 0;           // kind: cuda
};

struct ModelConfig {
  Origin origin;
  ModelSpec spec;  // `arrivals` is left empty: whoever needs the trace reads its file.
  std::filesystem::path path;
  Origin path_origin;
  std::filesystem::path sample_inputs;
  Origin samples_origin;
  std::filesystem::path arrivals;
};

// Where a stage's input, or a pipeline's output, comes from.
struct TensorSource {
  int stage = -1;  // The stage that outputs it, or -1 for an input of the pipeline.
  std::string tensor;
  Origin origin;
};
using Wiring = std::map<std::string, TensorSource>;

struct PipelineConfig {
  Origin origin;
  PipelineSpec spec;
  std::filesystem::path arrivals;
  std::vector<Wiring> stage_inputs;  // One for each stage.
  Wiring outputs;                    // Empty means every output of the stages that nothing follows.
};

struct PlanningConfig {
  std::string policy = "best";  // Or elastic, sbp, gslice, turns.
  std::filesystem::path plan;   // A saved plan to keep to.
  Origin plan_origin;
  bool replan = true;
  Duration period = std::chrono::seconds(20);  // The least time between two plans that shrink.
};

enum class Isolation { kMps, kTime };

struct TrainingConfig {
  GovernorSettings governor;
  bool os_priority = true;
  Isolation isolation = Isolation::kMps;
  std::string group;  // Its members may use the job socket, as its owner may.
  Origin group_origin;
  std::optional<uint64_t> memory;          // What all jobs together may hold.
  std::optional<uint64_t> memory_reserve;  // What must stay free for inference.
  int stop_signal = SIGTERM;
  Duration grace = std::chrono::seconds(30);
};

struct ServerConfig {
  uint64_t max_body = uint64_t{256} << 20;
  Duration idle_timeout = std::chrono::seconds(300);
  Duration drain_timeout = std::chrono::seconds(30);
};

struct Config {
  std::filesystem::path file;
  std::vector<DeviceConfig> devices;  // Empty means this machine's.
  std::filesystem::path profiles;
  Origin profiles_origin;
  std::filesystem::path pairs;  // Models measured side by side, for interference.
  std::vector<ModelConfig> models;
  std::vector<PipelineConfig> pipelines;
  PlanningConfig planning;
  TrainingConfig training;
  ServerConfig server;
};

// Throws InputError, naming the file, the line and the key. Paths come back resolved against the
// file's folder. The `simulation` section is left to its own reader.
Config read_config(const std::filesystem::path& file);

}  // namespace cotenant
