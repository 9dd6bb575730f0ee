#pragma once

#include <string>
#include <vector>

#include "sim/node/simulation.h"

namespace cotenant::bench {

void queueing_theory();
void speed();
void testbed();
void bursts();
void guarantee();

using Rows = std::vector<std::vector<std::string>>;

void print_heading(const std::string& text);
void print_target(const std::string& target, const std::string& found, bool met);

struct Spread {
  double least, median, most;
};
Spread spread_of(std::vector<double> values);

// Models that take turns on one whole device.
struct Node {
  PlanInput input{.devices = {{.units = 100}}};
  Plan plan{.devices = {{.slices = {{.size = {100, 1}}}}}};

  // A batch takes `first_ms`, and `further_ms` for each further row.
  void add_model(const std::string& name, double rate, double first_ms, int cap = 1,
                 double further_ms = 0);
};

}  // namespace cotenant::bench
