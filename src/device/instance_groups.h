#pragma once

#include <vector>

#include "config/device_config.h"
#include "config/model_config.h"

namespace cotenant {

// Whether every entry of the model's `instance_group` is KIND_CPU.
bool asks_only_for_cores(const ModelConfig& model);

// The positions in `devices` of those that the model may run on, by its `instance_group`. Throws an
// InputError if that leaves none, or if one is a GPU that would not heed the model's configuration.
std::vector<int> allowed_devices(const ModelConfig& model,
                                 const std::vector<DeviceConfig>& devices);

}  // namespace cotenant
