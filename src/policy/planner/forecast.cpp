#include "policy/planner/forecast.h"

#include <algorithm>

#include "policy/planner/placements.h"
#include "policy/planner/queueing.h"
#include "policy/planner/replay.h"

namespace cotenant {
namespace {

using namespace planner;

constexpr double kMostHeadroom = 100;
constexpr int kForecastRequests = 100'000;

// For each demand, the headroom of its fullest slice. Zero if it has none.
std::vector<double> headrooms(const PlanInput& input, std::vector<Demand> demands,
                              const Plan& plan) {
  for (Demand& demand : demands) demand.rate = equivalent_rate(demand);
  std::vector<double> least(demands.size(), -1);
  for (const DevicePlan& device : plan.devices) {
    const std::vector<SliceType> slice_types = slice_types_in(input, demands, plan, device);
    for (size_t s = 0; s < slice_types.size(); ++s) {
      SliceQueue queue = queue_in(demands, plan, device.slices[s], slice_types[s]);
      if (queue.loads().empty()) continue;
      const double headroom = queue.stretch(kMostHeadroom);
      for (const SliceLoad& load : queue.loads()) {
        double& known = least[load.index];
        known = known < 0 ? headroom : std::min(known, headroom);
      }
    }
  }
  for (double& headroom : least) headroom = std::max(headroom, 0.0);
  return least;
}

}  // namespace

double plan_headroom(const PlanInput& input, const Plan& plan) {
  const std::vector<Demand> demands = demands_in(input, plan);
  if (!knows_all(demands, plan)) return 0;
  const std::vector<double> all = headrooms(input, demands, plan);
  return all.empty() ? kMostHeadroom : std::ranges::min(all);
}

std::vector<ModelForecast> forecast(const PlanInput& input, const Plan& plan) {
  const std::vector<Demand> demands = demands_in(input, plan);
  const std::vector<ReplayResult> outcomes = replay(input, demands, plan, kForecastRequests);
  const std::vector<double> headroom = headrooms(input, demands, plan);
  std::vector<ModelForecast> models;
  for (size_t d = 0; d < demands.size(); ++d) {
    const Demand& demand = demands[d];
    models.push_back({.name = demand.name,
                      .slo_ms = demand.has_slo ? std::optional(demand.slo_ms) : std::nullopt,
                      .percentile = 100 * (1 - demand.miss),
                      .rate = demand.stated_rate,
                      .tail_ms = outcomes[d].tail_ms,
                      .attainment = std::max(0.0, 1 - outcomes[d].miss),
                      .headroom = headroom[d]});
  }
  for_each_placement(plan, [&](const Placement& placement) {
    ++models[index_of(demands, placement.model)].slices;
  });
  return models;
}

}  // namespace cotenant
