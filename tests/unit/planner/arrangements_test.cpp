#include "policy/planner/arrangements.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "config/profile_csv.h"
#include "gpu_cases.h"
#include "policy/arrangement.h"
#include "policy/live_cost.h"
#include "policy/planner/forecast.h"
#include "policy/planner/sharing.h"
#include "sim/node/simulation.h"
#include "traffic_cases.h"

namespace cotenant::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Optional;
using enum Arrangement;

constexpr uint64_t kSeeds = 2;  // Odd ones are launch-bound, and even ones captured.
constexpr std::array kFixed = {kTurns, kStreams, kGreen, kMps};

std::optional<Plan> arrange(const PlanInput& input) {
  return make_plan(input, {.effort = kQuickEffort, .explain = false}).plan;
}

// Zero if there is no plan at any rate.
double promised_scale(const PlanInput& input) {
  double held = 0;
  for (double low = 5, high = 5000; high > 1.06 * low;) {
    const double middle = std::sqrt(low * high);
    if (arrange(at_scale(input, middle))) {
      held = low = middle;
    } else {
      high = middle;
    }
  }
  return held;
}

Arrangement arrangement_in(const PlanInput& input, const Plan& plan) {
  return arrangement_of(input.devices.at(0), plan.devices.at(0).slices);
}

sim::Results run_requests(const PlanInput& input, const Plan& plan) {
  double rate = 0;
  for (const ModelSpec& model : input.models) rate += model.rate;
  sim::Settings settings;
  settings.length = from_seconds(20'000 / rate);
  return sim::simulate(input, plan, settings);
}

double least_on_time(const PlanInput& input, const Plan& plan) {
  double least = 1;
  for (const auto& [name, model] : run_requests(input, plan).models) {
    least = std::min(least, model.attainment());
  }
  return least;
}

// With about the launch times that these networks had on an H100.
PlanInput three_networks(double slo_ms, bool are_captured = false) {
  return one_gpu({{"resnet", slo_ms, 1, 3, 1, 0.15, are_captured},
                  {"densenet", slo_ms, 1, 7, 2, 0.2, are_captured},
                  {"mobilenet", slo_ms, 1, 2.5, 0.7, 0.08, are_captured}});
}

void expect_auto_to_keep_up(const PlanInput& input, std::span<const Arrangement> fixed) {
  for (const Arrangement arrangement : fixed) {
    SCOPED_TRACE(name_of(arrangement));
    const double scale = promised_scale(arranged(input, arrangement));
    if (scale == 0) continue;
    const PlanInput full = at_scale(input, scale);
    const Plan plan = arrange(arranged(full, arrangement)).value();
    EXPECT_EQ(arrangement_in(arranged(full, arrangement), plan), arrangement);
    EXPECT_EQ(plan_fault(arranged(full, arrangement), plan), std::nullopt);
    const std::optional<Plan> chosen = arrange(full);
    ASSERT_TRUE(chosen) << "at " << scale;
    EXPECT_EQ(plan_fault(full, *chosen), std::nullopt);
    EXPECT_GE(least_on_time(arranged(full, arrangement), plan), 0.99) << "at " << scale;
    EXPECT_GE(least_on_time(full, *chosen), 0.99) << "at " << scale;
  }
}

TEST(Arrangements, AutoHoldsWhateverAFixedOneHolds) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    expect_auto_to_keep_up(random_gpu(seed, seed % 2 == 0), kFixed);
  }
}

TEST(Arrangements, AutoHoldsWhateverAFixedOneHoldsOnAnA100) {
  const std::filesystem::path file = "../shared/data/a100/profiles.csv";
  if (!std::filesystem::exists(file)) GTEST_SKIP() << file << " is absent";
  PlanInput input{.devices = {{.kind = DeviceKind::kA100Mig, .units = 7}},
                  .profiles = read_profiles(file)};
  for (const double slo_ms : {35, 100}) {
    input.models.clear();
    for (const std::string name : {"resnet50", "densenet121", "mobilenetv2"}) {
      input.models.push_back({name, name, slo_ms, 99, 1});
    }
    ASSERT_GT(promised_scale(input), 0);
    expect_auto_to_keep_up(input, std::span(kFixed).first(3));
  }
}

TEST(Arrangements, ThePromiseIsAtLeastThreeQuartersOfWhatItsPlanHolds) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    const PlanInput input = random_gpu(seed, seed % 2 == 0);
    const double scale = promised_scale(input);
    const Plan plan = arrange(at_scale(input, scale)).value();
    EXPECT_LT(least_on_time(at_scale(input, scale / 0.75), plan), 0.99) << seed;
  }
}

TEST(Arrangements, LaunchBoundModelsUnderATightSloGetAWorkerForEachSlice) {
  PlanInput input = three_networks(18);
  const double scale = promised_scale(input);
  EXPECT_EQ(arrangement_in(input, arrange(at_scale(input, scale)).value()), kMps);
  EXPECT_GT(scale, 2 * promised_scale(arranged(input, kTurns)));
  const std::vector<ArrangementForecast> forecasts = forecast_arrangements(input);
  ASSERT_EQ(forecasts.size(), 4U);
  EXPECT_NEAR(forecasts[3].rate_factor / scale, 1, 0.3);
  EXPECT_LT(forecasts[0].rate_factor, scale / 2);

  input.devices[0].has_mps = false;
  EXPECT_FALSE(arrange(at_scale(input, scale)));
}

TEST(Arrangements, TakingTurnsGetsCreditForBatchesThatGrowWithTheLoad) {
  const PlanInput input = arranged(three_networks(30), kTurns);
  const double scale = promised_scale(input);
  const Plan plan = arrange(at_scale(input, scale)).value();
  EXPECT_LT(least_on_time(at_scale(input, scale / 0.75), plan), 0.99);
  for (const double part : {0.03, 0.1, 0.3, 1.0}) {
    EXPECT_GE(plan_headroom(at_scale(input, part * scale / 1.1), plan), 1) << part;
    EXPECT_GE(least_on_time(at_scale(input, part * scale), plan), 0.99) << part;
  }
}

TEST(Arrangements, CapturedModelsGetNoWorkersOfTheirOwnUnlessOneLosesItsGraphs) {
  PlanInput input = three_networks(22, true);
  EXPECT_EQ(forecast_arrangements(input).size(), 3U);
  EXPECT_EQ(arrangement_in(input, arrange(input).value()), kTurns) << "at a light load";
  std::vector<ProfileRow> rows = input.profiles.rows();
  for (ProfileRow& row : rows) row = without_graph(row);
  input.profiles = input.profiles.with_rows(rows);
  EXPECT_EQ(arrangement_in(input, arrange(at_scale(input, promised_scale(input))).value()), kMps);
}

TEST(Arrangements, ASlicesWorkerTakesMemoryAndAPlaceAmongMpssClients) {
  PlanInput input = at_scale(arranged(three_networks(18), kMps), 700);
  const Plan plan = arrange(input).value();
  input.devices[0].memory_mib = 2 * kGpuContextMib;
  EXPECT_THAT(plan_fault(input, plan), Optional(HasSubstr("MiB of its 2048")));
  EXPECT_FALSE(arrange(input));

  PlanInput many = arranged(three_networks(22), kMps);
  many.devices[0].units = 16;
  many.engines = {{"resnet", "onnx"}, {"densenet", "torch"}};
  const Plan eight{{{0, std::vector(8, Slice{{2, 1, true}, {{"resnet"}}})}}};
  EXPECT_THAT(plan_fault(many, eight), Optional(HasSubstr("16 workers")));
}

TEST(Arrangements, ASavedPlanMustBeOfOneKindAndOfTheFixedOne) {
  PlanInput input = three_networks(100);
  Plan plan{{{0, {{{5, 1}, {{"resnet"}, {"densenet"}}}, {{5, 1, true}, {{"mobilenet"}}}}}}};
  EXPECT_THAT(plan_fault(input, plan), Optional(HasSubstr("all of its slices")));
  plan.devices[0].slices[0].size.own_worker = true;
  EXPECT_EQ(plan_fault(input, plan), std::nullopt);
  EXPECT_THAT(plan_fault(arranged(input, kGreen), plan), Optional(HasSubstr("arrangement: green")));
  input.devices[0].has_mps = false;
  EXPECT_THAT(plan_fault(input, plan), Optional(HasSubstr("needs MPS")));
}

TEST(Arrangements, PublishedPoliciesKeepToAFixedOne) {
  for (const std::string policy : {"elastic", "sbp", "gslice", "turns"}) {
    PlanInput input = at_scale(arranged(three_networks(100), kMps), 50);
    input.policy = policy;
    const Plan plan = arrange(input).value();
    EXPECT_EQ(arrangement_in(input, plan), kMps) << policy;
    EXPECT_EQ(plan_fault(input, plan), std::nullopt) << policy;
  }
}

// Both by the planner and by the simulator, which the two results are.
std::pair<double, double> tails_ms(const PlanInput& input, const Plan& plan) {
  return {forecast(input, plan).at(0).tail_ms,
          run_requests(input, plan).models.at(input.models.at(0).name).p99_ms};
}

TEST(Sharing, ALightModelIsSlowedByHeavyOnesOnOtherStreams) {
  const GpuModel light{"light", 1000, 20, 1, 4, 0.01, true};
  const Plan plan{{{0, {{{15, 3}, {{"light"}, {"other"}}}}}}};
  const auto [planned, simulated] =
      tails_ms(one_gpu({light, {"other", 1000, 150, 1, 4, 0.01, true}}), plan);
  const auto [planned_beside, simulated_beside] =
      tails_ms(one_gpu({light, {"other", 1000, 150, 1, 0, 4, true}}), plan);
  EXPECT_GT(planned_beside, 1.5 * planned);
  EXPECT_GT(simulated_beside, 1.5 * simulated);
}

TEST(Sharing, ARequestThatCanJoinAWaitingBatchIsNotSentToASmallerSlice) {
  const PlanInput input = at_scale(three_networks(18), 778);
  const Plan plan{
      {{0,
        {{{7, 1, true}, {{"densenet", 21, 752}}},
         {{2, 1, true}, {{"mobilenet", 18, 734}}},
         {{2, 1, true}, {{"resnet", 5, 364}}},
         {{2, 1, true}, {{"resnet", 5, 363}}},
         {{2, 1, true}, {{"mobilenet", 7, 44}, {"resnet", 3, 51}, {"densenet", 1, 26}}}}}}};
  EXPECT_GE(least_on_time(input, plan), 0.985);
}

Plan two_slices(bool own_workers) {
  return {{{0, {{{7, 1, own_workers}, {{"a"}}}, {{7, 1, own_workers}, {{"b"}}}}}}};
}

TEST(Sharing, OnlyTheSlicesOfOneWorkerWaitForEachOthersLaunches) {
  PlanInput input = one_gpu({{"a", 1000, 10, 1}, {"b", 1000, 60, 12}});
  const auto [planned, simulated] = tails_ms(input, two_slices(false));
  const auto [planned_apart, simulated_apart] = tails_ms(input, two_slices(true));
  EXPECT_GT(std::min(planned, simulated), 8);
  EXPECT_LT(std::max(planned_apart, simulated_apart), 4);
}

TEST(Sharing, EachGpuHasItsOwnWorkerToLaunch) {
  PlanInput input = one_gpu({{"a", 1000, 10, 1}, {"b", 1000, 60, 12}});
  input.devices[0].count = 2;
  const auto [planned, simulated] =
      tails_ms(input, {{{0, {{{15, 1}, {{"a"}}}}}, {1, {{{15, 1}, {{"b"}}}}}}});
  EXPECT_LT(std::max(planned, simulated), 3);
}

PlanInput two_captured_models() {
  return one_gpu({{"a", 1000, 1, 1, 5, 0.01, true}, {"b", 1000, 120, 1, 5, 0.01, true}});
}

TEST(Sharing, TwoEnginesTakeTurnsWithoutMps) {
  PlanInput input = two_captured_models();
  input.engines = {{"a", "onnx"}, {"b", "torch"}};
  const auto [planned, simulated] = tails_ms(input, two_slices(false));
  input.devices[0].has_mps = false;
  const auto [planned_without, simulated_without] = tails_ms(input, two_slices(false));
  EXPECT_GT(planned_without, 1.7 * planned);
  EXPECT_GT(simulated_without, 1.7 * simulated);
  input.engines["a"] = "torch";
  EXPECT_EQ(tails_ms(input, two_slices(false)), std::pair(planned, simulated));
}

TEST(Sharing, AnEngineThatIsNotOnTheGpuTakesNoTurnThere) {
  PlanInput input = two_captured_models();
  input.devices[0].name = "gpu";
  input.profiles.add({.model = "tokenise", .device = "cpu", .latency_ms = 1});
  input.models.push_back({"tokenise", "tokenise", 1000, 99, 1});
  input.engines = {{"a", "onnx"}, {"b", "python/b"}, {"tokenise", "python/tokenise"}};
  const std::vector<planner::Demand> demands = planner::demands_of(input, {});
  EXPECT_EQ(planner::engine_count(input, input.devices[0], planner::whole_loads(demands)), 2);
}

TEST(Sharing, SlicesThatWereProfiledAloneAreTakenToInterfere) {
  PlanInput input = two_captured_models();
  const auto [planned, simulated] = tails_ms(input, two_slices(false));
  input.interference.assumed = 1.2;
  EXPECT_EQ(tails_ms(input, two_slices(false)), std::pair(planned, simulated));
  std::vector<ProfileRow> rows = input.profiles.rows();
  for (ProfileRow& row : rows) row.neighbours = 0;
  input.profiles = input.profiles.with_rows(rows);
  const auto [planned_alone, simulated_alone] = tails_ms(input, two_slices(false));
  EXPECT_GT(planned_alone, 1.15 * planned);
  EXPECT_GT(simulated_alone, 1.1 * simulated);
}

}  // namespace
}  // namespace cotenant::testing
