#include <gtest/gtest.h>

#include "fixtures.h"

namespace cotenant::testing {
namespace {

// The worked example of the Nexus paper (Shen et al., SOSP 2019).
PlanInput nexus_example() {
  PlanInput input{.devices = {{.count = 8}}, .policy = "sbp"};
  const std::map<std::string, std::vector<double>> latencies = {
      {"A", {50, 75, 100}}, {"B", {50, 90, 125}}, {"C", {60, 95, 125}}};
  for (const auto& [name, ms] : latencies) {
    for (int i = 0; i < 3; ++i)
      input.profiles.add({.model = name, .batch = 4 << i, .latency_ms = ms[i]});
  }
  input.models = {{"A", "A", 200, 99, 64}, {"B", "B", 250, 99, 32}, {"C", "C", 250, 99, 32}};
  return input;
}

TEST(Sbp, MergesLeftoversWhoseBatchesFitOneRound) {
  const Plan plan = quick_plan(nexus_example()).plan.value();
  ASSERT_EQ(plan.devices.size(), 2);
  // A's round is 125 ms. Its batch of 8 takes 75, which leaves room for B's 4 and not for C's.
  EXPECT_EQ(plan.devices[0].slices[0].models, (std::vector<Placement>{{"A", 8, 64}, {"B", 4, 32}}));
}

TEST(Sbp, SaturatesDevicesAtTheLargestBatchWithinHalfTheSlo) {
  PlanInput input = nexus_example();
  input.models = {{"A", "A", 200, 99, 384}};
  const Plan plan = quick_plan(input).plan.value();
  ASSERT_EQ(plan.devices.size(), 3);
  EXPECT_EQ(plan.devices[1].slices[0].models[0].batch, 16);
  EXPECT_NEAR(plan.devices[1].slices[0].models[0].rate, 160, 1e-6);
  EXPECT_NEAR(plan.devices[2].slices[0].models[0].rate, 64, 1e-6);
}

// Models that gain nothing from more than half a device.
PlanInput flat_models(const std::string& policy, const std::vector<double>& rates) {
  PlanInput input{.devices = {{.count = 8, .units = 100, .max_slices = 2}}, .policy = policy};
  for (const double rate : rates) {
    add_model(input, "m" + std::to_string(input.models.size()), 100, rate, 10, 0, {50, 100}, 1);
  }
  return input;
}

TEST(Elastic, CutsARateIntoSharesAtTheKnee) {
  const Plan plan = quick_plan(flat_models("elastic", {170})).plan.value();
  ASSERT_EQ(plan.devices.size(), 1);
  ASSERT_EQ(plan.devices[0].slices.size(), 2);
  EXPECT_NEAR(plan.devices[0].slices[0].models[0].rate, 100 / 1.1, 1e-6);
  EXPECT_EQ(quick_plan(flat_models("sbp", {170})).plan.value().devices.size(), 2);
}

TEST(Elastic, MergesUpToThreeModelsInTime) {
  const Plan plan = quick_plan(flat_models("elastic", {15, 15, 15, 15})).plan.value();
  ASSERT_EQ(plan.devices.size(), 1);
  EXPECT_EQ(plan.devices[0].slices.at(0).models.size(), 3);
  EXPECT_EQ(plan.devices[0].slices.at(1).models.size(), 1);
}

TEST(Elastic, TurnsAwayANeighbourThatWouldMakeTheResidentLate) {
  PlanInput input = flat_models("elastic", {10, 60});
  input.models[0].slo_ms = 23;  // Enough for two batches, unless they are slowed.
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 1);
  input.interference.constant = 1.2;
  EXPECT_EQ(quick_plan(input).plan.value().devices.size(), 2);
}

TEST(Gslice, GivesEachModelTheSmallestShareOfItsOwn) {
  const Plan plan = quick_plan(flat_models("gslice", {5, 5, 5})).plan.value();
  ASSERT_EQ(plan.devices.size(), 2);
  for (const DevicePlan& device : plan.devices) {
    for (const Slice& slice : device.slices) {
      EXPECT_EQ(slice.size.units, 50);
      EXPECT_EQ(slice.models.size(), 1);
    }
  }
}

TEST(Turns, UsesWholeDevicesWhateverTheSlos) {
  PlanInput input = flat_models("turns", {500, 500});
  input.devices[0].count = 1;
  const Plan plan = quick_plan(input).plan.value();
  EXPECT_EQ(plan.devices.at(0).slices,
            (std::vector<Slice>{{{100, 1}, {{"m0", 1, 500}, {"m1", 1, 500}}}}));
}

}  // namespace
}  // namespace cotenant::testing
