#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "policy/planner/planner.h"

namespace cotenant::bench {

// Each model's attainment under Poisson arrivals and a plain dispatcher: weighted round robin
// across its slices, earliest deadline first, never idle, batches up to the cap. It shares no code
// with the planner's replay or with the simulator, so that it can judge them.
std::map<std::string, double> plain_attainment(const PlanInput& input, const Plan& plan,
                                               double seconds, uint64_t seed);

}  // namespace cotenant::bench
