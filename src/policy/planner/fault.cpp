#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "policy/arrangement.h"
#include "policy/planner/device_space.h"
#include "policy/planner/forecast.h"
#include "policy/planner/placements.h"
#include "policy/planner/sharing.h"
#include "util/text.h"

namespace cotenant {
namespace {

using namespace planner;
using Fault = std::optional<std::string>;

Fault placement_fault(const PlanInput& input, const std::vector<Demand>& demands,
                      const DevicePlan& device, const Slice& slice, const Placement& placement) {
  const std::string& name = placement.model;
  const auto demand = std::ranges::find(demands, name, &Demand::name);
  if (demand == demands.end()) {
    std::vector<std::string> known(demands.size());
    std::ranges::transform(demands, known.begin(), &Demand::name);
    return fmt::format("the configuration has no model '{}'{}", name, suggestion(name, known));
  }
  if (std::ranges::count(slice.models, name, &Placement::model) > 1) {
    return fmt::format("'{}' is on one slice twice", name);
  }
  const Curve* curve = curve_in(input, demands, device, slice, placement);
  if (curve == nullptr) {
    return fmt::format("'{}' has no profile for {} units and {} streams", name, slice.size.units,
                       slice.size.streams);
  }
  const int most =
      std::min(curve->max_batch(), demand->max_batch > 0 ? demand->max_batch : 1 << 30);
  if (placement.batch < 1 || placement.batch > most) {
    return fmt::format("'{}' has a batch of {}, but its profile and max_batch allow 1 to {}", name,
                       placement.batch, most);
  }
  return std::nullopt;
}

Fault arrangement_fault(const DeviceSpec& spec, const std::vector<Slice>& slices, int engines) {
  int workers = 0;
  for (const Slice& slice : slices) {
    if (slice.size.own_worker != slices[0].size.own_worker) {
      return "either all of its slices have `own_worker`, or none";
    }
    if (slice.size.own_worker && !spec.has_mps) return "`own_worker` needs MPS, which it lacks";
    if (!allows(spec, slice.size) ||
        (spec.max_slices != 1 && most_slices(spec) == 1 && slices.size() > 1)) {
      return fmt::format("its slices are not those of `arrangement: {}`",
                         name_of(spec.arrangement));
    }
    if (worker_memory_mib(spec, slice.size, engines) > 0) workers += engines;
  }
  if (workers <= kMostOwnWorkers) return std::nullopt;
  return fmt::format("its slices may need {} workers, and a GPU has at most {}", workers,
                     kMostOwnWorkers);
}

Fault device_fault(const PlanInput& input, const std::vector<Demand>& demands,
                   const DevicePlan& device) {
  const DeviceSpec& spec = spec_of(input.devices, device.device);
  const int engines = engine_count(input, spec, whole_loads(demands));
  if (Fault fault = arrangement_fault(spec, device.slices, engines)) return fault;
  DeviceSpace room(spec);
  double device_mib = 0;
  for (const Slice& slice : device.slices) {
    if (!room.fits(slice.size.units)) {
      return fmt::format("it cannot have a slice of {} units{}", slice.size.units,
                         room.untouched() ? "" : " beside those before it");
    }
    room.take(slice.size.units);
    if (slice.models.empty()) return "a slice has no models";
    std::map<const Curve*, double> sessions_mib;  // A model shares one with its stages.
    for (const Placement& placement : slice.models) {
      if (Fault fault = placement_fault(input, demands, device, slice, placement)) return fault;
      const Curve* curve = curve_in(input, demands, device, slice, placement);
      double& session_mib = sessions_mib[curve];
      session_mib = std::max(session_mib, curve->memory_mib(placement.batch).value_or(0));
    }
    double slice_mib = worker_memory_mib(spec, slice.size, engines);
    for (const auto& [curve, mib] : sessions_mib) slice_mib += mib;
    device_mib += slice_mib;
    const double limit = room.slice_memory_mib(slice.size.units);
    if (slice_mib > limit * (1 + 1e-9)) {
      return fmt::format("a slice's models need {:g} MiB of its {:g}", slice_mib, limit);
    }
  }
  if (spec.memory_mib && device_mib > *spec.memory_mib * (1 + 1e-9)) {
    return fmt::format("its models need {:g} MiB of its {:g}", device_mib, *spec.memory_mib);
  }
  return std::nullopt;
}

}  // namespace

Fault plan_fault(const PlanInput& input, const Plan& plan) {
  const std::vector<Demand> demands = demands_in(input, plan);
  const int count = device_count(input.devices);
  std::set<int> seen;
  for (const DevicePlan& device : plan.devices) {
    if (device.device < 0 || device.device >= count) {
      return fmt::format("it uses device {}, but the configuration's are numbered 0 to {}",
                         device.device, count - 1);
    }
    if (!seen.insert(device.device).second)
      return fmt::format("device {} is there twice", device.device);
    if (const Fault fault = device_fault(input, demands, device)) {
      return fmt::format("device {}: {}", device.device, *fault);
    }
  }
  std::set<std::string> placed;
  for_each_placement(plan, [&](const Placement& placement) { placed.insert(placement.model); });
  for (const Demand& demand : demands) {
    if (!placed.contains(demand.name)) return fmt::format("it has no place for '{}'", demand.name);
  }
  for (const StageBudget& budget : plan.budgets) {
    const auto stage = std::ranges::find(demands, budget.model, &Demand::name);
    if (stage == demands.end() || stage->owner == stage->name) {
      return fmt::format("it has a budget for '{}', which is no pipeline's stage", budget.model);
    }
  }
  return std::nullopt;
}

}  // namespace cotenant
