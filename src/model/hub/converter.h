#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/hub/hub_model.h"

// Runs the package cotenant_hub in the user's interpreter, at the priority of the calling thread.
// It ends when that thread does.
namespace cotenant {

// Downloads, exports and checks the model, or finds that in the cache. Progress goes to the log.
// There is no time limit, but `is_abandoned` is polled, and ends it with Fault::kCancelled. Any
// other failure is an InputError that names the configuration's line.
HubModel convert_hub_model(const ModelConfig& config, const std::function<bool()>& is_abandoned);

// What the interpreter has of what hub models need.
struct HubPackages {
  std::string python_version;
  std::vector<std::string> missing;
  std::string command;  // It installs those.
};

// Throws InputError if the interpreter does not run.
HubPackages find_hub_packages();

}  // namespace cotenant
