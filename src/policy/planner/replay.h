#pragma once

#include <vector>

#include "policy/planner/demand.h"

namespace cotenant::planner {

struct ReplayResult {
  double miss = 0;     // The fraction of requests that were late.
  double tail_ms = 0;  // Latency at the demand's percentile.
};

// Simulates a plan with the times of slice_types_in(), which allow for each slice's neighbours.
// Slices are then independent, so each runs by itself, for about `requests` requests or for all of
// a trace. A plain slice has the plain dispatcher that queueing.h describes, and any other has the
// server's. Returns an outcome for each demand. The plan must be valid.
std::vector<ReplayResult> replay(const PlanInput& input, const std::vector<Demand>& demands,
                                 const Plan& plan, int requests);

}  // namespace cotenant::planner
