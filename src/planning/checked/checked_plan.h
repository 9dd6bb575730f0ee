#pragma once

#include <optional>

#include "policy/planner/planner.h"

// Planning with the simulator as the judge. The planner may not link the simulator, so this lies
// above both.
namespace cotenant {

// Options under which `best` runs each plan through the server's own scheduler in the simulator.
PlanOptions checked_options();

// The plan that `cotenant plan` prints. With none, this reports the obstacles on standard error.
PlanResult plan_and_report(const PlanInput& input);

}  // namespace cotenant
