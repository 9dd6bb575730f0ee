#pragma once

#include <fmt/format.h>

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

// The part of a model's or a pipeline's stated SLO that its spec holds.
inline double part_of_slo(const PlanInput& input, const std::string& name) {
  for (const PipelineSpec& pipeline : input.pipelines) {
    if (pipeline.whole.name == name) return pipeline.part_of_slo;
  }
  return 1;
}

// Begins a message, with the SLO as the user wrote it.
inline std::string cannot_meet(const PlanInput& input, const std::string& name, double slo_ms) {
  const double part = part_of_slo(input, name);
  return fmt::format("'{}' cannot meet its SLO of {:g} ms{}", name, slo_ms / part,
                     part < 1 ? fmt::format(" ({:g} ms for its stages here)", slo_ms) : "");
}

}  // namespace cotenant
