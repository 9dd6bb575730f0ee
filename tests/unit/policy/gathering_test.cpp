#include <gmock/gmock.h>

#include "policy/rig.h"

// training.batch_wait_ms
namespace cotenant::testing {
namespace {

using ::testing::ElementsAre;

class Gathering : public ::testing::Test, protected Rig {
 protected:
  Gathering() {
    settings.batch_wait = 4ms;
    scheduler().governor(0).set_job_count(1, now);
  }

  bool jobs_sleep() { return scheduler().governor(0).decide(now).paused; }
  Duration time_left() { return scheduler().gathering_ends(0) - now; }

  int loose = add({.slo_ms = 40}, 3, 1, 0.1);
  int tight = add({.slo_ms = 6}, 3, 1, 0.5);
  int unbatched = add({.slo_ms = 100}, 1, 1, 0);
  int short_queue = add({.slo_ms = 40, .max_queue = 2}, 3, 1, 0.1);
  int without_slo = add({}, 3, 1, 0.1);
};

TEST_F(Gathering, JobsRunUntilTheFirstRequestHasWaitedItsTime) {
  submit(loose);
  now += 3ms;
  submit(loose);
  EXPECT_EQ(time_left(), 1ms);
  EXPECT_FALSE(scheduler().end_gathering(0, now));
  EXPECT_EQ(run_batch().rows, 0);
  EXPECT_FALSE(jobs_sleep());
  now += 1ms;
  EXPECT_TRUE(scheduler().end_gathering(0, now));
  EXPECT_TRUE(jobs_sleep());
  EXPECT_THAT(ids_of(run_batch()), ElementsAre(1, 2));
}

TEST_F(Gathering, AFullBatchStartsAtOnceAndSoDoesWhatQueuesBehindIt) {
  for (int i = 0; i < 4; ++i) submit(loose);
  EXPECT_THAT(ids_of(run_batch()), ElementsAre(1, 2, 3));
  EXPECT_THAT(ids_of(run_batch()), ElementsAre(4));
}

TEST_F(Gathering, AFullQueueStartsAtOnce) {
  submit(short_queue);
  EXPECT_EQ(run_batch().rows, 0);
  submit(short_queue);
  EXPECT_EQ(run_batch().rows, 2);
}

TEST_F(Gathering, ARequestThatCannotWaitEndsIt) {
  for (const int model : {unbatched, without_slo}) {
    submit(loose);
    submit(model);
    EXPECT_EQ(run_batch().rows + run_batch().rows, 2);
  }
}

TEST_F(Gathering, AFullBatchWouldEndInHalfOfTheSloOrTheTimeout) {
  submit(loose, {.expires = now + 8ms});
  EXPECT_EQ(time_left(), 4ms - 1200us);
  submit(tight);
  EXPECT_EQ(time_left(), 3ms - 2ms);
}

TEST_F(Gathering, NothingWaitsWithoutJobs) {
  scheduler().governor(0).set_job_count(0, now);
  submit(loose);
  EXPECT_EQ(run_batch().rows, 1);
}

TEST_F(Gathering, ANewPlanDoesNotBeginTheWaitAgain) {
  submit(loose);
  now += 3ms;
  replan();
  EXPECT_EQ(time_left(), 1ms);
}

}  // namespace
}  // namespace cotenant::testing
