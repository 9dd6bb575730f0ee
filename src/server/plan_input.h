#pragma once

#include <map>

#include "planning/assembly.h"
#include "policy/models/actions.h"
#include "server/definitions.h"

// What a server plans from.
namespace cotenant {

// The models, as loading found them to be. `rates` stand in for configured ones.
// Throws InputError if a pipeline lacks a model, or does not suit one.
PlanInput plan_input_for(const Config& config, const DefinitionSet& definitions,
                         const std::map<std::string, double>& rates);

// The saved plan that the server keeps to, or else a new one.
NodePlan plan_for(const Config& config, const PlanInput& input,
                  const model_action::MakePlan& order);

}  // namespace cotenant
