#pragma once

#include <string>
#include <vector>

#include "policy/plan.h"
#include "policy/planner/forecast.h"

// Plans for a terminal.
namespace cotenant {

// Each device with a bar for each slice, showing the units that it takes, and the slice's models.
std::string draw_plan(const std::vector<DeviceSpec>& devices, const Plan& plan);

std::string forecast_table(const std::vector<ModelForecast>& models);

}  // namespace cotenant
