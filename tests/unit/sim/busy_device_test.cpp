#include "sim/node/busy_device.h"

#include <gtest/gtest.h>

namespace cotenant::sim {
namespace {

const std::vector<BusySlice> kThreeSlices = {
    {{2, 1}, 100, 10}, {{2, 2}, 200, 25}, {{2, 1}, 150, 12, 8, 6}};

void expect_most_of_the_idle_capacity(const BusyDevice& device, const DeviceModel& model) {
  const BusyDeviceResult result = device.run(model, 1);
  EXPECT_GE(result.attainment, 0.99) << model.slowdown;
  EXPECT_GE(result.of_idle, 0.7) << model.slowdown;
}

TEST(BusyDevice, AJobGetsMostOfWhatBusySlicesLeaveOfTheirCores) {
  const BusyDevice device(DeviceKind::kCpu, kThreeSlices, std::chrono::seconds(60));
  for (const double slowdown : {1.03, 2.0}) {
    expect_most_of_the_idle_capacity(device, {.slowdown = slowdown,
                                              .scaling = 1,
                                              .speed_beside_inference = 0,
                                              .restart_cost = Duration(0)});
  }
}

TEST(BusyDevice, NoJobThatHarmsOnlyItsOwnCoresIsStarvedOrCostsAnSlo) {
  const BusyDevice device(DeviceKind::kCpu, kThreeSlices, std::chrono::seconds(60));
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    Random random(seed);
    const BusyDeviceResult result = device.run({.slowdown = 1 + 9 * random.uniform(),
                                                .scaling = 1,
                                                .speed_beside_inference = random.uniform() / 2,
                                                .restart_cost = Duration(0)},
                                               seed);
    EXPECT_GE(result.attainment, 0.99) << seed;
    EXPECT_GE(result.of_idle, 0.5) << seed;
  }
}

TEST(BusyDevice, AJobGetsMostOfWhatBusySlicesLeaveOfAGpu) {
  const BusyDevice device(DeviceKind::kModelled, kThreeSlices, std::chrono::seconds(60));
  for (const double slowdown : {1.15, 1.6}) {
    expect_most_of_the_idle_capacity(device, {.slowdown = slowdown});
  }
}

TEST(BusyDevice, AJobThatSlowsOtherCoresIsPausedAllTheSame) {
  const BusyDevice device(DeviceKind::kCpu, kThreeSlices, std::chrono::seconds(60));
  const DeviceModel hog{
      .slowdown = 4, .remote_slowdown = 3, .scaling = 1, .restart_cost = Duration(0)};
  EXPECT_GE(device.run(hog, 1).attainment, 0.99);
}

}  // namespace
}  // namespace cotenant::sim
