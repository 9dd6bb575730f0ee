#pragma once

#include <map>
#include <string>
#include <vector>

#include "policy/planner/planner.h"

namespace cotenant::planner {

// Splits each pipeline's SLO between its models so that no path through it adds up to more, and the
// stages need as little of a device as it can find. Pipelines without an SLO get no budgets.
std::vector<StageBudget> split_budgets(const PlanInput& input);

// The longest path through the stages, given a time for each stage_name().
double longest_path_ms(const PipelineSpec& pipeline, const std::map<std::string, double>& times_ms);

}  // namespace cotenant::planner
