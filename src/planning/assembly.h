#pragma once

#include <filesystem>
#include <vector>

#include "config/config.h"
#include "policy/planner/planner.h"

// The one way from a configuration to a PlanInput, for `plan`, `simulate` and `serve`.
namespace cotenant {

// What there is to plan for, as read from the configuration or as a server has loaded it.
struct Workload {
  std::vector<ModelConfig> models;  // Their specs have their traces.
  std::vector<PipelineSpec> pipelines;
  Profiles profiles;
  Profiles upstream_profiles;  // Where to look for the rows of `upstream` models.
};

// Under `static`, the jobs' share is not inference's to plan.
std::vector<DeviceConfig> devices_for_inference(const Config& config);

// Fits the model to the pairs file. No interference if the path is empty.
Interference read_interference(const std::filesystem::path& pairs, const Profiles& profiles);

// Of `config` it reads the devices, which must be resolved, the pairs and the policies. Throws
// InputError.
PlanInput assemble_plan_input(const Config& config, Workload workload);

}  // namespace cotenant
