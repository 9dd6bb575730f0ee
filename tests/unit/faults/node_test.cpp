#include <gmock/gmock.h>

#include "faults/world.h"

// Swaps, re-plans and lost workers, one at a time. The world checks its rules throughout.
namespace cotenant::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class OneNode : public ::testing::Test {
 protected:
  using Ask = model_event::Requested::Kind;
  using enum World::Fate;
  using enum World::Nature;

  // A request takes 10 ms. `rates` has each model's stated rate.
  void start(const std::map<std::string, double>& rates, const World::Setup& setup = {}) {
    world_.emplace(setup, counts_);
    for (const auto& [name, rate] : rates) add(name, rate);
    ASSERT_FALSE(finish(Ask::kStart));
  }

  FakeHost::Source& add(const std::string& name, double rate = 0) {
    return world().add_source({.name = name, .slo_ms = 500, .rate = rate}, 1, 9, 100);
  }

  std::optional<Failure> finish(Ask ask, const std::string& name = "") {
    const Ticket ticket = world().change(ask, name);
    for (int i = 0; i < 3000 && !host().answers.contains(ticket); ++i) world().run_for(10ms);
    return host().answers.at(ticket);
  }

  static World::Setup several_devices(int count) {
    return {.devices = {{.kind = DeviceKind::kCuda, .count = count}}, .replan_period = 10s};
  }

  void TearDown() override { world().drain(); }

  World& world() { return *world_; }
  FakeHost& host() { return world().host(); }
  ModelState state(const std::string& name) { return host().statuses.at(name).state; }
  int queue(const std::string& name) {
    return host().servables.at(host().statuses.at(name).servable).queues.at(name);
  }
  int device_of(const std::string& name) {
    return host().workers.at(host().worker_of(name)).device;
  }

  Counts counts_;

 private:
  std::optional<World> world_;
};

TEST_F(OneNode, ASwapAnswersOnceTheOldVersionHasDrained) {
  start({{"m", 0}});
  world().clients["m"].slowness = 30;
  std::vector<uint64_t> early(5);
  for (uint64_t& request : early) request = world().send("m");
  ++host().sources["m"].revision;
  const Ticket swap = world().change(Ask::kLoad, "m");
  world().run_for(200ms);
  const uint64_t late = world().send("m");
  EXPECT_FALSE(host().answers.contains(swap));
  world().run_for(3s);
  EXPECT_FALSE(host().answers.at(swap));
  for (const uint64_t request : early) {
    EXPECT_EQ(world().outcome(request).fate, kServed);
    EXPECT_LT(world().outcome(request).version, world().outcome(late).version);
  }
}

TEST_F(OneNode, ASwapThatCannotOpenLeavesTheOldVersionServing) {
  start({{"m", 0}});
  const NameStatus before = host().statuses.at("m");
  ++host().sources["m"].revision;
  host().opens_fail = true;
  EXPECT_THAT(finish(Ask::kLoad, "m").value().reason, HasSubstr("cannot be opened"));
  EXPECT_EQ(host().statuses.at("m").servable, before.servable);
  EXPECT_THAT(host().statuses.at("m").reason, HasSubstr("cannot be opened"));
  host().opens_fail = false;
  EXPECT_FALSE(finish(Ask::kLoad, "m"));
  EXPECT_NE(host().statuses.at("m").servable, before.servable);
}

TEST_F(OneNode, ASwapKeepsCountersAndDrift) {
  start({{"m", 0}});
  world().clients["m"].slowness = 1.8;
  world().set_rate("m", 20);
  world().run_for(10s);
  world().set_rate("m", 0);
  const uint64_t batches = world().scheduler().usage(queue("m")).batches;
  ++host().sources["m"].revision;
  ASSERT_FALSE(finish(Ask::kLoad, "m"));
  EXPECT_GE(world().scheduler().usage(queue("m")).batches, batches);
  EXPECT_NEAR(world().scheduler().drift(queue("m")), 1.8, 0.2);
}

TEST_F(OneNode, SlicesWithTheirOwnWorkersFailAndMoveOneByOne) {
  start({{"a", 20}, {"b", 20}},
        {.devices = {{.kind = DeviceKind::kCuda, .units = 2, .arrangement = Arrangement::kMps}},
         .replan_period = 10s});
  for (const std::string name : {"a", "b"}) world().set_rate(name, 55);
  world().run_for(30s);
  ASSERT_EQ(host().plan.devices.at(0).slices.size(), 2U);
  ASSERT_EQ(host().workers.size(), 2U);
  const WorkerId lost = host().workers.begin()->first;
  const WorkerId other = host().workers.rbegin()->first;
  world().kill_worker(lost);
  world().run_for(70s);
  EXPECT_EQ(host().workers.size(), 2U);
  EXPECT_FALSE(host().workers.contains(lost));
  EXPECT_TRUE(host().workers.contains(other));
  EXPECT_GE(world().attainment_over(10s), 0.99);
}

TEST_F(OneNode, AChangeLeavesTheOtherDevicesAlone) {
  start({{"a", 10}, {"b", 20}, {"c", 30}},
        {.devices = {{.kind = DeviceKind::kCuda, .count = 4, .memory_mib = 150}}});
  ASSERT_EQ(host().plan.devices.size(), 3U);
  const auto untouched = [&](const std::string& name) {
    return std::pair(host().worker_of(name), host().adoptions[device_of(name)]);
  };
  const auto b = untouched("b");
  const auto c = untouched("c");
  ++host().sources["a"].revision;
  EXPECT_FALSE(finish(Ask::kLoad, "a"));
  EXPECT_FALSE(finish(Ask::kUnload, "a"));
  add("d", 40);
  EXPECT_FALSE(finish(Ask::kLoad, "d"));
  EXPECT_EQ(untouched("b"), b);
  EXPECT_EQ(untouched("c"), c);
}

TEST_F(OneNode, ALoadThatHangsHoldsNoOtherChangeUp) {
  start({{"a", 0}, {"b", 0}});
  add("hangs").load_time = 40s;
  add("quick");
  const Ticket hung = world().change(Ask::kLoad, "hangs");
  const Time began = world().now();
  EXPECT_FALSE(finish(Ask::kUnload, "a"));
  EXPECT_LT(world().now() - began, 500ms);
  EXPECT_FALSE(finish(Ask::kLoad, "quick"));
  EXPECT_LT(world().now() - began, 3s);
  EXPECT_FALSE(host().answers.contains(hung));
  EXPECT_EQ(state("hangs"), ModelState::kLoading);
}

TEST_F(OneNode, APollTriesAgainWhatHadNoRoomButNotWhatWasRefused) {
  start({{"m", 0}});
  add("large").failure = {Failure::Kind::kNoRoom, "no room"};
  add("broken").failure = {Failure::Kind::kRefused, "not a model"};
  const auto poll_for = [&](int seconds) {
    for (; seconds > 0; --seconds) {
      finish(Ask::kPoll);
      world().run_for(1s);
    }
  };
  poll_for(20);
  EXPECT_LE(counts_["failed loads"], 7U);
  host().sources["large"].failure = host().sources["broken"].failure = std::nullopt;
  poll_for(20);
  EXPECT_EQ(state("large"), ModelState::kReady);
  EXPECT_EQ(state("broken"), ModelState::kUnavailable);
}

TEST_F(OneNode, AModelThatDidNotFitDuringABurstIsLoadedAfterIt) {
  start({{"busy", 0}}, several_devices(1));
  world().set_rate("busy", 60);
  world().run_for(15s);
  add("new", 50);
  EXPECT_FALSE(finish(Ask::kPoll));
  world().run_for(1s);
  EXPECT_THAT(host().statuses.at("new").reason, HasSubstr("does not fit"));
  world().set_rate("busy", 1);
  for (int poll = 0; poll < 20; ++poll) {
    finish(Ask::kPoll);
    world().run_for(5s);
  }
  EXPECT_EQ(state("new"), ModelState::kReady);
}

TEST_F(OneNode, APlanThatCannotBePutInPlaceIsTriedAgain) {
  start({{"m", 0}}, several_devices(3));
  host().opens_fail = true;
  world().set_rate("m", 130);
  world().run_for(8s);
  EXPECT_EQ(host().plan.devices.size(), 1U);
  EXPECT_GT(counts_["failed openings"], 0U);
  EXPECT_LT(counts_["failed openings"], 10U);
  host().opens_fail = false;
  world().run_for(20s);
  EXPECT_GT(host().plan.devices.size(), 1U);
}

TEST_F(OneNode, AKilledWorkerLosesNoRequest) {
  start({{"a", 0}, {"b", 0}});
  const std::vector requests = {world().send("a"), world().send("b"), world().send("b")};
  world().run_for(5ms);
  world().kill_worker(host().worker_of("a"));
  EXPECT_EQ(world().scheduler().health(queue("b")), Scheduler::Health::kAwaitsWorker);
  world().run_for(400ms);
  for (const uint64_t request : requests) EXPECT_EQ(world().outcome(request).fate, kServed);
}

TEST_F(OneNode, OnlyTheRequestThatKillsItsWorkerFails) {
  start({{"fragile", 30}, {"other", 0}});
  const std::vector sound = {world().send("other"), world().send("fragile"),
                             world().send("fragile")};
  const uint64_t killer = world().send("fragile", kCrashes);
  world().run_for(2s);
  EXPECT_EQ(world().outcome(killer).fate, kFailed);
  for (const uint64_t request : sound) EXPECT_EQ(world().outcome(request).fate, kServed);

  world().run_for(2 * Workers::kProbation);
  const WorkerId others = host().worker_of("other");
  world().send("fragile", kCrashes);
  world().run_for(2s);
  EXPECT_EQ(counts_["lost workers"], 4U);
  EXPECT_EQ(host().worker_of("other"), others);
}

TEST_F(OneNode, AModelThatWasOnlyRunningGoesBackToTheSharedWorker) {
  start({{"a", 0}, {"b", 0}});
  world().send("a");
  world().run_for(1ms);
  world().kill_worker(host().worker_of("a"));
  world().run_for(1s);
  EXPECT_NE(host().worker_of("a"), host().worker_of("b"));
  world().set_rate("a", 20);
  EXPECT_GE(world().attainment_over(Workers::kProbation + 1s), 0.998);
  EXPECT_EQ(host().worker_of("a"), host().worker_of("b"));
}

TEST_F(OneNode, AModelThatIsCodeHasAWorkerToItselfWhileItIsLoaded) {
  start({{"a", 0}});
  for (const std::string name : {"b", "c"}) {
    add(name).runs_code = true;
    ASSERT_FALSE(finish(Ask::kLoad, name));
  }
  EXPECT_EQ(host().workers.size(), 3U);
  ASSERT_FALSE(finish(Ask::kUnload, "b"));
  world().run_for(1s);
  EXPECT_EQ(host().workers.size(), 2U);
  EXPECT_NE(host().worker_of("a"), host().worker_of("c"));
}

TEST_F(OneNode, ABrokenDeviceIsRetriedLessAndLessAndStopsNoOther) {
  start({{"a", 60}, {"b", 60}}, {.devices = several_devices(2).devices});
  host().broken_devices = {device_of("a")};
  world().kill_worker(host().worker_of("a"));
  const uint64_t waiting = world().send("a");
  world().set_rate("b", 30);
  counts_.clear();
  ++host().sources["b"].revision;
  EXPECT_FALSE(finish(Ask::kLoad, "b"));
  EXPECT_GE(world().attainment_over(60s), 1);
  EXPECT_LT(counts_["worker starts"], 15U);
  EXPECT_FALSE(world().has_outcome(waiting));
  host().broken_devices.clear();
  world().run_for(16s);
  EXPECT_EQ(world().outcome(waiting).fate, kServed);
}

TEST_F(OneNode, ARunThatDoesNotEndGivesItsStreamUp) {
  start({{"hangs", 0}, {"other", 0}});
  const uint64_t hung = world().send("hangs", kHangs);
  world().run_for(1ms);
  const uint64_t behind = world().send("other");
  world().run_for(Scheduler::kOverdueAfter + 100ms);
  EXPECT_EQ(world().outcome(behind).fate, kServed);
  EXPECT_EQ(world().scheduler().health(queue("hangs")), Scheduler::Health::kStuck);
  const uint64_t next = world().send("hangs");
  world().run_for(World::kMaxRun);
  EXPECT_EQ(world().outcome(hung).fate, kFailed);
  EXPECT_EQ(world().outcome(next).fate, kServed);
}

TEST_F(OneNode, AModelWhoseRunHasJustHungGivesItsStreamUpAtOnce) {
  start({{"hangs", 0}, {"other", 0}});
  world().send("hangs", kHangs);
  world().run_for(World::kMaxRun + 1s);
  world().send("hangs", kHangs);
  world().run_for(1ms);
  const uint64_t behind = world().send("other");
  world().run_for(200ms);
  EXPECT_TRUE(world().has_outcome(behind));
}

TEST_F(OneNode, APipelineMovesToItsModelsNewVersionAndGoesWithIt) {
  start({{"a", 0}, {"b", 0}});
  host().sources["both"] = {.spec = {.name = "both", .slo_ms = 900}, .stages = {"a", "b"}};
  ASSERT_FALSE(finish(Ask::kLoad, "both"));
  world().set_rate("both", 20);
  const ServableId before = host().statuses.at("both").servable;
  ++host().sources["a"].revision;
  EXPECT_FALSE(finish(Ask::kLoad, "a"));
  EXPECT_NE(host().statuses.at("both").servable, before);
  EXPECT_FALSE(finish(Ask::kUnload, "b"));
  EXPECT_EQ(state("both"), ModelState::kUnavailable);
  EXPECT_EQ(state("a"), ModelState::kReady);
}

}  // namespace
}  // namespace cotenant::testing
