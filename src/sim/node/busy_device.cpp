#include "sim/node/busy_device.h"

#include <algorithm>

namespace cotenant::sim {
namespace {

constexpr double kBatchJitter = 0.05;
constexpr double kRequestsForRate = 10'000;

void add_busy_slice(const BusySlice& slice, double rate, PlanInput& input, Plan& plan) {
  const std::string name = "m" + std::to_string(input.models.size());
  for (const int rows : {1, slice.cap}) {
    input.profiles.add({.model = name,
                        .size = slice.size,
                        .batch = rows,
                        .latency_ms = slice.first_ms + (rows - 1) * slice.further_ms});
  }
  input.models.push_back({.name = name, .profile = name, .slo_ms = slice.slo_ms, .rate = rate});
  input.devices.front().units += slice.size.units;
  plan.devices.front().slices.push_back({slice.size, {{name, slice.cap, rate}}});
}

double worst_attainment(const Results& results) {
  double worst = 1;
  for (const auto& [name, model] : results.models) worst = std::min(worst, model.attainment());
  return worst;
}

}  // namespace

BusyDevice::BusyDevice(DeviceKind kind, const std::vector<BusySlice>& slices, Duration length)
    : input_{.devices = {{.kind = kind, .units = 0}}}, plan_{.devices = {{}}}, length_(length) {
  const PlanInput empty = input_;
  for (const BusySlice& slice : slices) {
    const double capacity = 1000.0 * slice.size.streams * slice.cap /
                            (slice.first_ms + (slice.cap - 1) * slice.further_ms);
    PlanInput alone = empty;
    Plan plan{.devices = {{}}};
    add_busy_slice(slice, capacity, alone, plan);
    Settings settings{.length = std::min(length, from_seconds(kRequestsForRate / capacity)),
                      .jitter = kBatchJitter};
    settings.load = kLoad * highest_load(alone, plan, settings);
    Duration busy{0};
    settings.on_batch = [&](const Batch& batch, Time now, const Scheduler& /*scheduler*/) {
      busy += now - batch.started;
    };
    simulate(alone, plan, settings);
    const double idle = 1 - to_ms(busy) / to_ms(settings.length) / slice.size.streams;
    idle_capacity_ += std::max(idle, 1 - kLoad) * slice.size.units;
    add_busy_slice(slice, settings.load * capacity, input_, plan_);
  }
  idle_capacity_ /= input_.devices.front().units;
}

Settings BusyDevice::settings_for(uint64_t seed, const std::vector<RateStep>& steps) const {
  Settings settings{.length = length_, .seed = seed, .jitter = kBatchJitter};
  for (const ModelSpec& spec : input_.models) {
    for (RateStep step : steps) {
      step.rate *= spec.rate;
      settings.steps[spec.name].push_back(step);
    }
  }
  return settings;
}

double BusyDevice::attainment_alone(uint64_t seed, const std::vector<RateStep>& steps) const {
  return worst_attainment(simulate(input_, plan_, settings_for(seed, steps)));
}

BusyDeviceResult BusyDevice::run(const DeviceModel& model, uint64_t seed,
                                 const std::vector<RateStep>& steps) const {
  const bool on_cores = input_.devices.front().kind == DeviceKind::kCpu;
  Settings settings = settings_for(seed, steps);
  settings.jobs = {{.name = "job"}};
  settings.device = model;
  // A restart that would take the whole run is never tried.
  settings.governor = {.share_is_placed = on_cores,
                       .restart_cost = on_cores ? Duration::zero() : length_,
                       .pause_delay = model.pause_delay};
  const Results results = simulate(input_, plan_, settings);
  const double speed = results.jobs.at("job").speed;
  return {worst_attainment(results), speed, speed / idle_capacity_};
}

}  // namespace cotenant::sim
