#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "policy/planner/planner.h"
#include "report.h"

namespace cotenant::bench {

void workloads();
void plan_times();
void highest_rates_a100();
void highest_rates_mps();
void against_exhaustive();
void interference_error();
void operator_against_fresh_plans();

// The public profiles, from the repository's root.
inline const std::filesystem::path kData = "../shared/data";

// Times `work` that many times. The text has the median and the range.
struct Timing {
  double median_s;
  std::string text;
};
Timing timed(int times, const std::function<void()>& work);

}  // namespace cotenant::bench
