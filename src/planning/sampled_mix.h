#pragma once

#include "config/model_config.h"
#include "policy/profile.h"

namespace cotenant {

// Gives the model the mix of its `sample_inputs`, if it has those and the profiles state no mix.
// The model's file is not opened, so the profiled shape says whether a sample's first axis is its
// rows. Samples that cannot be read are a warning.
void add_sampled_mix(const ModelConfig& model, Profiles& profiles);

}  // namespace cotenant
