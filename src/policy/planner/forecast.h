#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policy/planner/planner.h"

// What to expect of a plan.
namespace cotenant {

// For a model, or a model's part in a pipeline.
struct ModelForecast {
  std::string name;
  std::optional<double> slo_ms;
  double percentile = 99;
  double rate = 0;
  int slices = 0;
  double tail_ms = 0;     // Simulated, at the percentile.
  double attainment = 1;  // Simulated.
  double headroom = 0;    // As plan_headroom(), for the fullest of its slices.
};

// The simulation is that which plans are sized by, with its margins. The plan must be valid.
std::vector<ModelForecast> forecast(const PlanInput& input, const Plan& plan);

// No plan, under any dispatcher, holds every SLO on fewer devices.
int device_lower_bound(const PlanInput& input);

// How many devices the policy takes, with more of each kind to hand if those listed are too few.
std::optional<int> devices_needed(const PlanInput& input, const PlanOptions& options);

// The first way in which the plan does not suit the input, if any: a device, model or profile that
// is not there, slices that the device cannot have, too much memory, or a model left out.
std::optional<std::string> plan_fault(const PlanInput& input, const Plan& plan);

}  // namespace cotenant
