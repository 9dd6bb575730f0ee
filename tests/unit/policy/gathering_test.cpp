#include <gmock/gmock.h>

#include "policy/rig.h"

// Waiting for fuller batches: as training.batch_wait_ms says, and by default.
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

TEST_F(Gathering, ARequestThatCannotWaitPassesThoseThatDo) {
  submit(loose);
  for (const int model : {unbatched, without_slo}) {
    submit(model);
    EXPECT_EQ(run_batch().model, model);
    EXPECT_EQ(run_batch().rows, 0);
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

class GatheringByDefault : public ::testing::Test, protected Rig {
 protected:
  GatheringByDefault() { scheduler().governor(0).set_job_count(1, now); }

  struct Served {
    int requests = 0;
    int batches = 0;
    Duration worst{0};
  };

  // Requests come every `gap`, or else from `clients` that each wait for their reply.
  Served serve(int model, Duration length, Duration gap, int clients = 0) {
    Served served;
    for (int i = 0; i < clients; ++i) submit_soon(model);
    for (Time next = now, end = now + length; now < end || scheduler().waiting(model) > 0;) {
      for (; clients == 0 && next <= now && next < end; next += gap) submit_at(model, next);
      scheduler().end_gathering(0, now);
      const Batch batch = run_batch();
      if (batch.requests.empty()) {
        now = std::min(clients == 0 && next < end ? next : kNever, scheduler().gathering_ends(0));
        if (now == kNever) now = end;
        continue;
      }
      ++served.batches;
      served.requests += batch.rows;
      served.worst = std::max(served.worst, now - batch.requests.front().arrived);
      for (int i = 0; clients > 0 && now < end && i < batch.rows; ++i) submit_soon(model);
    }
    return served;
  }

  void submit_at(int model, Time arrived) {
    scheduler().submit({++ids, model, 1, arrived, scheduler().deadline(model, arrived)}, now);
  }
  void submit_soon(int model) { submit_at(model, now += 10us); }

  uint64_t ids = 0;
  int fixed_cost = add({.slo_ms = 20}, 32, 0.4, 0.05);
  int cost_by_row = add({.slo_ms = 20}, 4, 0.4, 0.38);
};

TEST_F(GatheringByDefault, RequestsWaitWhereThatSavesTimeAndEndInHalfOfTheirSlo) {
  const Served served = serve(fixed_cost, 2s, 1ms);
  EXPECT_GE(served.requests, 7 * served.batches);
  EXPECT_LE(served.worst, 10ms);
}

TEST_F(GatheringByDefault, RequestsDoNotWaitWhereRowsCostAsMuchTogetherOrFewCome) {
  EXPECT_EQ(serve(cost_by_row, 2s, 1ms).worst, 400us);
  EXPECT_EQ(serve(fixed_cost, 2s, 15ms).worst, 400us);
}

TEST_F(GatheringByDefault, ARequestThatIsLateOnArrivalDoesNotWait) {
  serve(fixed_cost, 100ms, 100us);
  scheduler().submit({++ids, fixed_cost, 1, now, now - 10s}, now);
  EXPECT_EQ(run_batch().rows, 1);
}

TEST(GatheringBesideASlowModel, NoRequestWaitsForAJobsSake) {
  Rig rig;
  const int quick = rig.add({.slo_ms = 20}, 32, 0.4, 0.05);
  rig.add({.slo_ms = 100}, 1, 8, 0);
  rig.scheduler().governor(0).set_job_count(1, rig.now);
  for (int i = 0; i < 100; ++i, rig.now += 500us) {
    rig.submit(quick);
    ASSERT_EQ(rig.run_batch().rows, 1);
  }
}

TEST_F(GatheringByDefault, ClientsThatWaitForTheirRepliesKeepTheirThroughput) {
  for (const int clients : {1, 2, 8}) {
    const double unhindered = 10 * clients * 1000 / (0.4 + 0.05 * (clients - 1) + 0.01 * clients);
    EXPECT_GT(serve(fixed_cost, 10s, 0s, clients).requests, 0.9 * unhindered) << clients;
  }
}

}  // namespace
}  // namespace cotenant::testing
