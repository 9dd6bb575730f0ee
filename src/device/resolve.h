#pragma once

#include <functional>

#include "config/config.h"

// Neither of these initialises CUDA in this process.
namespace cotenant {

// Fills in what the configuration leaves to this machine: with no devices, its GPUs if the models'
// engines can use them; otherwise, or for a CPU without cores, the cores of assign_cores().
// Cores that are listed are taken as written, so a machine can plan for another.
void resolve_devices(Config& config);

// The same, for running models here. It refuses a device that this process cannot use, and keeps
// no more cores than the CPU quota pays for. GPUs get their units from examine_gpus().
// `other_files` gives the files of models that the configuration does not list, if they matter.
using ModelFiles = std::function<std::vector<std::filesystem::path>()>;
void resolve_real_devices(Config& config, const ModelFiles& other_files = {});

// Gives resolved devices that are all GPUs a CPU as well, for models whose `instance_group` asks.
void add_cores_on_request(Config& config);

}  // namespace cotenant
