#pragma once

#include <string>

#include "report/timeline.h"
#include "sim/scenario/summary.h"

namespace cotenant::sim {

// A step that gives a chart enough points, and each point enough requests for a tail.
Duration chart_window(const PlanInput& input, const Settings& settings);

// The report of a run that had a window. Where it had jobs, the same requests are simulated again
// with no jobs, and with uncontrolled ones, to compare with.
report::Timeline timeline_of(const Run& run, const std::string& title);

}  // namespace cotenant::sim
