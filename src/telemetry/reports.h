#pragma once

#include <string>

#include "server/inference_server.h"

// What a running server says about itself. docs/reference/metrics.md lists the fields and metrics.
namespace cotenant {

std::string status_json(const InferenceServer& server);

// Ours, followed by those under Triton's names.
std::string prometheus_metrics(const InferenceServer& server);
std::string triton_metrics(const InferenceServer& server);

// Throws InputError if no such model is served.
std::string explain_json(const InferenceServer& server, const std::string& model);

// For `cotenant record`: the configuration and the corrected costs, with the mixes of the requests
// from `since` on.
std::string recording_json(const InferenceServer& server, Time since);

// When the model's latest requests came, less its first `after`. An older version is NAME/VERSION.
// Throws InputError if no such model is served.
std::string arrivals_json(const InferenceServer& server, const std::string& model, uint64_t after);

}  // namespace cotenant
