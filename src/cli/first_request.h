#pragma once

#include "api/listeners.h"

namespace cotenant::cli {

// Logs a command for each of the configuration's models that sends it a request.
void log_first_requests(const InferenceServer& server, const api::Listeners& listeners);

}  // namespace cotenant::cli
