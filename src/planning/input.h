#pragma once

#include <filesystem>

#include "config/config.h"
#include "policy/planner/planner.h"

// From the user's files to the planner's values. All of these throw InputError.
namespace cotenant {

// Resolves the devices, and reads the profiles, the pairs and the arrival traces. Every model must
// have a profile.
PlanInput read_plan_input(Config config);

// Fits the model to the pairs file. No interference if the path is empty.
Interference read_interference(const std::filesystem::path& pairs, const Profiles& profiles);

// A saved plan, checked against the input. Pipelines that it has no budgets for are given them.
Plan load_plan(const std::filesystem::path& path, const PlanInput& input);

}  // namespace cotenant
