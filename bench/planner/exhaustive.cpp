#include "exhaustive.h"

#include <fmt/format.h>

#include "sections.h"

namespace cotenant::bench {

void against_exhaustive() {
  constexpr int kCases = 200;
  print_heading("best against an exhaustive search, on made-up cases of three models");
  int equal = 0, fewer = 0, more = 0;
  for (int seed = 1; seed <= kCases; ++seed) {
    const PlanInput input = small_case(seed);
    const int none = input.devices[0].count + 1;
    const int least = Exhaustive(input).fewest_devices().value_or(none);
    const auto plan = make_plan(input, {.explain = false}).plan;
    const int found = plan ? static_cast<int>(plan->devices.size()) : none;
    ++(found == least ? equal : found < least ? fewer : more);
    if (found > least)
      fmt::print("case {}: best takes {} devices, and {} would do\n", seed, found, least);
  }
  fmt::print(
      "best can take fewer, since it splits rates finer than twelfths and lets a replay "
      "overrule the estimate.\n\n");
  print_target(
      "never more",
      fmt::format("equal in {} cases, fewer devices in {}, more in {}", equal, fewer, more),
      more == 0);
}

}  // namespace cotenant::bench
