#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "sim/fleet/trace.h"

namespace cotenant::fleet {

struct ReadOptions {
  // By default each GPU's own, in a trace of samples, and otherwise 32.
  std::optional<double> gpu_memory_gib;

  // Where a trace has no such column: how much of what a job asked for it uses.
  double assumed_util = 1;
  double assumed_memory = 1;

  // PAI 2020: this fraction of the instances, the heaviest, are training.
  double training_fraction = 0.25;

  // Prometheus: a series is training if its pod, namespace, container or batch job has this in its
  // name.
  std::string training_name = "train";
};

// Reads files, and the files in folders, telling each one's format by its content. Files of one
// format share a clock; each format starts at time 0. The trace comes back normalised, with at
// least one job. Throws InputError.
Trace read_trace(const std::vector<std::filesystem::path>& paths, const ReadOptions& options);

}  // namespace cotenant::fleet
