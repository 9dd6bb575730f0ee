#pragma once

#include "config/config.h"
#include "sim/node/simulation.h"

namespace cotenant::sim {

inline constexpr double kLongestRunSeconds = 1e8;

// Reads the configuration's `simulation` section, and the traces that it names. `input` is the
// configuration's own. Without `seconds`, a run lasts as long as its longest trace or round of
// steps, or else a minute. Throws InputError.
Settings read_settings(const Config& config, const PlanInput& input);

}  // namespace cotenant::sim
