#pragma once

#include <vector>

#include "sim/fleet/trace.h"

namespace cotenant::fleet {

inline Job inference(double start_h, double hours, double util, double gib = 4, int gpus = 1) {
  return {start_h * kHour, hours * kHour, util, gib, gpus, Kind::kInference};
}

inline Job training(double start_h, double hours, double util, double gib = 4, int gpus = 1) {
  return {start_h * kHour, hours * kHour, util, gib, gpus, Kind::kTraining};
}

inline Trace trace_of(std::vector<Job> jobs) {
  Trace trace{std::move(jobs)};
  trace.normalise();
  return trace;
}

}  // namespace cotenant::fleet
