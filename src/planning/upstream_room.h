#pragma once

#include <optional>
#include <vector>

#include "config/model_config.h"
#include "policy/planner/planner.h"

namespace cotenant {

// A model that another server runs on one of the devices.
struct UpstreamModel {
  const ModelConfig* config;
  ModelSpec load;  // With the requests of the pipelines that use it, and its tightest SLO.
};

// Reserves each model's units and memory: those that it states, or else what its rows in `profiles`
// or its rate call for, as far as the input's own models can still run. Throws InputError if what a
// model states cannot be had.
void reserve_upstream_room(const std::vector<UpstreamModel>& models, const Profiles& profiles,
                           PlanInput& input);

}  // namespace cotenant
