#pragma once

#include <vector>

#include "model/model.h"
#include "model/trial_workers.h"
#include "policy/profile.h"

namespace cotenant {

// An owner often asks for several instances of a Python model because it waits, as for a network.
// If the model's sample shows that, this adds to its profile a slice of one core with a stream for
// each instance. Throws as throw_fault() does.
void add_shared_core(const Model& model, const DeviceConfig& device, TrialWorkers& workers,
                     std::vector<ProfileRow>& rows);

}  // namespace cotenant
