#include "planning/checked/checked_plan.h"

#include <fmt/format.h>

#include "util/text.h"

namespace cotenant {

PlanOptions checked_options() { return {}; }

PlanResult plan_and_report(const PlanInput& input) {
  PlanResult result = make_plan(input, checked_options());
  if (!result.plan) fmt::print(stderr, "cotenant: no plan by `{}` meets the SLOs\n", input.policy);
  for (const Obstacle& obstacle : result.obstacles) {
    fmt::print(stderr, "  {}\n", printable(obstacle.message));
  }
  return result;
}

}  // namespace cotenant
