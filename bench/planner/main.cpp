// ./dev bench planner [SECTION...]
#include "sections.h"

int main(int argc, char** argv) {
  using namespace cotenant::bench;
  if (!std::filesystem::exists(kData)) {
    fmt::print("The public profiles are not in {}, so only the sections that need none can run.\n",
               kData.string());
    return run_sections(
        {{"exhaustive", against_exhaustive}, {"operator", operator_against_fresh_plans}}, argc,
        argv);
  }
  return run_sections({{"workloads", workloads},
                       {"times", plan_times},
                       {"exhaustive", against_exhaustive},
                       {"operator", operator_against_fresh_plans},
                       {"interference", interference_error},
                       {"rates-a100", highest_rates_a100},
                       {"rates-mps", highest_rates_mps}},
                      argc, argv);
}
