#include "sim/model/device_model.h"

#include <algorithm>
#include <cmath>

namespace cotenant::sim {

double DeviceModel::training_speed(double share, double awake, double inference_load) const {
  if (share <= 0) return 0;
  const double hindered = std::clamp(inference_load, 0.0, 1.0) * (1 - speed_beside_inference);
  return std::pow(share, scaling) * awake * (1 - hindered);
}

double DeviceModel::most_pressure(double allowed) const {
  if (allowed >= slowdown) return 1;
  return allowed <= 1 ? 0 : (allowed - 1) / (slowdown - 1);
}

}  // namespace cotenant::sim
