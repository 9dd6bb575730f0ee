#include "policy/governor/harm.h"
#include "policy/rig.h"

namespace cotenant::testing {
namespace {

// One model, of 10 ms and an SLO of 100 ms, beside one job.
class SloGovernor : public ::testing::Test {
 protected:
  SloGovernor() {
    rig.add({.slo_ms = 100}, 1, 10, 0);
    rig.add({}, 1, 10, 0);
    governor().set_job_count(1, rig.now);
  }

  Governor& governor() { return rig.scheduler().governor(0); }
  const Decision& decide() { return governor().decide(rig.now); }
  Duration allowance() { return governor().state(rig.now).allowance; }

  // A request that has the slice to itself, and takes this long.
  void serve_one(Duration took) {
    rig.submit(0);
    Batch batch;
    ASSERT_TRUE(rig.scheduler().take(0, rig.now, batch));
    const Time end = rig.now + took;
    while (rig.now < end) rig.now = std::min(end, decide().wake);
    rig.scheduler().finish(batch, rig.now);
    decide();
    rig.now += 20ms;
  }

  // Each is slowed by as long as the job stays awake.
  void serve_calmly(int requests) {
    for (int i = 0; i < requests; ++i) serve_one(10ms + allowance());
  }

  Rig rig;
};

TEST_F(SloGovernor, StartsWithNoAllowanceAndWakesJobsWhenTheSliceEmpties) {
  EXPECT_EQ(decide().reason, Reason::kInferenceIdle);
  rig.submit(0);
  EXPECT_TRUE(decide().paused);
  rig.run_batch();
  EXPECT_FALSE(decide().paused);
}

TEST_F(SloGovernor, JobsSleepUntilTheLastBatchOfEarlierPlansHasEnded) {
  for (const bool only_when_idle : {false, true}) {
    governor().set_sharing({.only_when_idle = only_when_idle}, rig.now);
    Batch batch;
    rig.submit(1);
    ASSERT_TRUE(rig.scheduler().take(rig.scheduler().slices_of(0).front(), rig.now, batch));
    ++rig.slice.size.streams;
    rig.replan();
    rig.now += 1s;
    EXPECT_TRUE(decide().paused);
    rig.scheduler().finish(batch, rig.now);
    EXPECT_FALSE(decide().paused);
  }
}

TEST_F(SloGovernor, KeepsItsAllowanceThroughAChangeOfRates) {
  serve_calmly(200);
  rig.replan();
  serve_calmly(20);
  const Duration learned = allowance();
  ASSERT_GT(learned, 0ms);
  rig.slice.lanes[0].rate = 5;
  rig.replan();
  EXPECT_EQ(allowance(), learned);
}

TEST_F(SloGovernor, ProbesGentlyToABoundAndRetreatsAtOnce) {
  serve_calmly(20);
  EXPECT_GT(allowance(), 0ms);
  EXPECT_LT(allowance(), 2ms);
  serve_calmly(2000);
  const Duration settled = allowance();
  EXPECT_GT(settled, 10ms);
  EXPECT_LT(settled, 20ms);
  serve_one(150ms);
  EXPECT_LE(allowance(), settled / 8);
}

TEST_F(SloGovernor, JobsRunForTheAllowanceUnlessADeadlineIsAtRisk) {
  serve_calmly(2000);
  rig.submit(0);
  EXPECT_FALSE(decide().paused);
  EXPECT_LE(decide().wake, rig.now + allowance());
  for (int i = 0; i < 9; ++i) rig.submit(0);
  EXPECT_EQ(decide().reason, Reason::kDeadlineAtRisk);
}

// A long batch below it does not delay the tight model, and two streams share the work.
TEST(DeadlineAtRisk, AllowsForLevelsAndStreams) {
  Rig rig;
  rig.use_cores(2);
  const int tight = rig.add({.slo_ms = 10}, 1, 1, 0);
  const int loose = rig.add({.slo_ms = 200}, 1, 40, 0);
  const auto in_hand = [&] {
    return rig.scheduler().slice(0).dispatcher.last_safe_moment() - rig.now;
  };
  for (int i = 0; i < 3; ++i) rig.submit(loose);
  EXPECT_EQ(in_hand(), 120ms);
  rig.submit(tight);
  EXPECT_EQ(in_hand(), 9ms);
}

TEST_F(SloGovernor, AModelWithoutAnSloHasNoAllowance) {
  serve_calmly(2000);
  rig.submit(1);
  EXPECT_TRUE(decide().paused);
}

TEST_F(SloGovernor, ANewJobStartsFromNothing) {
  serve_calmly(2000);
  governor().set_job_count(2, rig.now);
  EXPECT_EQ(allowance(), 0ms);
}

TEST_F(SloGovernor, SaysOverloadedWhenItMissesWithJobsPaused) {
  for (int i = 0; i < 40; ++i) rig.submit(0);
  for (int i = 0; i < 30; ++i) {
    decide();
    rig.run_batch();
  }
  EXPECT_EQ(decide().reason, Reason::kOverloaded);
}

TEST_F(SloGovernor, NoPauseLastsOverAMinute) {
  rig.submit(0);
  const Time start = rig.now;
  while (governor().decisions(Reason::kForcedTurn) == 0) {
    const Decision decision = decide();
    if (decision.paused) rig.now = decision.wake;
  }
  EXPECT_EQ(rig.now - start, 60s);
  rig.now = decide().wake;
  EXPECT_TRUE(decide().paused);
  EXPECT_EQ(governor().time_awake(rig.now), 250ms);
}

TEST_F(SloGovernor, JobsSleepWhileTheDeviceIsProfiled) {
  governor().hold_for_profiling(true);
  EXPECT_EQ(decide().reason, Reason::kProfiling);
  EXPECT_TRUE(decide().paused);
}

const SliceLoad kIdle{.levels = {0}};
const SliceLoad kBusy{.levels = {1}};

TEST(OuterTier, LeavesABusySliceAndComesBackWhenItIsIdle) {
  Time now = 0s;
  Governor governor({}, 8, now);
  governor.on_layout({.slices = {{4}, {2}}}, now);
  governor.set_job_count(1, now);
  const auto run = [&](Duration busy_in_10ms) {
    for (int i = 0; i < 500; ++i, now += 10ms) {
      governor.on_slice(0, busy_in_10ms > 0ms ? kBusy : kIdle, now);
      governor.decide(now);
      governor.on_slice(0, kIdle, now + busy_in_10ms);
      governor.decide(now + busy_in_10ms);
    }
    return governor.decision().share;
  };
  EXPECT_EQ(run(2ms), 8);
  EXPECT_EQ(run(8ms), 4);
  governor.on_slice(0, kBusy, now);
  EXPECT_FALSE(governor.decide(now).paused);
  EXPECT_EQ(run(0ms), 8);
}

// Two cores, as one slice of two streams, with a model of 10 ms and an SLO of 100 ms.
class OnTwoCores : public ::testing::Test {
 protected:
  OnTwoCores() {
    governor.on_layout({{{2, 2, {{0, 0}}}}, {{0, {100ms, 0.01, 10ms, 100}}}}, now);
    governor.set_job_count(1, now);
  }

  const Decision& load(std::vector<uint8_t> levels) {
    governor.on_slice(0, {.levels = std::move(levels)}, now);
    return governor.decide(now);
  }

  // Runs batches on the first stream, at these speeds while the job is on its core and on the other
  // one. Returns for how much of their time it was in each place.
  Exposure serve(int batches, double local_speed, double remote_speed) {
    Exposure exposure;
    for (int i = 0; i < batches; ++i) {
      const Time start = now;
      load({1, 0});
      for (double done_ms = 0; done_ms < 10; now += 125us) {
        const Decision& decision = governor.decide(now);
        const bool is_local = !decision.paused && !decision.vacated[0];
        if (!decision.paused) (is_local ? exposure.local : exposure.remote) += 125us;
        done_ms += 0.125 * (decision.paused ? 1 : is_local ? local_speed : remote_speed);
      }
      governor.on_batch({0, now - start, 10ms}, now);
      governor.on_outcome(0, {.arrived = start, .deadline = start + 100ms}, now, now);
      load({0, 0});
      now += 10ms;
    }
    return exposure;
  }

  void miss() { governor.on_outcome(0, {.arrived = now, .deadline = now}, kNever, now); }

  Time now = 1s;
  Governor governor{{.can_vacate = true, .pause_delay = 0us}, 2, now};
};

TEST_F(OnTwoCores, AJobLeavesOnlyTheBusyStreamsCore) {
  EXPECT_EQ(load({0, 1}).reason, Reason::kOffBusyCores);
  EXPECT_EQ(governor.decision().vacated, UnitSet(0b10));
  EXPECT_FALSE(governor.decision().paused);
  EXPECT_TRUE(load({1, 1}).paused);
  EXPECT_EQ(load({1, 0}).vacated, UnitSet(0b01));
  EXPECT_TRUE(load({0, 0}).vacated.none());
}

TEST_F(OnTwoCores, AHarmlessJobStaysEvenAfterMissesUntilItDoesHarm) {
  serve(300, 1, 1);
  for (int i = 0; i < 3; ++i) miss();
  EXPECT_EQ(serve(10, 1, 1).local, 100ms);
  serve(20, 0.3, 1);
  for (int i = 0; i < 3; ++i) miss();
  EXPECT_LT(serve(10, 0.3, 1).local, 20ms);
}

TEST_F(OnTwoCores, AJobThatSlowsTheOtherCoreIsPaused) {
  serve(5, 0.5, 0.5);
  EXPECT_GT(governor.state(now).remote_slowdown, 1.1);
  EXPECT_TRUE(load({1, 0}).paused);
}

TEST_F(OnTwoCores, SlightHarmIsBorneOnlyWhileThePercentileHolds) {
  serve(600, 0.98, 1);
  EXPECT_EQ(governor.state(now).allowance, 90ms);
  for (int i = 0; i < 10; ++i) miss();
  EXPECT_TRUE(load({1, 0}).vacated[0]);
}

TEST_F(OnTwoCores, WorkWithoutAnSloTakesItsCoreEvenFromAHarmlessJob) {
  serve(300, 1, 1);
  EXPECT_TRUE(load({1, 0}).vacated.none());
  EXPECT_EQ(load({1, 2}).vacated, UnitSet(0b10));
}

TEST(Baselines, NeverPause) {
  for (const auto& [policy, share] :
       {std::pair(TrainingPolicy::kStatic, 2), {TrainingPolicy::kUncontrolled, 8}}) {
    Governor governor({.policy = policy, .share = 0.25}, 8, 0s);
    governor.on_layout({.slices = {{6}}}, 0s);
    governor.set_job_count(1, 0s);
    governor.on_slice(0, kBusy, 0s);
    EXPECT_FALSE(governor.decide(1s).paused);
    EXPECT_EQ(governor.decision().share, share);
  }
}

}  // namespace
}  // namespace cotenant::testing
