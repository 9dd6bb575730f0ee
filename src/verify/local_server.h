#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/listeners.h"
#include "client/target.h"
#include "device/gpu_setup.h"
#include "model/snapshot/private_file.h"
#include "policy/plan.h"

namespace cotenant::verify {

// Resolves the devices. Throws InputError if this machine cannot serve the configuration, or if
// that states no traffic to send.
void check_verifiable(Config& config);

// A server in this process that keeps to one plan, on a free loopback port and behind a token of
// its own. It takes no jobs, has no file in any folder, and lacks whatever reaches upstream.
class LocalServer {
 public:
  // No other thread may be running. Throws InputError.
  LocalServer(Config config, Plan plan);

  // Loads and warms the models. Throws InputError.
  void start() { server_->start(); }

  // Ends the workers, and lets go of the GPUs. It is for any thread, also during start().
  void stop();

  const Config& config() const { return server_->config(); }
  const client::Target& target() const { return *target_; }
  Description description(const std::string& name) const;

  // The models and pipelines that reach another server.
  const std::vector<std::string>& left_out() const { return left_out_; }

 private:
  std::vector<std::string> left_out_;
  PrivateFile plan_file_{""};
  PrivateFile token_file_{""};
  std::optional<GpuSetup> gpus_;
  std::optional<InferenceServer> server_;
  std::optional<api::Listeners> listeners_;
  std::optional<client::Target> target_;
};

}  // namespace cotenant::verify
