#include <fmt/format.h>

#include "made_up_fleet.h"
#include "sections.h"

namespace cotenant::bench {

void operator_against_fresh_plans() {
  print_heading("The operator on 500 nodes and 200 models, simulated");
  MadeUpFleet fleet(500, 200, 1);
  for (const auto& [what, factor] : {std::pair("from empty nodes", 1.0),
                                     {"after half of the rates fall by 60%", 0.4},
                                     {"after they then rise by 120%", 2.2}}) {
    for (int i = 0; auto& [model, rate] : fleet.rates) rate *= ++i % 2 == 1 ? factor : 1;
    fleet.new_replicas = 0;
    const bool settled = fleet.settle();
    const auto used = static_cast<double>(fleet.loads().size());
    const auto fresh = static_cast<double>(
        make_plan(fleet.as_a_whole(), {.explain = false}).plan.value().devices.size());
    print_target("1.1x a fresh plan",
                 fmt::format("{}: {} nodes against {}, {:.2f}x, with {} new replicas", what, used,
                             fresh, used / fresh, fleet.new_replicas),
                 settled && used <= 1.1 * fresh);
  }
}

}  // namespace cotenant::bench
