#pragma once

#include <functional>

#include "model/model.h"
#include "policy/planner/planner.h"

// What a server plans from.
namespace cotenant {

// Profiles for every model on every device: the configured file's, and for the sizes of slice that
// it lacks, cached or newly measured ones. `hold` pauses and releases a device's jobs.
Profiles gather_profiles(const Config& config, const Models& models,
                         const std::function<void(int device, bool held)>& hold);

// The configuration's models, as loading found them to be, on the cores that inference may use.
PlanInput plan_input_for(const Config& config, const Models& models, Profiles profiles);

// A saved plan. A model that it runs only in a pipeline can still be called by itself.
Plan load_pinned_plan(const std::filesystem::path& file, const PlanInput& input);

}  // namespace cotenant
