#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "policy/planner/assumptions.h"

// What a plan takes for granted, as `cotenant plan` prints it.
namespace cotenant {

// A paragraph in which each sentence stands once, after the models that it is true of.
std::string assumptions_text(const std::vector<Assumptions>& models);

nlohmann::ordered_json assumptions_json(const std::vector<Assumptions>& models);

}  // namespace cotenant
