#pragma once

#include <cstdint>

#include "sim/fleet/trace.h"

namespace cotenant::fleet {

struct SyntheticShape {
  double days = 7;
  double gpus = 200;  // About how many are busy at the daily peak, at one job a GPU.
  uint64_t seed = 1;
};

// A made-up trace: three light inference jobs for each heavy training job, long-tailed durations,
// and arrivals that follow the day. It has as many jobs for its size as the 2020 PAI trace: 7
// million in 57 days on 6,500 GPUs. It is normalised, and the same for the same shape.
Trace synthetic_trace(const SyntheticShape& shape, double gpu_memory_gib);

}  // namespace cotenant::fleet
