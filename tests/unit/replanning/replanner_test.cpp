#include <gtest/gtest.h>

#include <algorithm>

#include "policy/replanning/replanner.h"
#include "sim/node/simulation.h"

// The Replanner in the loop that the server gives it, with virtual time. Each case runs over
// several seeds.
namespace cotenant {
namespace {

using namespace std::chrono_literals;

class Replanning : public testing::TestWithParam<uint64_t> {
 protected:
  // One unit carries at most 100 requests a second. The model states no rate unless one is given.
  void add_model(const std::string& name, const char* steps, double stated_rate = 0) {
    input_.profiles.add({.model = name, .size = {1, 1}, .latency_ms = 10});
    input_.models.push_back(
        {.name = name, .profile = name, .slo_ms = 150, .rate = stated_rate, .max_queue = 1000});
    settings_.steps[name] = parse_rate_steps(steps);
  }

  sim::Results run(Duration length) {
    settings_.length = length;
    return sim::simulate(input_, plan_node(input_).plan, settings_);
  }

  static size_t devices_at(const sim::Results& results, Time time) {
    const auto after = std::ranges::upper_bound(results.layouts, time, {}, &sim::Layout::since);
    return std::prev(after)->plan.devices.size();
  }

  PlanInput input_{.devices = {{.count = 6, .units = 1}}};
  sim::Settings settings_{.seed = GetParam(), .replan_period = 20s, .switch_delay = 200ms};
};

TEST_P(Replanning, ARiseIsFollowedWithinSeconds) {
  add_model("m", "30:30,250:60");
  const sim::Results results = run(90s);
  EXPECT_EQ(devices_at(results, 30s), 1U);
  EXPECT_GE(devices_at(results, 36s), 3U);
  EXPECT_GT(results.models.at("m").attainment(), 0.95);
}

TEST_P(Replanning, NoRequestIsLostInASwitch) {
  add_model("m", "30:25,180:25");
  const sim::Results results = run(200s);
  const auto sent = Arrivals::stepped(settings_.steps["m"], seed_for(GetParam(), "m")).until(200s);
  EXPECT_GT(results.layouts.size(), 1U);
  EXPECT_EQ(results.models.at("m").answered, sent.size());
}

TEST_P(Replanning, SteadyRatesLeaveTheSlicesAlone) {
  for (const char* steps : {"5:1", "40:1", "60:1", "70:1", "130:1", "200:1"}) {
    input_.models.clear();
    add_model("m", steps);
    add_model("n", "20:1");
    EXPECT_LT(run(600s).layouts.back().since, 65s) << steps;
  }
}

TEST_P(Replanning, TrafficThatKeepsToItsStatedRateKeepsThePrintedPlan) {
  add_model("m", "165:1", 165);
  ASSERT_EQ(plan_node(input_).plan.devices.size(), 2U);
  EXPECT_EQ(run(300s).layouts.size(), 1U);
}

// A small model with a tight SLO and two large ones. Two cores are 1.5 times as fast as one.
TEST_P(Replanning, ModelsWithoutRatesSoonShareOneSliceOfOneCoreStreamsAndStay) {
  input_.devices = {{.kind = DeviceKind::kCpu, .units = 2}};
  for (const auto& [name, slo_ms, fixed_ms, row_ms, steps] :
       {std::tuple("small", 20, 0.4, 0.06, "500:1"),
        {"text", 200, 2, 9, "65:1"},
        {"image", 200, 1, 15, "35:1"}}) {
    for (const auto& [size, speed] :
         {std::pair(SliceSize{1, 1}, 1.0), {{2, 1}, 1.5}, {{2, 2}, 1}}) {
      for (const int batch : {1, 4, 16}) {
        const double latency_ms = (fixed_ms + row_ms * batch) / speed;
        input_.profiles.add(
            {.model = name, .size = size, .batch = batch, .latency_ms = latency_ms});
      }
    }
    input_.models.push_back({.name = name, .profile = name, .slo_ms = slo_ms, .max_queue = 1000});
    settings_.steps[name] = parse_rate_steps(steps);
  }
  const sim::Results results = run(100s);
  EXPECT_LT(results.layouts.back().since, 3s);
  const std::vector<Slice>& slices = results.layouts.back().plan.devices.at(0).slices;
  ASSERT_EQ(slices.size(), 1U);
  EXPECT_EQ(slices[0].size, (SliceSize{2, 2}));
  for (const auto& [name, model] : results.models) EXPECT_GE(model.attainment(), 0.98) << name;
}

TEST_P(Replanning, AFallFreesDevicesButOnlyAfterThePeriod) {
  add_model("m", "250:30,20:90", 300);
  settings_.jobs = {{.name = "job", .device = 2}};
  settings_.window = 10s;
  const sim::Results results = run(120s);
  EXPECT_GE(devices_at(results, 49s), 3U);
  EXPECT_EQ(devices_at(results, 95s), 1U);
  EXPECT_GT(results.training.at(2).window_sleep.front(), 0.1);
  EXPECT_EQ(results.training.at(2).window_sleep.back(), 0);
}

TEST_P(Replanning, AnOverloadedModelDoesNotTakeAnothersRoom) {
  input_.devices[0].count = 2;
  add_model("flooded", "20:20,900:100");
  add_model("modest", "25:1");
  const sim::Results results = run(120s);
  EXPECT_GE(results.models.at("modest").attainment(), 0.99);
  EXPECT_GT(results.models.at("flooded").answered, 100U * 100);
}

// One stream answers sooner and carries 200 a second, and two carry 240.
TEST_P(Replanning, AFloodGetsTheStreamsThatHaveMostOnTimeUntilItEnds) {
  input_.devices = {{.units = 2}};
  for (const int batch : {1, 16}) {
    input_.profiles.add(
        {.model = "m", .size = {2, 1}, .batch = batch, .latency_ms = 2.5 + 4.75 * batch});
    input_.profiles.add(
        {.model = "m", .size = {2, 2}, .batch = batch, .latency_ms = 3.0 + 7.75 * batch});
  }
  settings_.steps["m"] = parse_rate_steps("480:100,20:100");
  for (const double stated_rate : {0, 480}) {
    input_.models = {
        {.name = "m", .profile = "m", .slo_ms = 100, .rate = stated_rate, .late = Late::kReject}};
    const sim::Results flood = run(100s);
    EXPECT_GT(flood.models.at("m").attainment() * 480, 0.92 * 240) << stated_rate;
    EXPECT_LT(flood.layouts.back().since, 6s);
    EXPECT_EQ(run(200s).layouts.back().plan.devices.at(0).slices.at(0).size.streams, 1);
  }
}

TEST_P(Replanning, BatchesSlowerThanTheirProfileGetMoreDevicesAtTheNextReview) {
  add_model("m", "60:1", 72);
  settings_.drift = 2;
  const sim::Results results = run(120s);
  EXPECT_EQ(devices_at(results, 0s), 1U);
  EXPECT_GE(devices_at(results, 21s), 2U);
}

// The mean rate is what was stated, and no average over 2 s shows the bursts.
TEST_P(Replanning, MissesThatTheEstimateDoesNotExplainGetMoreRoomAndKeepIt) {
  add_model("m", "1:1", 44);
  settings_.steps.clear();
  for (Time time = 0s; time < 200s; time += 500ms) {
    for (int i = 0; i < 22; ++i) settings_.traces["m"].push_back(time + i * 1ms);
  }
  const sim::Results results = run(200s);
  EXPECT_EQ(devices_at(results, 0s), 1U);
  EXPECT_EQ(devices_at(results, 40s), 2U);
  EXPECT_LT(results.layouts.back().since, 40s);
  EXPECT_GT(results.models.at("m").attainment(), 0.9);
}

// As clients that wait for their answers do, it asks just what the plan can give.
TEST(Saturation, AModelWithoutAnSloMovesWithinSecondsToThePlanThatCarriesMost) {
  PlanInput input{.devices = {{.units = 2}}, .models = {{.name = "m", .profile = "m"}}};
  input.profiles.add({.model = "m", .size = {2, 1}, .latency_ms = 21});
  input.profiles.add({.model = "m", .size = {2, 2}, .latency_ms = 40});
  Plan plan = plan_node(input).plan;
  ASSERT_EQ(plan.devices.at(0).slices.at(0).size.streams, 1);
  Replanner replanner(input, plan, 20s, 0s);
  for (Time now = 0s; now <= 6s; now += Replanner::kObserveEvery) {
    replanner.observe(std::array{Replanner::Traffic{24}}, {}, now);
    if (replanner.wants_review(now)) plan = replanner.review(now).value().plan;
  }
  EXPECT_EQ(plan.devices.at(0).slices.at(0).size.streams, 2);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Replanning, testing::Range<uint64_t>(1, 6));

}  // namespace
}  // namespace cotenant
