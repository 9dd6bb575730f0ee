#pragma once

#include <map>
#include <string>
#include <vector>

#include "sim/fleet/readers/read_trace.h"

// Utilisation and memory that a monitor sampled over time, and how they become jobs.
namespace cotenant::fleet {

struct Sample {
  double time_s = 0;
  double value = 0;
  int gpu = 0;  // Tells apart the GPUs of one workload.
};

struct Workload {
  Kind kind = Kind::kInference;
  bool is_pod = true;  // Otherwise it is a GPU, which holds no job while it is idle and empty.
  std::vector<Sample> util;
  std::vector<Sample> memory_gib;
};

struct Samples {
  std::map<std::string, Workload> workloads;
  Trace notes;  // The assumptions made, and the rows skipped, in reading them.

  // Adds an assumption, once however many files need it.
  void assume(const std::string& assumption);
};

double largest_memory_gib(const Samples& samples);

// A job for each unbroken run of a workload's samples. It holds its peak memory throughout.
Trace jobs_of(Samples samples, const ReadOptions& options);

}  // namespace cotenant::fleet
