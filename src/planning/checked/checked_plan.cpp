#include "planning/checked/checked_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "sim/node/simulation.h"
#include "util/text.h"

namespace cotenant {
namespace {

constexpr double kRequests = 2e6;
constexpr double kMostRequests = 3e6;
constexpr double kNearTheLimit = 1.15;  // As plan_headroom().

// With fewer allowed misses than this, a run says more about luck than about the plan.
constexpr double kLeastAllowedMisses = 30;

std::map<std::string, double> simulated_attainment(const PlanInput& input, const Plan& plan) {
  const std::vector<const ModelSpec*> specs = services_of(input);
  sim::Settings settings;
  double rate = 0;
  double seconds = 0;
  for (const ModelSpec* spec : specs) {
    rate += sim::offered_rate(*spec, settings);
    seconds = std::max(seconds, spec->slo_ms.value_or(0) / 1000 * 10);
    if (!spec->arrivals.empty())
      seconds = std::max(seconds, to_seconds(trace_length(spec->arrivals)));
  }
  if (rate == 0) return {};
  // Only near its limit does a plan fail so seldom that a long run is needed to see it.
  const double headroom = plan_headroom(input, plan);
  const double part = headroom < kNearTheLimit ? 1 : headroom < kAmpleHeadroom ? 0.1 : 0.01;
  seconds = std::clamp(seconds, part * kRequests / rate, part * kMostRequests / rate);
  settings.length = from_seconds(std::min(seconds, 86'400.0));
  settings.seed = 1000;  // Not the one that users try first, which would then prove less.

  const sim::Results results = sim::simulate(input, plan, settings);
  std::map<std::string, double> attainment;
  for (const ModelSpec* spec : specs) {
    const auto found = results.models.find(spec->name);
    if (found == results.models.end()) continue;
    const double allowed =
        static_cast<double>(found->second.requests) * (1 - spec->percentile / 100);
    if (allowed >= kLeastAllowedMisses) attainment[spec->name] = found->second.attainment();
  }
  return attainment;
}

}  // namespace

PlanOptions checked_options() { return {.check = simulated_attainment}; }

PlanResult plan_and_report(const PlanInput& input) {
  PlanResult result = make_plan(input, checked_options());
  if (!result.plan) fmt::print(stderr, "cotenant: no plan by `{}` meets the SLOs\n", input.policy);
  for (const Obstacle& obstacle : result.obstacles) {
    fmt::print(stderr, "  {}\n", printable(obstacle.message));
  }
  return result;
}

}  // namespace cotenant
