#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "policy/planner/draft.h"
#include "policy/planner/placements.h"
#include "policy/planner/replay.h"
#include "policy/planner/services.h"

// What a server runs when no plan holds, since it may not say no.
namespace cotenant::planner {
namespace {

constexpr double kReachableSlo = 20;  // In runs of one request.

// One overloaded plan is less late than another if its late fractions, summed, are less by this.
constexpr double kClearGain = 0.005;

// The parts of their rates that demands with and without an SLO are planned for.
struct RateCut {
  double timely;
  double bulk;
};

// Work without an SLO gives up all of its room before an SLO gives up any.
std::vector<RateCut> rate_cuts(const std::vector<Demand>& demands) {
  const auto timely = std::ranges::count(demands, true, &Demand::has_slo);
  if (timely == 0 || timely == std::ssize(demands)) return {{0.7, 0.7}, {0.4, 0.4}, {0.1, 0.1}};
  return {{1, 0.5}, {1, 0.1}, {1, 1e-3}, {0.7, 1e-3}, {0.4, 1e-3}, {0.1, 1e-3}};
}

// A plan on all devices that would hold a part of the load.
std::optional<Plan> overloaded_plan(const Problem& problem, LayoutFamily family) {
  const int all = device_count(problem.input.devices);
  for (const RateCut cut : rate_cuts(problem.demands)) {
    std::vector<Demand> demands = problem.demands;
    for (Demand& demand : demands) {
      demand.rate *= demand.has_slo ? cut.timely : cut.bulk;
      demand.miss /= 2;
    }
    Draft draft(problem, family, std::move(demands));
    if (!draft.search().shrink(all, kLeastWork / 4)) continue;
    draft.search().widen(std::min(kAmpleHeadroom, 1 / cut.bulk), all, kLeastWork);
    return draft.filled();
  }
  return std::nullopt;
}

// For when the models do not even fit in memory, or have no size of slice in common.
Plan forced_plan(const Problem& problem) {
  PlanInput unlimited = problem.input;
  for (DeviceSpec& device : unlimited.devices) device.memory_mib.reset();
  for (ModelSpec& model : unlimited.models) model.slo_ms.reset(), model.max_batch = 1;
  for (PipelineSpec& pipeline : unlimited.pipelines) pipeline.whole.slo_ms.reset();
  Problem easy(unlimited);
  std::vector<Demand> runnable;
  for (int d = 0; d < std::ssize(easy.demands); ++d) {
    if (fastest_ms(easy.slice_types, d)) runnable.emplace_back(easy.demands[d]).rate = 1e-4;
  }
  easy.demands = runnable;
  easy.slice_types = slice_types_of(unlimited, runnable);
  if (auto plan = plan_turns(easy)) return *plan;
  return overloaded_plan(easy, LayoutFamily::kAny).value_or(Plan{});
}

struct Replayed {
  Replayed(const Problem& problem, Plan of)
      : plan(std::move(of)), outcomes(replay(problem.input, problem.demands, plan, kShortReplay)) {
    for (size_t d = 0; d < outcomes.size(); ++d) {
      if (!problem.demands[d].has_slo) outcomes[d].miss = 0;
      shortfall += std::max(0.0, outcomes[d].miss - problem.demands[d].miss);
    }
  }

  Plan plan;
  std::vector<ReplayResult> outcomes;
  double shortfall = 0;  // By how much the demands pass their allowances of late requests, in all.
};

// Where neither is clearly less late, the one that carries more is better: every request is then
// late under both, or no model has an SLO to be late for.
bool fares_better(const Problem& problem, const Replayed& a, const Replayed& b) {
  if (std::abs(a.shortfall - b.shortfall) >= kClearGain) return a.shortfall < b.shortfall;
  return plan_headroom(problem.input, a.plan) > plan_headroom(problem.input, b.plan);
}

std::optional<Replayed> least_late(Problem problem) {
  for (Demand& demand : problem.demands) {
    demand.rate = equivalent_rate(demand);
    demand.trace = nullptr;
  }
  std::optional<Replayed> best;
  const auto consider = [&](std::optional<Plan> plan) {
    if (!plan) return;
    plan->budgets = problem.budgets;
    Replayed replayed(problem, *std::move(plan));
    if (!best || fares_better(problem, replayed, *best)) best = std::move(replayed);
  };
  consider(plan_turns(problem));
  for (const LayoutFamily family : layout_families(problem)) {
    if (family != LayoutFamily::kOneStream) consider(overloaded_plan(problem, family));
  }
  return best;
}

std::optional<Obstacle> overload(const Problem& problem, const Replayed& replayed) {
  const std::vector<double> noise = replay_noise(problem.demands, replayed.plan, kShortReplay);
  const Demand* worst = nullptr;
  double worst_miss = 0;
  for (size_t d = 0; d < noise.size(); ++d) {
    const double miss = replayed.outcomes[d].miss;
    if (miss <= std::max(worst_miss, problem.demands[d].miss + noise[d])) continue;
    worst = &problem.demands[d];
    worst_miss = miss;
  }
  if (worst == nullptr) return std::nullopt;
  return Obstacle{.model = worst->owner,
                  .message = fmt::format("no plan holds every SLO at these rates; '{}' fares "
                                         "worst, with about {:.0f}% of its requests on time",
                                         worst->owner, 100 * std::max(0.0, 1 - worst_miss))};
}

// The plan of `best` as run_policy() finds it, or else the nearest, for which it adds an obstacle.
Plan best_or_nearest(const Problem& problem, const PlanOptions& options,
                     std::vector<Obstacle>& obstacles) {
  const Problem loaded = problem.with_light_loads();
  if (auto plan = plan_best(loaded, options)) return *plan;
  std::optional<Replayed> nearest;
  if (problem.lacks_a_rate()) {
    if (auto plan = plan_best(problem, options)) nearest.emplace(loaded, *std::move(plan));
  }
  if (!nearest) nearest = least_late(loaded);
  if (nearest) {
    if (auto obstacle = overload(loaded, *nearest)) obstacles.push_back(*std::move(obstacle));
    return nearest->plan;
  }
  if (obstacles.empty()) {
    obstacles.push_back({.kind = Obstacle::Kind::kMemory,
                         .model = problem.demands[0].owner,
                         .message = "the models do not fit on the devices together"});
  }
  return forced_plan(problem);
}

// SLOs that are shorter than one request takes give way, so that the others can be planned for.
Plan plan_around(const Problem& problem, const PlanOptions& options,
                 std::vector<Obstacle>& obstacles) {
  std::map<std::string, double> reachable_ms;
  for (const Obstacle& obstacle : obstacles) {
    if (obstacle.slo_ms) reachable_ms[obstacle.model] = kReachableSlo * *obstacle.slo_ms;
  }
  if (reachable_ms.empty()) return best_or_nearest(problem, options, obstacles);
  PlanInput input = problem.input;
  for (ModelSpec* spec : services_of(input)) {
    if (reachable_ms.contains(spec->name)) spec->slo_ms = reachable_ms[spec->name];
  }
  Problem eased(input);
  for (Demand& demand : eased.demands) demand.has_slo &= !reachable_ms.contains(demand.owner);
  return best_or_nearest(eased, options, obstacles);
}

}  // namespace

PlanResult plan_regardless(const PlanInput& input, const PlanOptions& options) {
  if (input.devices.empty()) return {Plan{}};
  const Problem problem(input);
  std::vector<Obstacle> obstacles = plain_obstacles(problem);
  std::optional<Plan> published;
  if (input.policy != "best") published = run_policy(input, options);
  Plan plan = published ? *std::move(published) : plan_around(problem, options, obstacles);
  plan.budgets = problem.budgets;
  place_the_rest(input, plan);
  if (!obstacles.empty()) relieve_floods(input, plan);
  return {std::move(plan), std::move(obstacles)};
}

}  // namespace cotenant::planner
