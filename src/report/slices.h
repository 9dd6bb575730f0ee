#pragma once

#include <vector>

#include "policy/plan.h"
#include "report/page.h"

namespace cotenant::report {

// Draws each device of the plan as a bar cut into its slices, and lists them below.
void add_slices(Page& page, const Plan& plan, const std::vector<DeviceSpec>& specs);

}  // namespace cotenant::report
