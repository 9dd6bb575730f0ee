#pragma once

#include "api/listeners.h"
#include "cli/model_flags.h"
#include "cluster/node_agent.h"

namespace cotenant::cli {

// What `serve` has been told, beyond its configuration.
struct ServingChoices {
  InferenceServer::Options service;
  api::ListenFlags listen;
  const ModelFlags& models;
  const cluster::NodeFlags& node;
  bool shows_first_requests;
};

// The server, from its start to the end of its drain. Call it before any thread starts.
void serve_until_signalled(Config config, const ServingChoices& choices);

}  // namespace cotenant::cli
