#pragma once

#include <filesystem>

#include "config/config.h"
#include "policy/planner/planner.h"

// From the user's files to the planner's values. All of these throw InputError.
namespace cotenant {

// Resolves the devices, and reads the profiles, the pairs and the arrival traces. Every model that
// runs here must have a profile.
PlanInput read_plan_input(Config config);

// A saved plan, checked against the input. Pipelines that it has no budgets for are given them.
// It may use the room that the planner would keep for `upstream` models.
Plan load_plan(const std::filesystem::path& path, const PlanInput& input);

}  // namespace cotenant
