#pragma once

#include <vector>

#include "sim/fleet/best_fit.h"
#include "sim/fleet/cluster.h"
#include "sim/fleet/settings.h"

// How the `slo` policy starts jobs that arrive at one moment.
namespace cotenant::fleet {

using Batch = std::vector<const Job*>;

// The largest go first, and the small fill the gaps.
void start_largest_first(Batch& batch, const Trace& trace, Cluster& cluster);

// A trace opens with everything that was already running, which is worth more care. This tries a
// few ways to pack it on an empty cluster, and takes the one that would use the least GPU time if
// all its jobs were equally long.
void start_opening_batch(const Batch& batch, const Trace& trace, const Settings& settings,
                         BestFit& packer, Cluster& cluster);

}  // namespace cotenant::fleet
