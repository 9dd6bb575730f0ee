#pragma once

#include <vector>

#include "policy/workload.h"

// Which part of the request logs a trial replays. A log repeats for ever, as in the simulator.
namespace cotenant::verify {

// When the busiest stretch of that length begins. Each log's requests count against its own mean,
// and all share one clock. Zero if no model has a log.
Time busiest_start(const std::vector<ModelSpec>& models, Duration length);

// The log's requests in that stretch, counted from its start.
std::vector<Time> stretch_of(const std::vector<Time>& log, Time start, Duration length);

}  // namespace cotenant::verify
