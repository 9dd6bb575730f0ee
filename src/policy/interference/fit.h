#pragma once

#include <string>
#include <vector>

#include "policy/interference/interference.h"
#include "policy/profile.h"

namespace cotenant {

struct PairSide {
  std::string model;
  int units = 1;
  int batch = 1;
  double latency_ms = 0;  // While the other side runs.
  bool operator==(const PairSide&) const = default;
};

// Two models measured side by side on one device, one stream each: a row of the pairs CSV.
struct PairRow {
  PairSide a;
  PairSide b;
  std::string device;  // As in ProfileRow.
  bool operator==(const PairRow&) const = default;
};

// One side of a pair, set against its profile.
struct SlowdownSample {
  Pressure own;
  Pressure other;
  double slowdown = 1;
};

// A sample for each side that the profiles cover.
std::vector<SlowdownSample> slowdown_samples(const std::vector<PairRow>& pairs,
                                             const Profiles& profiles);

// Least squares. The constant is the mean slowdown. The linear model is left out where too few
// samples have counters to settle its five weights.
Interference fit_interference(const std::vector<SlowdownSample>& samples);

}  // namespace cotenant
