#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "../../../bench/planner/exhaustive.h"
#include "fixtures.h"
#include "planning/checked/checked_plan.h"
#include "policy/planner/forecast.h"
#include "sim/node/simulation.h"

namespace cotenant::testing {
namespace {

using ::testing::HasSubstr;

double worst_attainment(const PlanInput& input, const Plan& plan, double seconds) {
  double worst = 1;
  for (const auto& [name, model] : sim::simulate(input, plan, {from_seconds(seconds)}).models) {
    worst = std::min(worst, model.attainment());
  }
  return worst;
}

// One model of 10 ms a request, without batches, on devices that cannot be split: M/D/1.
PlanInput single_server(double slo_ms, double rate, int count = 1) {
  PlanInput input{.devices = {{.count = count}}};
  add_model(input, "m", slo_ms, rate, 0, 10, {1}, 1);
  return input;
}

// Any kinds of device, with or without limits, interference and SLOs.
PlanInput random_input(uint64_t seed) {
  Random random(seed);
  const auto pick = [&](int count) { return static_cast<int>(random.next() % count); };
  PlanInput input{.interference = {.constant = pick(2) == 0 ? 1 : 1.15}};
  for (int kinds = 1 + pick(2); kinds > 0; --kinds) {
    DeviceSpec& device = input.devices.emplace_back(
        DeviceSpec{.count = 1 + pick(5), .units = 4 + pick(4), .max_slices = pick(4)});
    if (pick(3) == 0) device.kind = DeviceKind::kA100Mig, device.units = 7;
    if (pick(3) == 0) device.memory_mib = 3000;
    if (pick(4) == 0) device.slice_sizes = {2, 4};
  }
  for (int i = pick(5); i >= 0; --i) {
    const auto slo_ms = pick(6) == 0 ? std::nullopt : std::optional(40.0 + pick(200));
    add_model(input, "m" + std::to_string(i), slo_ms, pick(8) == 0 ? 0 : 1 + pick(400), 1 + pick(6),
              1 + pick(12), {1, 2, 3, 4, 7}, 4 + pick(28), 100 + pick(900))
        .max_batch = pick(3) * 4;
  }
  return input;
}

TEST(Planner, EveryPolicyGivesALegalPlanWhoseRatesAddUp) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    PlanInput input = random_input(seed);
    for (const std::string& policy : planning_policies()) {
      input.policy = policy;
      const PlanResult result = make_plan(input, {.effort = 0.005, .explain = false});
      RC_ASSERT(result.plan.has_value() == result.obstacles.empty());
      if (!result.plan) continue;
      RC_ASSERT(plan_fault(input, *result.plan).value_or("").empty());
      for (const ModelSpec& model : input.models) {
        RC_ASSERT(std::abs(placed_rates(*result.plan).at(model.name) - model.rate) < 1e-6);
      }
      if (policy == "turns") continue;
      RC_ASSERT(std::ssize(result.plan->devices) >= device_lower_bound(input));
    }
  }));
}

TEST(Best, HoldsItsSlosInTheSimulator) {
  int planned = 0;
  for (uint64_t seed = 1; seed <= 12; ++seed) {
    const PlanInput input = random_input(seed);
    const auto plan = make_plan(input, {.effort = kEffort, .explain = false}).plan;
    if (!plan) continue;
    ++planned;
    EXPECT_GE(worst_attainment(input, *plan, 200), 0.99) << "seed " << seed;
  }
  EXPECT_GE(planned, 8);
}

TEST(Best, TakesNoMoreDevicesThanAnExhaustiveSearch) {
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    const PlanInput input = bench::small_case(seed);
    EXPECT_LE(std::ssize(quick_plan(input).plan.value().devices),
              bench::Exhaustive(input).fewest_devices().value());
  }
}

TEST(Best, IsDeterministic) {
  const PlanInput input = bench::small_case(3);
  EXPECT_EQ(quick_plan(input).plan.value(), quick_plan(input).plan.value());
}

// At half load, M/D/1 has 99% of its requests done within 4.34 service times.
TEST(Best, DrawsTheLineWhereQueueingTheoryDoes) {
  EXPECT_TRUE(quick_plan(single_server(47, 50)).plan);
  EXPECT_FALSE(make_plan(single_server(42, 50), {.effort = kEffort, .explain = false}).plan);
}

TEST(Best, ServesARareRequestWithNoTimeToWait) {
  EXPECT_TRUE(quick_plan(single_server(10.5, 0.1)).plan);
  EXPECT_TRUE(quick_plan(single_server(10, 0.1)).plan);
}

TEST(Best, SizesForThePercentile) {
  PlanInput input = single_server(50, 55, 4);
  input.models[0].percentile = 90;
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 1);
  input.models[0].percentile = 99.9;
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 2);
}

TEST(Best, SizesForATracesBursts) {
  PlanInput input = single_server(100, 20, 8);
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 1);
  // The same mean, as 30 requests at once. A device finishes 10 of them in time.
  for (int burst = 0; burst < 50; ++burst) {
    input.models[0].arrivals.insert(input.models[0].arrivals.end(), 30, from_seconds(1.5 * burst));
  }
  const Plan plan = quick_plan(input).plan.value();
  EXPECT_THAT(plan.devices.size(), ::testing::AnyOf(3, 4));
  EXPECT_GE(worst_attainment(input, plan, 73.51), 0.99);
}

TEST(Best, AllowsForInterferenceOnBothSides) {
  PlanInput input{.devices = {{.count = 4, .units = 2}}};
  for (const char* name : {"a", "b"}) add_model(input, name, 500, 85, 10, 0, {1}, 1);
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 1);
  input.interference.constant = 1.3;
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 2);
}

TEST(Best, KeepsWithinMemory) {
  PlanInput input{.devices = {{.count = 4, .units = 4, .memory_mib = 1000}}};
  for (const char* name : {"a", "b", "c", "d", "e"})
    add_model(input, name, 100, 1, 1, 1, {1, 4}, 8, 450);
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 3);
  EXPECT_EQ(device_lower_bound(input), 3);
}

TEST(Best, LeavesAScarceKindOfDeviceToTheModelThatNeedsIt) {
  PlanInput input{.devices = {{.name = "fast"}, {.name = "slow", .count = 3}}};
  for (const std::string name : {"tight", "bulk"}) {
    input.profiles.add({.model = name, .device = "fast", .latency_ms = 2});
    input.profiles.add({.model = name, .device = "slow", .latency_ms = 10});
  }
  input.models = {{"bulk", "bulk", 1000, 99, 400}, {"tight", "tight", 9, 99, 100}};
  const Plan plan = make_plan(input, {checked_options().check, kEffort}).plan.value();
  EXPECT_EQ(plan.devices[0].device, 0);
  EXPECT_THAT(plan.devices[0].slices[0].models,
              ::testing::Contains(::testing::Field(&Placement::model, "tight")));
  EXPECT_GE(worst_attainment(input, plan, 100), 0.99);
}

TEST(Best, ReturnsNothingThatItsCheckRejects) {
  const PlanInput input = single_server(100, 50, 4);
  const PlanCheck wants_two = [](const PlanInput&, const Plan& plan) {
    return std::map<std::string, double>{{"m", plan.devices.size() >= 2 ? 1 : 0.5}};
  };
  EXPECT_EQ(make_plan(input, {wants_two, kEffort}).plan.value().devices.size(), 2);
}

TEST(Obstacles, AnSloUnderOneBatchComesWithTheNearestThatWorks) {
  PlanInput input = single_server(5, 50);
  const Obstacle obstacle = quick_plan(input).obstacles.at(0);
  EXPECT_EQ(obstacle.kind, Obstacle::Kind::kSlo);
  EXPECT_THAT(obstacle.message, HasSubstr("one request takes 10 ms"));
  EXPECT_NEAR(obstacle.slo_ms.value(), 45.5, 2.5);
  input.models[0].slo_ms = obstacle.slo_ms;
  EXPECT_TRUE(quick_plan(input).plan);
}

TEST(Obstacles, TooFewDevicesComeWithACountAndARateThatWork) {
  PlanInput input = single_server(200, 250);
  const Obstacle obstacle = quick_plan(input).obstacles.at(0);
  EXPECT_EQ(obstacle.model, "m");
  EXPECT_EQ(obstacle.devices, 3);
  EXPECT_NEAR(obstacle.rate_factor.value(), 0.35, 0.03);
  input.models[0].rate *= *obstacle.rate_factor;
  EXPECT_TRUE(quick_plan(input).plan);
}

TEST(Obstacles, AnAbsurdRateIsAnsweredFromTheBound) {
  EXPECT_THAT(quick_plan(single_server(200, 1e9)).obstacles.at(0).message,
              HasSubstr("at least 9900000 devices"));
}

TEST(Obstacles, NameMemoryAndMissingSizes) {
  PlanInput input{.devices = {{.units = 4, .slice_sizes = {2}, .memory_mib = 100}}};
  add_model(input, "big", 100, 1, 1, 1, {2}, 1, 200);
  add_model(input, "odd", 100, 1, 1, 1, {3});
  const auto obstacles = quick_plan(input).obstacles;
  ASSERT_EQ(obstacles.size(), 2);
  EXPECT_EQ(obstacles[0].kind, Obstacle::Kind::kMemory);
  EXPECT_EQ(obstacles[1].kind, Obstacle::Kind::kNoProfile);
}

TEST(Pipelines, BudgetsFillEveryPathAndFavourTheHeavyStage) {
  PlanInput input{.devices = {{.count = 8, .units = 2}}};
  add_model(input, "heavy", std::nullopt, 0, 10, 8, {1, 2});
  add_model(input, "light", std::nullopt, 0, 1, 0.5, {1, 2});
  add_model(input, "side", std::nullopt, 0, 1, 0.5, {1, 2});
  input.pipelines = {{{.name = "p", .slo_ms = 150, .rate = 200},
                      {{"a", "heavy"}, {"b", "light", {0}}, {"c", "light", {0}}, {"d", "side"}}}};
  const Plan plan = quick_plan(input).plan.value();
  std::map<std::string, double> budgets;
  for (const auto& [name, slo_ms] : plan.budgets) budgets[name] = slo_ms;
  EXPECT_NEAR(budgets["p/heavy"] + budgets["p/light"], 150, 0.01);
  EXPECT_GT(budgets["p/heavy"], 100);
  EXPECT_NEAR(budgets["p/side"], 150, 0.01);
  EXPECT_NEAR(placed_rates(plan)["p/light"], 400, 1e-6);
  EXPECT_FALSE(placed_rates(plan).contains("heavy"));
  EXPECT_GE(worst_attainment(input, plan, 100), 0.99);

  input.pipelines[0].whole.slo_ms = 15;  // Enough for either stage, and not for both.
  EXPECT_THAT(make_plan(input, {.explain = false}).obstacles.at(0).message,
              HasSubstr("'p' cannot meet its SLO of 15 ms: one request takes 15.25"));
}

}  // namespace
}  // namespace cotenant::testing
