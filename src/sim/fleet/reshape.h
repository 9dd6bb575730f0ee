#pragma once

#include "sim/fleet/trace.h"

// Changes to a normalised trace before it is replayed. Each says what it did in the assumptions.
namespace cotenant::fleet {

// Spreads each job that is too large for its GPUs' memory over as many more as it needs. Where
// their size is only a lower bound, the job fills the GPUs that it has instead.
void split_oversized(Trace& trace);

struct Burst {
  double from_s = 0;
  double to_s = 0;
  double factor = 2;
};

// Multiplies inference's load for a time. A job that would pass a whole GPU gets replicas for that
// time, and they share its load evenly. Throws InputError if the burst misses the trace.
void add_burst(Trace& trace, const Burst& burst);

// Adds the training jobs of `other`, from its busiest stretch that is as long as `trace`. Throws
// InputError if it has none.
void borrow_training(Trace& trace, Trace other);

}  // namespace cotenant::fleet
