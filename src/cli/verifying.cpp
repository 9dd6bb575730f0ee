#include "cli/verifying.h"

#include <cstdlib>
#include <future>

#include "cli/command.h"
#include "cli/profiling.h"
#include "cli/stop_signals.h"
#include "policy/planner/services.h"
#include "util/log.h"

namespace cotenant::cli {
namespace {

// The server's queues are sized by these, which --scale may have changed.
void take_rates(Config& config, const PlanInput& input) {
  const auto take = [&](ModelSpec& spec) {
    for (const ModelSpec* planned : services_of(input)) {
      if (planned->name != spec.name) continue;
      spec.rate = planned->rate;
      spec.max_queue = planned->max_queue;
    }
  };
  for (ModelConfig& model : config.models) take(model.spec);
  for (PipelineConfig& pipeline : config.pipelines) take(pipeline.spec.whole);
}

}  // namespace

PlanVerifier::PlanVerifier(Config& config) {
  verify::check_verifiable(config);
  if (config.profiles.empty()) {
    log::info("{} has no `profiles`, so its models are measured first", config.file.string());
    profiles_.append(measure_profiles(config).profile_csv);
    config.profiles = profiles_.path();
  }
  config_ = config;
}

verify::Verification PlanVerifier::run(const PlanInput& input, const Plan& plan,
                                       Duration length) const {
  Config config = config_;
  take_rates(config, input);
  const StopSignals signals;
  verify::LocalServer server(std::move(config), plan);
  std::future<verify::Verification> result = std::async(std::launch::async, [&] {
    server.start();
    return verify::verify_plan(server, input, plan, length);
  });
  while (result.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    if (!signals.wait_for(Duration::zero())) continue;
    server.stop();
    log::error("the verification was interrupted");
    std::_Exit(kFailure);
  }
  return result.get();
}

}  // namespace cotenant::cli
