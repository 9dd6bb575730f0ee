#pragma once

#include "sim/fleet/readers/gpu_history.h"

namespace cotenant::fleet {

// Gives the notes a pool for each model and size of GPU, the most numerous first, and returns the
// index of each GPU's. Where a size is unknown it takes the most that was used, and says so.
std::vector<uint16_t> assign_pools(const std::vector<GpuHistory>& gpus, Samples& samples);

// For a replay on GPUs of the size that the user gave: says so if the real ones are smaller.
void note_smaller_gpus(const std::vector<GpuHistory>& gpus, double given_gib, Samples& samples);

}  // namespace cotenant::fleet
