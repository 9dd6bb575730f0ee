#pragma once

#include <string>
#include <vector>

#include "policy/planner/planner.h"

namespace cotenant {

// What plans take for granted about a model, or about a model's part in a pipeline.
struct Assumptions {
  std::string model;
  bool has_mix = false;  // Otherwise each request is one row of the largest profiled shape.
  double spread = 0;     // The largest that its curves state. 0 takes every time at its word.
  double margin = 1;     // The factor on its times.
  bool has_log = false;  // Otherwise arrivals are Poisson.
  bool interference = false;
  std::vector<std::string> sentences;  // The same in words.
};

std::vector<Assumptions> assumptions(const PlanInput& input);

}  // namespace cotenant
