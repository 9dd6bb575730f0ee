#pragma once

#include "config/table.h"
#include "sim/fleet/readers/samples.h"

namespace cotenant::fleet {

// Adds a table of Alibaba's cluster-trace-v2026-GenAI: pods' GPU duty cycle, or their GPU memory.
void read_pod_samples(Table& table, Samples& samples);

}  // namespace cotenant::fleet
