#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "policy/live_cost.h"
#include "policy/planner/planner.h"

// Going from one plan to the next while moving as little as is worth it.
namespace cotenant {

// A figure for each model or pipeline.
using ByName = std::map<std::string, double>;

// The input with its profiles corrected.
PlanInput with_live_costs(PlanInput input, const LiveCosts& costs);

// The input, or a copy of it with the mixes that live requests have clearly left. Its times stay as
// profiled, since the scheduler corrects those itself.
std::shared_ptr<const PlanInput> with_live_mixes(const std::shared_ptr<const PlanInput>& input,
                                                 const LiveCosts& costs);

// The plan with the other's rates, each split between its slices as before.
Plan with_rates_of(const Plan& other, Plan plan);

// Whether `offered` holds a load that `current` does not, holds it on fewer devices, has clearly
// more headroom where that is short, or has fewer streams and gives up no headroom that matters.
bool is_worth_moving(const PlanInput& input, const Plan& current, const Plan& offered);

// A plan for the input after models were loaded or unloaded. Where several devices are in use, the
// models of `current` that are not among `changed` stay where they are, unless moving is worth it.
NodePlan plan_after_change(const PlanInput& input, const Plan& current,
                           const std::set<std::string>& changed);

}  // namespace cotenant
