// One GPU with one model and one trainer: the fleet's averages against the simulation of every
// request.
#include <gtest/gtest.h>

#include "fleet/traces.h"
#include "sim/case.h"
#include "sim/fleet/replay.h"

namespace cotenant::fleet {
namespace {

constexpr double kBatchMs = 20;
constexpr double kSeconds = 2000;

struct Effects {
  double latency = 0;  // Of a batch, over its time alone.
  double training_speed = 0;
};

Effects by_requests(double util, const Sharing& sharing, GovernorSettings governor) {
  sim::Case node;
  node.add_model("model", util * 1000 / kBatchMs, kBatchMs).slo_ms = sharing.slack * kBatchMs;
  node.settings.length = from_seconds(kSeconds);
  node.settings.jobs = {{"trainer"}};
  node.settings.device = sharing.device;
  governor.share_is_placed = false;
  node.settings.governor = governor;
  double total_ms = 0;
  int batches = 0;
  node.settings.on_batch = [&](const Batch& batch, Time now, const Scheduler&) {
    total_ms += to_ms(now - batch.started);
    ++batches;
  };
  const sim::Results results = node.run();
  return {total_ms / batches / kBatchMs, results.jobs.at("trainer").speed};
}

Effects by_jobs(double util, double trainer_util, const Sharing& sharing) {
  const Trace trace = trace_of({inference(0, 100, util), training(1, 1, trainer_util)});
  Effects effects;
  Observers observers;
  observers.on_change = [&](const Cluster& cluster, const Packer&, int index) {
    const Gpu& gpu = cluster.gpus()[index];
    if (gpu.residents.size() == 2) effects.latency = sharing.latency(gpu.demand, util, gpu.awake);
  };
  const Outcome outcome = replay(trace, Policy::kSlo, {sharing, 100}, observers);
  EXPECT_EQ(outcome.peak_gpus, 1);
  effects.training_speed = 1 / outcome.training_slowdown;
  return effects;
}

void expect_agreement(const Effects& fleet, const Effects& node, double tolerance) {
  EXPECT_NEAR(fleet.latency / node.latency, 1, tolerance);
  EXPECT_NEAR(fleet.training_speed / node.training_speed, 1, tolerance);
}

// On this device the pair never does more than one GPU's work, so the fleet's cap is not reached.
constexpr sim::DeviceModel kContended{.speed_beside_inference = 0.2};

TEST(Agreement, BesideATrainerThatIsNeverHeldBack) {
  for (const double util : {0.1, 0.3, 0.5}) {
    SCOPED_TRACE(util);
    const Sharing sharing{kContended};
    expect_agreement(by_jobs(util, 1, sharing),
                     by_requests(util, sharing, {.policy = TrainingPolicy::kUncontrolled}), 0.02);
  }
}

TEST(Agreement, WhenTheControllerHoldsTheSetPoint) {
  const GovernorSettings governor{
      .policy = TrainingPolicy::kGpuColo, .share = 1, .outer_period = kNever};
  for (const double slack : {1.15, 1.2}) {
    SCOPED_TRACE(slack);
    const Sharing sharing{.slack = slack};
    const Effects fleet = by_jobs(0.3, 1, sharing);
    EXPECT_NEAR(fleet.latency, slack, 1e-9);
    expect_agreement(fleet, by_requests(0.3, sharing, governor), 0.05);
  }
}

TEST(Agreement, OnLatencyBesideALighterTrainer) {
  for (const double share : {0.2, 0.6}) {
    const Effects node = by_requests(0.3, {}, {.policy = TrainingPolicy::kStatic, .share = share});
    EXPECT_NEAR(by_jobs(0.3, share, {}).latency / node.latency, 1, 0.01);
  }
}

// The device model lets kernels overlap and so do more than one GPU's work. The fleet takes no
// credit for that.
TEST(Agreement, TheFleetGivesTrainingOnlyWhatInferenceLeaves) {
  const Effects fleet = by_jobs(0.3, 1, {});
  const Effects node = by_requests(0.3, {}, {.policy = TrainingPolicy::kUncontrolled});
  EXPECT_NEAR(fleet.latency / node.latency, 1, 0.01);
  EXPECT_NEAR(fleet.training_speed, 0.7, 1e-9);
  EXPECT_GT(node.training_speed, fleet.training_speed);
}

}  // namespace
}  // namespace cotenant::fleet
