#include <gmock/gmock.h>

#include "policy/rig.h"

namespace cotenant::testing {
namespace {

class Calls : public ::testing::Test, protected Rig {
 protected:
  Calls() { use_cores(1); }

  // Each has a worker to itself.
  int add_code(ModelSpec spec = {}, double ms = 1) {
    const int model = add(std::move(spec), 1, ms, 0);
    slice.lanes.back().worker = 10 + model;
    return model;
  }

  Batch start(int model) {
    submit(model, {.runs_code = true});
    return start_batch();
  }

  void call(const Batch& caller, int model, bool is_code = true) {
    submit(model, {.runs_code = is_code, .caller = caller.id});
    scheduler().suspend(caller, now);
  }

  // The callers whose calls were dropped as deadlocks.
  std::vector<uint64_t> refused() {
    std::vector<uint64_t> callers;
    for (const auto& [request, cause] : scheduler().dropped()) {
      if (cause == Dropped::Cause::kDeadlock) callers.push_back(request.caller);
    }
    return callers;
  }
};

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST_F(Calls, AWaitingCallerGivesUpItsStreamButNotItsInstance) {
  const int outer = add_code();
  const int inner = add({}, 1, 20'000, 0);
  const Batch caller = start(outer);
  submit(outer, {.runs_code = true});
  now += 1ms;
  call(caller, inner, false);
  const Batch callee = start_batch();
  ASSERT_EQ(callee.model, inner);
  scheduler().expire(now += 20s);
  EXPECT_EQ(scheduler().health(outer), Scheduler::Health::kServing);
  scheduler().finish(callee, now);
  EXPECT_TRUE(start_batch().requests.empty());

  scheduler().resume(caller, 20s, now);
  submit(inner);
  EXPECT_TRUE(start_batch().requests.empty());
  scheduler().expire(now += 1ms);
  EXPECT_EQ(scheduler().overdue_since(outer), kNever);
  scheduler().finish(caller, now);
  EXPECT_EQ(scheduler().usage(outer).time, 2ms);
  EXPECT_EQ(scheduler().busy_time(0), 20s + 2ms);
  EXPECT_LT(scheduler().live_costs().at("m0").drift, 2);
}

TEST_F(Calls, ACallerIsPlannedForTheTimeThatItsCalleesRunElsewhere) {
  const int outer = add_code();
  for (int i = 0; i < 50; ++i) {
    const Batch caller = start(outer);
    scheduler().suspend(caller, now += 1ms);
    scheduler().resume(caller, 9ms, now += 15ms);
    scheduler().finish(caller, now);
  }
  EXPECT_NEAR(scheduler().drift(outer), 1, 0.01);
  EXPECT_NEAR(scheduler().live_costs().at("m0").drift, 10, 0.1);
}

TEST_F(Calls, JobsRunWhileACallerWaitsAndStopWhenItGoesOn) {
  const int outer = add_code();
  Governor& governor = scheduler().governor(0);
  governor.set_job_count(1, now);
  const Batch caller = start(outer);
  scheduler().suspend(caller, now);
  EXPECT_FALSE(governor.decide(now += 1ms).paused);
  scheduler().resume(caller, 1ms, now);
  EXPECT_TRUE(governor.decide(now += 1ms).paused);
}

TEST_F(Calls, ACallHasItsCallersDeadlineUntilThatIsLost) {
  const int outer = add_code({.slo_ms = 20});
  const int inner = add({.slo_ms = 500, .late = Late::kReject}, 1, 5, 0);
  const Time began = now;
  Batch caller = start(outer);
  submit(inner);
  call(caller, inner, false);
  const Request urgent = run_batch().requests.at(0);
  EXPECT_EQ(urgent.caller, caller.id);
  EXPECT_EQ(urgent.deadline, began + 19ms);
  run_batch();

  scheduler().resume(caller, 5ms, now);
  call(caller, inner, false);
  now += 10ms;
  EXPECT_EQ(run_batch().requests.at(0).deadline, began + 510ms);
}

TEST_F(Calls, ACalleeWithoutAnSloGoesByItsCallersDeadline) {
  const int outer = add_code({.slo_ms = 20});
  const int other = add({.slo_ms = 30}, 1, 1, 0);
  const int inner = add({}, 1, 1, 0);
  const Batch caller = start(outer);
  submit(other);
  call(caller, inner, false);
  EXPECT_EQ(run_batch().model, inner);
}

TEST_F(Calls, AModelCanCallItselfOnlyWhileAnInstanceIsLeft) {
  use_cores(2);
  const int model = add_code();
  const Batch first = start(model);
  call(first, model);
  const Batch second = start_batch();
  ASSERT_EQ(second.requests.size(), 1U);
  EXPECT_NE(second.stream, first.stream);
  EXPECT_THAT(refused(), IsEmpty());
  call(second, model);
  EXPECT_THAT(refused(), ElementsAre(second.id));
}

TEST_F(Calls, OnlyTheCallThatClosesACycleFails) {
  const int a = add_code();
  const int b = add_code();
  const int c = add_code();
  const Batch of_a = start(a);
  scheduler().suspend(of_a, now);
  const Batch of_b = start(b);
  call(of_b, a);
  const Batch of_c = start(c);
  EXPECT_THAT(refused(), IsEmpty());
  submit(b, {.runs_code = true, .caller = of_a.id});  // As a later stage of a pipeline.
  call(of_c, a);
  EXPECT_THAT(refused(), ElementsAre(of_a.id));
}

TEST_F(Calls, ACallMovesToASliceThatHasAnInstanceForIt) {
  const int model = add_code();
  device.units = 2;
  SliceLayout second = slice;
  second.first_unit = 1;
  scheduler().adopt({.devices = {{0, {slice, second}}}}, now);
  const Batch caller = start(model);
  submit(model, {.runs_code = true});  // The other slice has had its turn.
  call(caller, model);
  EXPECT_THAT(refused(), IsEmpty());
  EXPECT_EQ(scheduler().slice(scheduler().slices_of(0)[1]).dispatcher.waiting(), 2);
}

TEST_F(Calls, AnOverdueBatchKeepsItsInstanceFromAPipelineToo) {
  const int model = add_code();
  const int stage = add_code();
  slice.lanes[stage].worker = slice.lanes[model].worker;
  const Batch slow = start(model);
  scheduler().expire(now += Scheduler::kOverdueAfter);
  EXPECT_TRUE(start(stage).requests.empty());
  EXPECT_EQ(scheduler().health(stage), Scheduler::Health::kStuck);
  scheduler().finish(slow, now);
  EXPECT_EQ(start_batch().requests.size(), 1U);
  EXPECT_EQ(scheduler().health(stage), Scheduler::Health::kServing);
}

}  // namespace
}  // namespace cotenant::testing
