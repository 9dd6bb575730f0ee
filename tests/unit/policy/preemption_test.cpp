#include <gmock/gmock.h>

#include "policy/rig.h"

namespace cotenant::testing {
namespace {

class Preemption : public ::testing::Test, protected Rig {
 protected:
  Preemption() { use_cores(2); }

  std::pair<Batch, Batch> fill_cores(int first, int second) {
    submit(first);
    Batch one = start_batch();
    submit(second);
    return {one, start_batch()};
  }

  int small = add({.slo_ms = 20, .rate = 1000}, 32, 0.4, 0.05);
  int large = add({.slo_ms = 150, .rate = 40}, 1, 13, 0);
  int peer = add({.slo_ms = 200, .rate = 10}, 1, 13, 0);
  int without_slo = add({}, 1, 50, 0);
};

TEST_F(Preemption, ATightModelTakesAnIdleCoreOrElseThatOfTheLowestLevel) {
  submit(without_slo);
  const Batch lowest = start_batch();
  submit(small);
  EXPECT_NE(run_batch().stream, lowest.stream);
  submit(large);
  ASSERT_EQ(start_batch().level, 1);
  now += 1s;
  submit(small);
  const Batch urgent = start_batch();
  EXPECT_EQ(urgent.model, small);
  EXPECT_EQ(urgent.stream, lowest.stream);
  EXPECT_EQ(lowest.level, 2);
}

TEST_F(Preemption, BriefWorkIsLeftToAStreamThatIsAboutToComeFree) {
  const int tiny = add({.slo_ms = 20}, 32, 0.02, 0.001);
  const auto can_spare = [&] {
    return scheduler().slice(0).dispatcher.can_spare_a_stream(false, now);
  };
  submit(tiny);
  EXPECT_FALSE(can_spare());
  start_batch();
  submit(tiny);
  EXPECT_TRUE(can_spare());
  now += 1ms;
  EXPECT_FALSE(can_spare()) << "the batch is overdue";
  start_batch();
  submit(large);
  EXPECT_FALSE(can_spare());
}

TEST_F(Preemption, ModelsOfOneLevelTakeTurns) {
  fill_cores(peer, peer);
  submit(large);
  EXPECT_EQ(start_batch().rows, 0);
}

TEST_F(Preemption, NothingIsPreemptedOnAGpuOrAcrossCores) {
  slice.size = {2, 1};
  submit(large);
  EXPECT_EQ(start_batch().level, 0);
  submit(small);
  EXPECT_EQ(start_batch().rows, 0);
}

TEST_F(Preemption, TimeThatABatchLostIsNotTakenForItsCost) {
  const auto [first, second] = fill_cores(large, without_slo);
  Duration lost{0};
  for (int i = 0; i < 5; ++i) {
    submit(small, {.rows = 32});
    lost += run_batch().expected;
  }
  now = second.started + 50ms + lost;
  scheduler().finish(second, now);
  EXPECT_EQ(scheduler().usage(without_slo).time, 50ms);
  EXPECT_NEAR(scheduler().drift(without_slo), 1, 1e-3);
}

TEST_F(Preemption, AFloodGetsItsShareOfTheCoresAndNoMore) {
  fill_cores(large, large);
  submit(large);
  for (int i = 0; i < 5000; ++i) submit(small);
  Duration taken{0};
  for (const Time end = now + 100ms; now < end; now += 100us) taken += run_batch().expected;
  EXPECT_GT(taken, 5ms);
  EXPECT_LT(taken, 50ms);
}

TEST_F(Preemption, AFrequentModelFillsItsBatchBeforeItPreemptsButNeverLeavesACoreIdle) {
  for (int i = 0; i < 100; ++i, now += 100us) {
    submit(small);
    ASSERT_EQ(run_batch().rows, 1);
  }
  const auto [first, second] = fill_cores(large, large);
  for (int i = 0; i < 4; ++i, now += 500us) {
    submit(small);
    ASSERT_EQ(start_batch().rows, 0);
  }
  EXPECT_LT(scheduler().gathering_ends(0), first.started + 10ms);
  scheduler().finish(first, now);
  EXPECT_EQ(start_batch().rows, 4);
}

}  // namespace
}  // namespace cotenant::testing
