#pragma once

#include <string>
#include <vector>

#include "sim/node/simulation.h"

// A check of how much a job gets of a device whose slices are all busy, under the `slo` policy.
namespace cotenant::sim {

// One model, on a slice of its own.
struct BusySlice {
  SliceSize size;
  double slo_ms = 100;
  double first_ms = 10;  // A batch takes this, and `further_ms` for each further row.
  int cap = 1;
  double further_ms = 0;
};

struct BusyDeviceResult {
  double attainment = 1;  // Of the worst model.
  double speed = 0;       // The job's, over its speed alone on the whole device.
  double of_idle = 0;     // That speed over the device's idle capacity.
};

class BusyDevice {
 public:
  static constexpr double kLoad = 0.7;

  // Each model gets kLoad of the highest rate at which it is 99% on time, which is the most that
  // a true plan could promise. The slices fill the device.
  BusyDevice(DeviceKind kind, const std::vector<BusySlice>& slices, Duration length);

  // The fraction of the units' time that inference alone leaves idle. Batches shrink to fill their
  // slice's time, so a slice is taken to have at least 1 - kLoad to spare.
  double idle_capacity() const { return idle_capacity_; }

  // Beside a job that cannot be restarted. With `steps`, each model's rate is multiplied by theirs.
  BusyDeviceResult run(const DeviceModel& model, uint64_t seed,
                       const std::vector<RateStep>& steps = {}) const;
  double attainment_alone(uint64_t seed, const std::vector<RateStep>& steps) const;

 private:
  Settings settings_for(uint64_t seed, const std::vector<RateStep>& steps) const;

  PlanInput input_;
  Plan plan_;
  Duration length_;
  double idle_capacity_ = 0;
};

}  // namespace cotenant::sim
