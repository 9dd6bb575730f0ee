#include "policy/planner/demand.h"

#include <algorithm>
#include <cmath>

#include "policy/arrivals.h"

namespace cotenant::planner {
namespace {

constexpr double kLeastRate = 1e-4;
constexpr double kLeastMiss = 1e-6;

double lenient_slo_ms(const PlanInput& input, const std::string& profile) {
  double slo_ms = 10'000;
  for (const DeviceSpec& device : input.devices) {
    for (const auto& [size, curve] : input.profiles.curves(profile, device.name)) {
      slo_ms = std::max(slo_ms, 500 * curve.latency_ms(1));
    }
  }
  return slo_ms;
}

Demand demand_of(const PlanInput& input, const ModelSpec& spec, const std::string& profile) {
  const double rate = spec.arrivals.empty() ? spec.rate : trace_rate(spec.arrivals);
  return {.name = spec.name,
          .profile = profile,
          .owner = spec.name,
          .has_slo = spec.slo_ms.has_value(),
          .slo_ms = spec.slo_ms ? *spec.slo_ms : lenient_slo_ms(input, profile),
          .miss = std::max(kLeastMiss, 1 - spec.percentile / 100),
          .owner_miss = std::max(kLeastMiss, 1 - spec.percentile / 100),
          .rate = std::max(kLeastRate, rate),
          .stated_rate = spec.rate > 0 ? spec.rate : rate,
          .max_batch = spec.max_batch,
          .trace = spec.arrivals.empty() ? nullptr : &spec.arrivals,
          .mix = &input.profiles.mix(profile)};
}

void add_stages(const PlanInput& input, const PipelineSpec& pipeline,
                const std::vector<StageBudget>& budgets, std::vector<Demand>& demands) {
  std::map<std::string, int> uses;
  for (const StageSpec& stage : pipeline.stages) ++uses[stage.model];
  for (const auto& [model, count] : uses) {
    const auto spec = std::ranges::find(input.models, model, &ModelSpec::name);
    const bool listed = spec != input.models.end();
    Demand demand =
        demand_of(input, pipeline.whole, listed && !spec->profile.empty() ? spec->profile : model);
    demand.name = stage_name(pipeline.whole.name, model);
    demand.max_batch = listed ? spec->max_batch : 0;
    demand.burst = count;
    demand.rate *= count;
    demand.stated_rate *= count;
    demand.miss /= static_cast<double>(uses.size());  // A request is late if any stage is.
    const auto budget = std::ranges::find(budgets, demand.name, &StageBudget::model);
    if (demand.has_slo && budget != budgets.end()) demand.slo_ms = budget->slo_ms;
    demands.push_back(std::move(demand));
  }
}

// The fraction of the trace that waits longer than `wait_s` for a server of steady speed.
double late_fraction(const std::vector<Time>& trace, double speed, double wait_s) {
  double free_at = 0;
  int late = 0;
  for (const Time arrival : trace) {
    const double now = to_seconds(arrival);
    if (free_at - now > wait_s) ++late;
    free_at = std::max(free_at, now) + 1 / speed;
  }
  return late / static_cast<double>(trace.size());
}

}  // namespace

std::vector<Demand> demands_of(const PlanInput& input, const std::vector<StageBudget>& budgets) {
  const auto is_stage = [&](const std::string& model) {
    return std::ranges::any_of(input.pipelines, [&](const PipelineSpec& pipeline) {
      return std::ranges::count(pipeline.stages, model, &StageSpec::model) > 0;
    });
  };
  std::vector<Demand> demands;
  for (const ModelSpec& model : input.models) {
    demands.push_back(demand_of(input, model, model.profile.empty() ? model.name : model.profile));
    demands.back().only_a_stage =
        demands.back().stated_rate == 0 && !model.slo_ms && is_stage(model.name);
  }
  for (const PipelineSpec& pipeline : input.pipelines) {
    add_stages(input, pipeline, budgets, demands);
  }
  return demands;
}

std::vector<Demand> stated_demands(const PlanInput& input,
                                   const std::vector<StageBudget>& budgets) {
  std::vector<Demand> demands = demands_of(input, budgets);
  std::erase_if(demands, [](const Demand& demand) { return demand.only_a_stage; });
  return demands;
}

double equivalent_rate(const Demand& demand) {
  if (demand.trace == nullptr) return demand.rate;
  const double wait_s = demand.slo_ms / 2000;
  double low = 1e-3;
  double high = 1e9;
  while (high > low * 1.005) {
    const double speed = std::sqrt(low * high);
    (late_fraction(*demand.trace, speed, wait_s) > demand.miss ? low : high) = speed;
  }
  // Poisson arrivals leave a backlog of over n with chance exp(-decay n), where
  // rate (exp(decay) - 1) = speed decay.
  const double decay = -std::log(demand.miss) / (high * wait_s);
  return std::max(demand.rate, demand.burst * high * decay / std::expm1(decay));
}

}  // namespace cotenant::planner
