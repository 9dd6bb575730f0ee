#include <gmock/gmock.h>

#include "fixtures.h"
#include "policy/arrivals.h"
#include "policy/planner/forecast.h"

namespace cotenant::testing {
namespace {

PlanInput cores(int units, int count = 1) {
  return {.devices = {{.kind = DeviceKind::kCpu, .count = count, .units = units}}};
}

TEST(Node, PrefersOneWholeSlice) {
  PlanInput input = cores(2, 3);
  for (const char* name : {"a", "b"}) add_model(input, name, 200, 10, 1, 10, {1, 2});
  const NodePlan result = plan_node(input);
  EXPECT_TRUE(result.obstacles.empty());
  ASSERT_EQ(result.plan.devices.size(), 1);
  ASSERT_EQ(result.plan.devices[0].slices.size(), 1);
  EXPECT_EQ(result.plan.devices[0].slices[0].size, (SliceSize{2, 1}));
}

// One stream carries 100 requests a second, and two carry 125.
PlanInput one_or_two_streams(double rate) {
  PlanInput input = cores(2);
  add_model(input, "m", 400, rate, 0, 20, {2}, 1);
  input.profiles.add({.model = "m", .size = {2, 2}, .latency_ms = 16});
  return input;
}

TEST(Node, TakesMoreStreamsOnlyUnderLoadAndAtAnyEffort) {
  for (const auto& [rate, streams] : {std::pair(10, 1), {25, 1}, {50, 2}, {80, 2}, {105, 2}}) {
    const PlanInput input = one_or_two_streams(rate);
    const NodePlan served = plan_node(input);
    EXPECT_TRUE(served.obstacles.empty()) << rate;
    EXPECT_EQ(served.plan.devices.at(0).slices.at(0).size, (SliceSize{2, streams})) << rate;
    EXPECT_EQ(served.plan, quick_plan(input).plan.value()) << rate;
  }
}

TEST(Node, ServesThePlanThatThePlannerPrints) {
  int planned = 0;
  for (uint64_t seed = 0; seed < 15; ++seed) {
    Random random(seed);
    const auto pick = [&](int count) { return static_cast<int>(random.next() % count); };
    PlanInput input = cores(4, 1 + pick(3));
    input.policy = planning_policies()[seed < 5 ? seed : 0];
    for (int i = pick(4); i >= 0; --i) {
      add_model(input, "m" + std::to_string(i), 30 + pick(200), pick(4) * pick(100), 1 + pick(3),
                1 + pick(10), {1, 2, 4});
    }
    const auto printed = make_plan(input, {.effort = kQuickEffort, .explain = false}).plan;
    if (!printed) continue;
    ++planned;
    EXPECT_EQ(plan_node(input).plan, *printed) << "seed " << seed;
  }
  EXPECT_GE(planned, 10);
}

TEST(Node, AnOverloadIsSpreadOverEveryDevice) {
  PlanInput input = cores(1, 8);
  add_model(input, "m", 200, 1200, 0, 10, {1}, 1);
  const NodePlan result = plan_node(input);
  EXPECT_EQ(result.plan.devices.size(), 8);
  EXPECT_EQ(result.obstacles.size(), 1);
}

TEST(Node, WorkWithoutAnSloGivesWayFirst) {
  PlanInput input = cores(1, 4);
  add_model(input, "timely", 100, 200, 0, 10, {1}, 1);
  add_model(input, "bulk", std::nullopt, 50, 0, 200, {1}, 1);
  const NodePlan result = plan_node(input);
  EXPECT_TRUE(result.obstacles.empty());
  EXPECT_GE(forecast(input, result.plan).at(0).attainment, 0.99);
}

TEST(Node, AModelAndItsStageShareTheirMemory) {
  PlanInput input = cores(1);
  input.devices[0].memory_mib = 150;
  add_model(input, "m", std::nullopt, 0, 2, 1, {1}, 16, 100);
  input.pipelines = {{{.name = "p", .slo_ms = 100, .rate = 5}, {{"only", "m"}}}};
  const Plan plan = plan_node(input).plan;
  EXPECT_EQ(placed_rates(plan).size(), 2);
  EXPECT_EQ(plan_fault(input, plan), std::nullopt);
}

TEST(Reservations, LeaveTheOtherDevicesTheirNumbersAndUnits) {
  PlanInput input{.devices = {{.count = 4, .units = 4, .memory_mib = 1000}}};
  reserve(input, {2, "away", 3, 600});
  reserve(input, {2, "also", 1, 100});
  const std::vector<DeviceSpec> whole = whole_devices(input);
  ASSERT_EQ(device_count(input.devices), 4);
  for (int device = 0; device < 4; ++device) {
    EXPECT_EQ(spec_of(input.devices, device).units, device == 2 ? 0 : 4);
    EXPECT_EQ(spec_of(input.devices, device).memory_mib, device == 2 ? 300 : 1000);
    EXPECT_EQ(spec_of(whole, device).units, 4);
    EXPECT_EQ(spec_of(whole, device).memory_mib, 1000);
  }
  add_model(input, "m", 200, 230, 0, 40, {4}, 1);
  const Plan plan = plan_node(input).plan;
  EXPECT_THAT(plan.devices,
              ::testing::Each(::testing::Field(&DevicePlan::device, ::testing::Ne(2))));
  EXPECT_EQ(plan.devices.size(), 3);
}

TEST(Node, SeparatesATightModelFromOneThatWouldBlockIt) {
  for (const double rate : {0.0, 5.0}) {
    PlanInput input{.devices = {{.units = 2}}};
    add_model(input, "tight", 10, 10 * rate, 0.5, 1, {1, 2});
    add_model(input, "heavy", 1000, rate, 1, 80, {1, 2});
    const NodePlan result = plan_node(input);
    EXPECT_TRUE(result.obstacles.empty());
    EXPECT_EQ(result.plan.devices.at(0).slices.size(), 2) << rate;
  }
}

TEST(Node, GivesSpareUnitsToSlicesInSizesThatHaveProfiles) {
  PlanInput input = cores(9);
  add_model(input, "tight", 10, 50, 0.5, 1, {1, 2, 4, 9});
  add_model(input, "heavy", 1000, 2, 1, 200, {1, 2, 4, 9});
  const Plan plan = plan_node(input).plan;
  int units = 0;
  for (const Slice& slice : plan.devices.at(0).slices) units += slice.size.units;
  EXPECT_GE(units, 8);
  EXPECT_EQ(plan_fault(input, plan), std::nullopt);
}

TEST(Node, CapsBatchesSoThatANeighbourThatCannotPreemptStaysOnTime) {
  PlanInput input{.devices = {{.units = 1}}};
  add_model(input, "tight", 30, 0, 1, 1, {1}, 64);
  add_model(input, "bulk", std::nullopt, 0, 2, 1, {1}, 256);
  const Plan plan = plan_node(input).plan;
  double both_ms = 0;
  for (const Placement& placement : plan.devices.at(0).slices.at(0).models) {
    EXPECT_GT(placement.batch, 1);
    both_ms += input.profiles.find(placement.model, "", {1, 1})->latency_ms(placement.batch);
  }
  EXPECT_LE(both_ms, 30);
}

TEST(Node, AStagesModelIsBatchedWhenCalledByItself) {
  for (const char* policy : {"turns", "best"}) {
    PlanInput input = cores(1);
    input.policy = policy;
    add_model(input, "m", std::nullopt, 0, 2, 1, {1}, 16);
    input.pipelines = {{{.name = "p", .slo_ms = 100}, {{"only", "m"}}}};
    const std::vector<Placement> placed = plan_node(input).plan.devices.at(0).slices.at(0).models;
    ASSERT_EQ(placed.size(), 2);
    for (const Placement& placement : placed) EXPECT_EQ(placement.batch, 16) << placement.model;
  }
}

TEST(Node, SaysWhatItCannotHold) {
  PlanInput input = cores(2);
  add_model(input, "hopeless", 1, 1, 5, 1, {1, 2});
  add_model(input, "flooded", 100, 5000, 1, 2, {1, 2});
  const NodePlan result = plan_node(input);
  ASSERT_EQ(result.obstacles.size(), 2);
  EXPECT_EQ(result.obstacles[0].model, "hopeless");
  EXPECT_EQ(result.obstacles[1].model, "flooded");
  EXPECT_EQ(plan_fault(input, result.plan), std::nullopt);
}

TEST(Node, AFloodGetsMoreStreamsOnlyWhereTheSloAndTheMemoryAllow) {
  const auto streams = [](double slo_ms, double memory_mib, const char* policy = "best") {
    PlanInput input = cores(2);
    input.policy = policy;
    input.devices[0].memory_mib = memory_mib;
    add_model(input, "m", slo_ms, 1000, 0, 24, {2}, 1, 100);
    input.profiles.add({.model = "m", .size = {2, 2}, .latency_ms = 20, .memory_mib = 200});
    Plan plan{{{0, {{{2, 1}, {{"m", 1, 1000}}}}}}};
    relieve_floods(input, plan);
    return plan.devices.at(0).slices.at(0).size.streams;
  };
  EXPECT_EQ(streams(50, 200), 2);
  EXPECT_EQ(streams(30, 200), 1);
  EXPECT_EQ(streams(50, 150), 1);
  EXPECT_EQ(streams(50, 200, "turns"), 1);
}

TEST(Node, AFloodLosesNoStreams) {
  PlanInput input = cores(2);
  add_model(input, "m", 50, 80, 0, 48, {2}, 1);
  input.profiles.add({.model = "m", .size = {2, 2}, .latency_ms = 28});
  Plan plan{{{0, {{{2, 2}, {{"m", 1, 80}}}}}}};
  relieve_floods(input, plan);
  EXPECT_EQ(plan.devices.at(0).slices.at(0).size.streams, 2);
}

TEST(Node, PlacesEveryModelWhateverItIsGiven) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const auto pick = [&](int count) { return static_cast<int>(random.next() % count); };
    PlanInput input = cores(2 + 2 * pick(2), 1 + pick(2));
    input.policy = planning_policies()[seed % 8 < 5 ? seed % 8 : 0];
    for (int i = seed == 0 ? 200 : pick(5); i >= 0; --i) {
      const auto slo_ms = pick(4) == 0 ? std::nullopt : std::optional(std::pow(4.0, pick(6)));
      add_model(input, "m" + std::to_string(i), slo_ms, pick(3) * std::pow(10, pick(4)), pick(3),
                1 + pick(40), pick(5) == 0 ? std::vector{1} : std::vector{1, 2, 4}, 1 + pick(16),
                100);
    }
    if (pick(3) == 0)
      input.pipelines = {{{.name = "p", .slo_ms = 50}, {{"a", "m0"}, {"b", "m0", {0}}}}};
    const PlanInput unlimited = input;
    if (pick(4) == 0) input.devices[0].memory_mib = 50 + 100 * pick(3);
    const Plan plan = plan_node(input).plan;
    EXPECT_EQ(plan_fault(unlimited, plan), std::nullopt) << "seed " << seed;
    EXPECT_EQ(placed_rates(plan).size(), input.models.size() + input.pipelines.size());
  }
}

TEST(Node, HeadroomSaysWhetherAPlanStillHolds) {
  PlanInput input = cores(1);
  add_model(input, "m", 100, 40, 0, 10, {1}, 1);
  const Plan plan = plan_node(input).plan;
  EXPECT_NEAR(plan_headroom(input, plan), 2, 0.1);  // M/D/1 has 99% within 10 services at 78% load.
  input.models[0].rate = 90;
  EXPECT_LT(plan_headroom(input, plan), 1);
  add_model(input, "new", 100, 0, 0, 1, {1});
  EXPECT_EQ(plan_headroom(input, plan), 0);
}

}  // namespace
}  // namespace cotenant::testing
