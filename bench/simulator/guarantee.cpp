#include "sim/node/guarantee.h"

#include <fmt/format.h>

#include <algorithm>

#include "sections.h"

namespace cotenant::bench {

void guarantee() {
  constexpr uint64_t kCases = 2000;
  print_heading(fmt::format("The guarantee, simulated: {} random bursty queues", kCases));
  sim::GuaranteeResult all;
  for (uint64_t seed = 1; seed <= kCases; ++seed) {
    const sim::GuaranteeResult result = sim::check_guarantee(sim::random_guarantee_case(seed));
    all.requests += result.requests;
    all.worst = std::max(all.worst, result.worst);
  }
  print_target(
      "at most 1",
      fmt::format("of {} requests, the most delayed lost {:.3f} times allowance plus pause",
                  all.requests, all.worst),
      all.worst <= 1);
}

}  // namespace cotenant::bench
