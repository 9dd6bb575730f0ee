#pragma once

#include "sim/fleet/meter.h"
#include "sim/fleet/trace.h"

namespace cotenant::fleet {

// The trace's jobs, packed perfectly and never slowed. No policy uses fewer GPU-hours than either.
struct Floors {
  Meter util;
  Meter memory;  // In GPUs' worth.
};

Floors floors_of(const Trace& trace);

// Rounds a floor's level up, but not for the error of a long sum.
int whole_gpus(double level);

}  // namespace cotenant::fleet
