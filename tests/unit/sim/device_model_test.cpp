#include "sim/model/device_model.h"

#include <gtest/gtest.h>

namespace cotenant::sim {
namespace {

TEST(DeviceModel, DefaultsFollowGpuColosFigure) {
  constexpr double kAloneMs = 72.5;
  for (const auto& [share, ms] : {std::pair{0.2, 76.3}, {0.5, 84.4}, {0.9, 92.0}}) {
    EXPECT_NEAR(kAloneMs * DeviceModel().inference_slowdown(share), ms, 0.02 * ms);
  }
}

TEST(DeviceModel, MostPressureInvertsTheSlowdown) {
  const DeviceModel model{.slowdown = 2};
  EXPECT_DOUBLE_EQ(model.most_pressure(model.inference_slowdown(0.5, 0.5)), 0.25);
  EXPECT_EQ(model.most_pressure(0.9), 0);
  EXPECT_EQ(model.most_pressure(3), 1);
}

TEST(DeviceModel, TrainingLosesToShareSleepAndInference) {
  const DeviceModel model{.scaling = 0.5, .speed_beside_inference = 0.2};
  EXPECT_DOUBLE_EQ(model.training_speed(1, 1, 0), 1);
  EXPECT_DOUBLE_EQ(model.training_speed(0.25, 0.5, 0.5), 0.5 * 0.5 * 0.6);
}

}  // namespace
}  // namespace cotenant::sim
