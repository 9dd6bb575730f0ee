#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "policy/planner/planner.h"

namespace cotenant::testing {

// Gives a model curves on which a batch takes fixed_ms + rows x row_ms / units.
inline ModelSpec& add_model(PlanInput& input, const std::string& name, std::optional<double> slo_ms,
                            double rate, double fixed_ms, double row_ms,
                            const std::vector<int>& sizes, int largest_batch = 16,
                            std::optional<double> memory_mib = std::nullopt) {
  for (const int units : sizes) {
    for (const int batch : {1, largest_batch}) {
      input.profiles.add({.model = name,
                          .size = {units, 1},
                          .batch = batch,
                          .latency_ms = fixed_ms + batch * row_ms / units,
                          .memory_mib = memory_mib});
    }
  }
  return input.models.emplace_back(
      ModelSpec{.name = name, .profile = name, .slo_ms = slo_ms, .rate = rate});
}

inline std::map<std::string, double> placed_rates(const Plan& plan) {
  std::map<std::string, double> rates;
  for (const DevicePlan& device : plan.devices) {
    for (const Slice& slice : device.slices) {
      for (const Placement& placement : slice.models) rates[placement.model] += placement.rate;
    }
  }
  return rates;
}

inline constexpr double kEffort = 0.05;

inline PlanResult quick_plan(const PlanInput& input) {
  return make_plan(input, {.effort = kEffort});
}

}  // namespace cotenant::testing
