#pragma once

#include "config/config.h"

namespace cotenant {

// Fills in what the configuration leaves to this machine: with no devices, or a CPU without cores,
// the cores that this process may use. Cores that are listed are taken as written, so a machine can
// plan for another.
void resolve_devices(Config& config);

// The same, for running models here. It refuses a device that this process cannot use, and keeps
// no more cores than the CPU quota pays for.
void resolve_real_devices(Config& config);

}  // namespace cotenant
