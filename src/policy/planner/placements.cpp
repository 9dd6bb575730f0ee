#include "policy/planner/placements.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "policy/arrangement.h"
#include "policy/planner/launching.h"
#include "policy/planner/sharing.h"
#include "util/error.h"

namespace cotenant::planner {

std::vector<Demand> demands_in(const PlanInput& input, const Plan& plan) {
  std::set<std::string> placed;
  for_each_placement(plan, [&](const Placement& placement) { placed.insert(placement.model); });
  std::vector<Demand> demands = demands_of(input, plan.budgets);
  std::erase_if(demands,
                [&](const Demand& d) { return d.only_a_stage && !placed.contains(d.name); });
  return demands;
}

bool knows_all(const std::vector<Demand>& demands, const Plan& plan) {
  bool known = true;
  for_each_placement(plan, [&](const Placement& placement) {
    known = known && std::ranges::count(demands, placement.model, &Demand::name) > 0;
  });
  return known;
}

int index_of(const std::vector<Demand>& demands, const std::string& name) {
  const auto found = std::ranges::find(demands, name, &Demand::name);
  check(found != demands.end(), "a plan names only models that exist");
  return static_cast<int>(found - demands.begin());
}

void place_the_rest(const PlanInput& input, Plan& plan) {
  const std::vector<Demand> demands = demands_of(input, {});
  std::set<std::string> placed;
  for_each_placement(plan, [&](const Placement& placement) { placed.insert(placement.model); });
  for (const Demand& demand : demands) {
    if (placed.contains(demand.name)) continue;
    if (plan.devices.empty()) plan.devices.push_back({0, {{{input.devices[0].units, 1}}}});
    Slice* best = nullptr;
    std::pair<bool, int> best_rank;  // Whether it runs there, and its cap there as a stage.
    for (DevicePlan& device : plan.devices) {
      const std::string& name = spec_of(input.devices, device.device).name;
      for (Slice& slice : device.slices) {
        std::pair rank(input.profiles.find(demand.profile, name, slice.size) != nullptr, 0);
        for (const Placement& other : slice.models) {
          if (demands[index_of(demands, other.model)].profile != demand.profile) continue;
          rank.second = std::max(rank.second, other.batch);
        }
        if (best == nullptr || rank > best_rank) best = &slice, best_rank = rank;
      }
    }
    check(best != nullptr, "a device in a plan has a slice");
    best->models.push_back({demand.name, std::max(1, best_rank.second), demand.stated_rate});
  }
}

const Curve* curve_in(const PlanInput& input, const std::vector<Demand>& demands,
                      const DevicePlan& device, const Slice& slice, const Placement& placement) {
  return input.profiles.find(demands[index_of(demands, placement.model)].profile,
                             spec_of(input.devices, device.device).name, slice.size);
}

double share_in(const Plan& plan, const Placement& placement) {
  double total = 0;
  int count = 0;
  for_each_placement(plan, [&](const Placement& other) {
    if (other.model == placement.model) total += other.rate, ++count;
  });
  return total > 0 ? placement.rate / total : 1.0 / count;
}

namespace {

double slowdown_in(const PlanInput& input, const std::vector<Demand>& demands,
                   const DevicePlan& device, const Slice& slice, const Placement& placement) {
  const DeviceSpec& spec = spec_of(input.devices, device.device);
  if (device.slices.size() == 1 || !slices_interfere(spec)) return 1;
  if (input.interference.none()) {
    return unmeasured_slowdown(input.interference, spec,
                               *curve_in(input, demands, device, slice, placement));
  }
  const auto pressure = [&](const Slice& on, const Placement& of) {
    const Curve* curve = curve_in(input, demands, device, on, of);
    return curve ? pressure_of(*curve, std::min(of.batch, curve->max_batch()))
                 : Pressure{.known = false};
  };
  std::vector<std::vector<Pressure>> neighbours;
  for (const Slice& other : device.slices) {
    if (&other == &slice) continue;
    auto& pressures = neighbours.emplace_back();
    for (const Placement& neighbour : other.models) pressures.push_back(pressure(other, neighbour));
  }
  return worst_slowdown(input.interference, pressure(slice, placement), neighbours);
}

LaunchQueue launches_in(const PlanInput& input, const std::vector<Demand>& demands,
                        const Plan& plan, const DevicePlan& device) {
  std::vector<LaunchLoad> slices;
  for (const Slice& slice : device.slices) {
    LaunchLoad& load = slices.emplace_back(slice.size.streams);
    for (const Placement& placement : slice.models) {
      const Curve* curve = curve_in(input, demands, device, slice, placement);
      if (curve == nullptr || curve->launch_ms() == 0) continue;
      const Demand& demand = demands[index_of(demands, placement.model)];
      const double batch_ms = BatchTimes(*curve, slice.size.streams).mean_ms(1);
      const double rate = demand.may_flood() ? slice.size.streams / batch_ms
                                             : demand.rate * share_in(plan, placement) / 1000;
      load.models.push_back({rate, batch_ms, curve->launch_ms()});
    }
  }
  return LaunchQueue(slices);
}

std::vector<SharedLoad> loads_in(const std::vector<Demand>& demands, const Plan& plan,
                                 const Slice& slice) {
  std::vector<SharedLoad> loads;
  for (const Placement& placement : slice.models) {
    const Demand& demand = demands[index_of(demands, placement.model)];
    loads.push_back({&demand, demand.rate * share_in(plan, placement)});
  }
  return loads;
}

int turn_taking_in(const PlanInput& input, const std::vector<Demand>& demands, const Plan& plan,
                   const DevicePlan& device) {
  const DeviceSpec& spec = spec_of(input.devices, device.device);
  if (spec.has_mps) return 1;
  std::vector<SharedLoad> loads;
  int streams = 0;
  for (const Slice& slice : device.slices) {
    std::ranges::copy(loads_in(demands, plan, slice), std::back_inserter(loads));
    streams += slice.size.streams;
  }
  return std::min(streams, turn_taking_slowdown(spec, engine_count(input, spec, loads)));
}

}  // namespace

std::vector<SliceType> slice_types_in(const PlanInput& input, const std::vector<Demand>& demands,
                                      const Plan& plan, const DevicePlan& device) {
  const LaunchQueue launches = launches_in(input, demands, plan, device);
  const DeviceSpec& spec = spec_of(input.devices, device.device);
  const int turn_taking = turn_taking_in(input, demands, plan, device);
  std::vector<SliceType> slice_types;
  for (const Slice& slice : device.slices) {
    const std::vector<StreamMates> mates =
        slice.size.streams > 1
            ? stream_mates(input, spec, slice.size, loads_in(demands, plan, slice))
            : std::vector<StreamMates>(slice.models.size());
    SliceType shape{.size = slice.size,
                    .preempts = can_preempt(spec, slice.size),
                    .costs = std::vector<BatchCosts>(demands.size())};
    for (const Placement& placement : slice.models) {
      const Curve* curve = curve_in(input, demands, device, slice, placement);
      if (curve == nullptr) continue;
      shape.is_gpu = is_on_gpu(spec, *curve);
      const BatchTimes times(
          *curve, slice.size.streams,
          {turn_taking * slowdown_in(input, demands, device, slice, placement),
           slice.size.own_worker ? 0 : launches.wait_ms(slice_types.size(), curve->launch_ms()),
           mates[&placement - slice.models.data()]});
      const int d = index_of(demands, placement.model);
      shape.costs[d] =
          BatchCosts(times, demands[d], 1e300, std::min(placement.batch, kLargestBatch));
    }
    slice_types.push_back(std::move(shape));
  }
  return slice_types;
}

SliceQueue queue_in(const std::vector<Demand>& demands, const Plan& plan, const Slice& slice,
                    const SliceType& shape) {
  SliceQueue queue(shape, 1e300);
  for (const Placement& placement : slice.models) {
    const int d = index_of(demands, placement.model);
    const double share = share_in(plan, placement);
    if (shape.costs[d] && share > 0) queue.force(d, demands[d], demands[d].rate * share);
  }
  return queue;
}

PlanBuilder::PlanBuilder(const std::vector<DeviceSpec>& devices, const std::vector<Demand>& demands)
    : demands_(demands), next_device_(devices.size()), placed_(demands.size()) {
  for (size_t spec = 1; spec < devices.size(); ++spec) {
    next_device_[spec] = next_device_[spec - 1] + devices[spec - 1].count;
  }
}

void PlanBuilder::add(int demand, int batch, double rate) {
  plan_.devices.back().slices.back().models.push_back({demands_[demand].name, batch, rate});
  placed_[demand] += rate;
}

Plan PlanBuilder::finish() && {
  for_each_placement(plan_, [&](Placement& placement) {
    const int d = index_of(demands_, placement.model);
    placement.rate = demands_[d].stated_rate * (placement.rate / placed_[d]);
  });
  for (DevicePlan& device : plan_.devices) {
    std::ranges::stable_sort(device.slices, std::greater(),
                             [](const Slice& slice) { return slice.size.units; });
  }
  std::ranges::sort(plan_.devices, {}, &DevicePlan::device);
  return std::move(plan_);
}

}  // namespace cotenant::planner
