#pragma once

#include <vector>

#include "policy/planner/planner.h"

namespace cotenant::sim {

// Throws InputError unless the plan names only these models and the input's devices, and the
// profiles cover every batch that it allows.
void check_plan_fits(const Plan& plan, const PlanInput& input,
                     const std::vector<ModelSpec>& models);

}  // namespace cotenant::sim
