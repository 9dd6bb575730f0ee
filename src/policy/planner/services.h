#pragma once

#include <vector>

#include "policy/planner/planner.h"

namespace cotenant {

// Pointers to all that clients can call: a PlanInput's models, and then its pipelines.
auto services_of(auto& input) {
  std::vector<decltype(input.models.data())> services;
  services.reserve(input.models.size() + input.pipelines.size());
  for (auto& model : input.models) services.push_back(&model);
  for (auto& pipeline : input.pipelines) services.push_back(&pipeline.whole);
  return services;
}

}  // namespace cotenant
