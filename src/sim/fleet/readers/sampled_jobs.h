#pragma once

#include "sim/fleet/readers/read_trace.h"
#include "sim/fleet/readers/samples.h"

namespace cotenant::fleet {

// A job for each unbroken stretch in which a GPU had the same owners, so no GPU has two jobs at
// once. A job holds its peak memory throughout. Equal stretches of one owner are one job on several
// GPUs. Unless the options give a size, the trace has a pool for each model and size of GPU.
Trace jobs_of(Samples samples, const ReadOptions& options);

}  // namespace cotenant::fleet
