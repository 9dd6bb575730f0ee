#include "sim/fleet/replay.h"

#include <gtest/gtest.h>

#include "fleet/traces.h"
#include "sim/fleet/capacity.h"
#include "sim/fleet/floor.h"
#include "sim/fleet/reshape.h"
#include "sim/fleet/synthetic.h"

namespace cotenant::fleet {
namespace {

constexpr double kRestartHours = 10 / kHour;

Outcome run(std::vector<Job> jobs, Policy policy, const Settings& settings = {}) {
  return replay(trace_of(std::move(jobs)), policy, settings);
}

TEST(Replay, AGpuCountsOnlyWhileItHoldsAJob) {
  const Outcome outcome =
      run({inference(5, 1, 0.1), training(7, 2, 1, 4, 3), inference(8, 1, 1)}, Policy::kDedicated);
  EXPECT_DOUBLE_EQ(outcome.gpu_hours(), 8);
  EXPECT_DOUBLE_EQ(outcome.mean_gpus(), 2);
  EXPECT_EQ(outcome.peak_gpus, 4);
  EXPECT_EQ(outcome.slo_violations, 0);
  EXPECT_EQ(outcome.training_slowdown, 1);
}

TEST(Replay, AJobThatEndsFreesItsGpuForOneThatStartsThen) {
  const std::vector<Job> jobs = {{0, 0.1, 1, 1}, {0.1, 0.2, 1, 1}, {0.3, 1, 1, 1}};
  for (const Policy policy : kPolicies) EXPECT_EQ(run(jobs, policy).peak_gpus, 1);
}

TEST(Replay, SeparatePoolsAreEachBoughtForTheirOwnPeak) {
  const std::vector<Job> jobs = {inference(0, 1, 0.1), inference(0, 1, 0.1), training(1, 1, 1)};
  EXPECT_EQ(run(jobs, Policy::kDedicated).peak_gpus, 2);
  EXPECT_EQ(run(jobs, Policy::kSeparate).peak_gpus, 3);
  EXPECT_DOUBLE_EQ(run(jobs, Policy::kSeparate).gpu_hours(), 3);
  // Two and an idle one, and then one and five idle ones.
  EXPECT_DOUBLE_EQ(run(jobs, Policy::kSeparate, {.pool_ratio = 5}).gpu_hours(), 3 + 6);
}

TEST(Replay, TenTenthsFitOnOneGpu) {
  const std::vector<Job> jobs(10, inference(0, 1, 0.1, 3.2));
  for (const Policy policy : {Policy::kGslice, Policy::kGpuColo, Policy::kSlo}) {
    EXPECT_EQ(run(jobs, policy).peak_gpus, 1);
  }
}

TEST(Replay, GsliceGivesTrainingGpusOfItsOwn) {
  const std::vector<Job> jobs = {training(0, 1, 0.1), inference(0, 1, 0.1), training(0, 1, 0.1),
                                 inference(0, 1, 0.1)};
  EXPECT_EQ(run(jobs, Policy::kGslice).peak_gpus, 3);
  EXPECT_EQ(run(jobs, Policy::kGpuColo).peak_gpus, 1);
}

TEST(Replay, SlowedTrainingRunsOnUntilItsWorkIsDone) {
  // Inference takes 1 + 0.3 * 0.5 times as long, so it is busy 0.46 of the time. Training's half
  // on the GPU then goes at 1 - 0.46 / 2.
  const double speed = 1 / (0.5 + 0.5 / 0.77);
  const Outcome outcome = run({inference(0, 1, 0.4), training(0, 1, 0.5)}, Policy::kGpuColo);
  EXPECT_NEAR(outcome.training_slowdown, 1 + (1 - speed), 1e-9);
  EXPECT_NEAR(outcome.gpu_hours(), 1 + (1 - speed), 1e-9);
}

TEST(Replay, AJobOnSeveralGpusGoesAtThePaceOfTheSlowest) {
  const Outcome one = run({inference(0, 9, 0.4), training(0, 1, 0.5)}, Policy::kGpuColo);
  const Outcome three = run({inference(0, 9, 0.4), training(0, 1, 0.5, 4, 3)}, Policy::kGpuColo);
  EXPECT_DOUBLE_EQ(three.training_slowdown, one.training_slowdown);
  EXPECT_NEAR(three.gpu_hours(), 9 + 2 * one.training_slowdown, 1e-9);
}

TEST(Replay, TheWidestJobsShareAsNarrowOnesDo) {
  const auto hours = [](int gpus) {
    return run({inference(0, 1, 0.4, 4, gpus), training(0, 2, 0.5, 4, gpus)}, Policy::kGpuColo)
        .gpu_hours();
  };
  EXPECT_NEAR(hours(100'000) / 100'000, hours(1), 1e-9);
}

TEST(Replay, InferenceIsLateUntilTheControllerActs) {
  const std::vector<Job> jobs = {inference(0, 10, 0.2), training(1, 1, 0.8)};
  Settings settings{.max_slowdown = 10};
  settings.sharing.slack = 1.12;  // Half of the 24% that the trainer would add.
  const Outcome gpucolo = run(jobs, Policy::kGpuColo, settings);
  EXPECT_NEAR(gpucolo.slo_violations * 10 * kHour, 4, 1e-6);
  EXPECT_GT(gpucolo.training_slowdown, 2);
  EXPECT_NEAR(run(jobs, Policy::kSlo, settings).slo_violations * 10 * kHour, 0.0005, 1e-6);
}

TEST(Replay, OnlyTheJobsOverTheirSloCountAsLate) {
  Settings settings;
  settings.sharing.slack = 1.1;
  // The light job is slowed by 18% for its one hour, and the heavy one by 3%.
  const std::vector<Job> jobs = {inference(0, 3, 0.6), inference(0, 1, 0.1)};
  EXPECT_DOUBLE_EQ(run(jobs, Policy::kGslice, settings).slo_violations, 0.25);
  EXPECT_DOUBLE_EQ(run(jobs, Policy::kGpuColo, settings).slo_violations, 0.25);
  EXPECT_EQ(run(jobs, Policy::kSlo, settings).slo_violations, 0);
}

TEST(Slo, OverbooksOnlyWithinTheAllowedSlowdown) {
  const std::vector<Job> jobs = {inference(0, 9, 0.2), training(0, 1, 1)};
  const Outcome shared = run(jobs, Policy::kSlo);
  EXPECT_EQ(shared.peak_gpus, 1);
  EXPECT_NEAR(shared.training_slowdown, 1 / 0.8, 1e-9);
  EXPECT_EQ(run(jobs, Policy::kSlo, {.max_slowdown = 1.2}).peak_gpus, 2);
}

TEST(Slo, DoesNotSlowTrainingWhereThatSavesNoGpu) {
  const Outcome outcome =
      run({training(0, 1, 1), inference(0, 1, 0.3), inference(0, 1, 0.3)}, Policy::kSlo);
  EXPECT_DOUBLE_EQ(outcome.gpu_hours(), 2);
}

TEST(Slo, AMoveHoldsBothGpusForItsRestart) {
  const std::vector<Job> jobs = {inference(0, 1, 0.7), inference(0, 10, 0.3),
                                 inference(0.5, 9.5, 0.3)};
  EXPECT_DOUBLE_EQ(run(jobs, Policy::kGpuColo).gpu_hours(), 19.5);
  const Outcome outcome = run(jobs, Policy::kSlo);
  EXPECT_NEAR(outcome.gpu_hours(), 10.5 + kRestartHours, 1e-9);
  EXPECT_EQ(outcome.ledger.moves, 1);
}

TEST(Slo, EmptiesAFullGpuIntoTheGapsOfOthers) {
  std::vector<Job> jobs(3, inference(0, 10, 0.3));
  jobs.push_back(inference(1, 9, 0.7, 4, 3));
  const Outcome outcome = run(jobs, Policy::kSlo);
  EXPECT_NEAR(outcome.gpu_hours(), 1 + 3 * 9 + kRestartHours, 1e-9);
}

TEST(Slo, MovedTrainingLosesItsRestart) {
  Settings settings;
  settings.sharing.device.speed_beside_inference = 1;
  const Outcome outcome =
      run({inference(0, 1, 0.1, 20), inference(0, 20, 0.5, 10), training(0.5, 10, 0.2, 10)},
          Policy::kSlo, settings);
  EXPECT_NEAR(outcome.training_slowdown, 1 + kRestartHours / 10, 1e-9);
}

TEST(Slo, GivesUnusedRoomToSlowedTraining) {
  // The trainer's GPU is overbooked until the last job opens one with room.
  const std::vector<Job> jobs = {training(0, 10, 1), inference(1, 4, 0.3), inference(2, 4, 0.6)};
  const Outcome outcome = run(jobs, Policy::kSlo);
  EXPECT_EQ(outcome.ledger.moves, 1);
  const double shared_hours = 1 + 300 / kHour + kRestartHours;
  EXPECT_NEAR(outcome.gpu_hours(), 14 + 0.3 * shared_hours, 1e-6);
  EXPECT_LT(outcome.gpu_hours(), run(jobs, Policy::kGpuColo).gpu_hours());
}

TEST(Burst, OverloadsFirstFitAndMakesSloSpreadOut) {
  Trace trace = trace_of({inference(0, 10, 0.4), inference(0, 10, 0.4)});
  add_burst(trace, {2 * kHour, 5 * kHour});
  EXPECT_NEAR(floors_of(trace).util.hours(), 0.8 * 13, 1e-9);
  EXPECT_DOUBLE_EQ(replay(trace, Policy::kGpuColo, {}).slo_violations, 0.3);
  const Outcome slo = replay(trace, Policy::kSlo, {});
  EXPECT_NEAR(slo.slo_violations * 10 * kHour, 4 + 10, 1e-6);  // To notice, and to restart.
  EXPECT_NEAR(slo.gpu_hours(), 13, 0.01);
}

TEST(Burst, AddsAReplicaWhereOneGpuIsNotEnough) {
  Trace trace = trace_of({inference(0, 10, 0.8), training(0, 10, 0.5)});
  add_burst(trace, {2 * kHour, 5 * kHour});
  EXPECT_NEAR(floors_of(trace).util.hours(), 0.8 * 13 + 5, 1e-9);
  const Outcome outcome = replay(trace, Policy::kDedicated, {});
  EXPECT_DOUBLE_EQ(outcome.gpu_hours(), 23);
  EXPECT_EQ(outcome.slo_violations, 0);
}

TEST(Capacity, CountsIdleGpusAndTheRoomBesideInference) {
  const Trace trace =
      trace_of({inference(0, 10, 0.2), inference(0, 5, 0.1), training(0, 1, 1, 20)});
  const auto hours = [&](Policy policy, int gpus) {
    return training_capacity(trace, policy, {}, gpus).training_gpu_hours;
  };
  EXPECT_NEAR(*hours(Policy::kDedicated, 4), 25 - kRestartHours, 1e-9);
  EXPECT_NEAR(*hours(Policy::kSeparate, 4), 20, 1e-9);
  EXPECT_NEAR(*hours(Policy::kGslice, 4), 30, 1e-9);
  EXPECT_NEAR(*hours(Policy::kGpuColo, 4), 30, 1e-9);
  EXPECT_NEAR(*hours(Policy::kSlo, 4), 30 + 5 * 0.7 + 5 * 0.8, 1e-9);
  EXPECT_EQ(hours(Policy::kDedicated, 1), std::nullopt);
}

TEST(Slo, BeatsFirstFitAndNearsTheFloorOnTheSyntheticTrace) {
  for (const uint64_t seed : {1, 2, 3}) {
    const Trace trace = synthetic_trace({.days = 3, .seed = seed}, 1000);
    const Outcome slo = replay(trace, Policy::kSlo, {});
    EXPECT_LT(slo.gpu_hours(), replay(trace, Policy::kGpuColo, {}).gpu_hours());
    EXPECT_LT(slo.gpu_hours(), 1.25 * floors_of(trace).util.hours());
    EXPECT_LE(slo.slo_violations, 0.011);
  }
}

}  // namespace
}  // namespace cotenant::fleet
