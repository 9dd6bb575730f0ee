#include "policy/replanning/plan_change.h"

#include <algorithm>
#include <utility>

#include "policy/planner/forecast.h"
#include "policy/planner/placements.h"
#include "policy/request_mix.h"

namespace cotenant {
namespace {

using planner::for_each_placement;

// Under overload. It takes less to move to more streams than back, so that plans do not flap.
constexpr double kBetter = 1.01;
constexpr double kClearlyBetter = 1.1;

ByName rates_of(const Plan& plan) {
  ByName rates;
  for_each_placement(plan, [&](const Placement& place) { rates[place.model] += place.rate; });
  return rates;
}

// Fewer devices free more for training, and so do fewer streams, which finish sooner.
std::pair<size_t, int> footprint(const Plan& plan) {
  int streams = 0;
  for (const DevicePlan& device : plan.devices) {
    for (const Slice& slice : device.slices) streams += slice.size.streams;
  }
  return {plan.devices.size(), streams};
}

// `current` less its models that have changed or that `fresh` lacks.
Plan what_stays(Plan current, const Plan& fresh, const std::set<std::string>& changed) {
  const ByName wanted = rates_of(fresh);
  for (DevicePlan& device : current.devices) {
    for (Slice& slice : device.slices) {
      std::erase_if(slice.models, [&](const Placement& place) {
        return !wanted.contains(place.model) || changed.contains(place.model);
      });
    }
    std::erase_if(device.slices, [](const Slice& slice) { return slice.models.empty(); });
  }
  std::erase_if(current.devices, [](const DevicePlan& device) { return device.slices.empty(); });
  current.budgets = fresh.budgets;
  return current;
}

// The ways to add a placement to a plan: on a slice of its size, or on a new one.
std::vector<Plan> ways_to_add(const Plan& plan, const Placement& place, SliceSize size,
                              const std::vector<DeviceSpec>& devices) {
  std::vector<Plan> ways;
  for (int index = 0; index < device_count(devices); ++index) {
    Plan way = plan;
    auto device = std::ranges::lower_bound(way.devices, index, {}, &DevicePlan::device);
    if (device == way.devices.end() || device->device != index) {
      device = way.devices.insert(device, DevicePlan{index});
    }
    for (Slice& slice : device->slices) {
      if (slice.size != size ||
          std::ranges::count(slice.models, place.model, &Placement::model) > 0)
        continue;
      slice.models.push_back(place);
      ways.push_back(way);
      slice.models.pop_back();
    }
    device->slices.push_back({size, {place}});
    ways.push_back(std::move(way));
  }
  return ways;
}

// Of the valid plans that hold the load, the one on the least of the machine.
std::optional<Plan> smallest_that_holds(const PlanInput& input, std::vector<Plan> plans) {
  std::ranges::stable_sort(plans, {}, footprint);
  for (Plan& plan : plans) {
    if (!plan_fault(input, plan) && plan_headroom(input, plan) >= 1) return std::move(plan);
  }
  return std::nullopt;
}

// Nothing if more than one placement is new, or that one fits nowhere.
std::optional<Plan> mended(const PlanInput& input, const Plan& kept, const Plan& fresh) {
  const ByName placed = rates_of(kept);
  std::vector<Plan> ways = {kept};
  int added = 0;
  for (const DevicePlan& device : fresh.devices) {
    for (const Slice& slice : device.slices) {
      for (const Placement& place : slice.models) {
        if (placed.contains(place.model)) continue;
        if (++added > 1) return std::nullopt;
        ways = ways_to_add(kept, place, slice.size, input.devices);
      }
    }
  }
  return smallest_that_holds(input, std::move(ways));
}

}  // namespace

PlanInput with_live_costs(PlanInput input, const LiveCosts& costs) {
  input.profiles = corrected(input.profiles, costs);
  return input;
}

std::shared_ptr<const PlanInput> with_live_mixes(const std::shared_ptr<const PlanInput>& input,
                                                 const LiveCosts& costs) {
  std::shared_ptr<PlanInput> copy;
  for (const auto& [model, live] : costs) {
    if (mix_change(input->profiles.mix(model), live.requests) == CostChange::kNone) continue;
    if (!copy) copy = std::make_shared<PlanInput>(*input);
    copy->profiles.set_mix(model, summarize_mix(live.requests));
  }
  if (copy) return copy;
  return input;
}

Plan with_rates_of(const Plan& other, Plan plan) {
  ByName before = rates_of(plan);
  ByName after = rates_of(other);
  for_each_placement(plan, [&](Placement& place) {
    const double total = before[place.model];
    place.rate = after[place.model] * (total > 0 ? place.rate / total : 1);
  });
  return plan;
}

bool is_worth_moving(const PlanInput& input, const Plan& current, const Plan& offered) {
  const double have = plan_headroom(input, current);
  const double get = plan_headroom(input, offered);
  const auto size = footprint(offered) <=> footprint(current);
  if (have < 1) {
    return (get >= 1 && size != 0) || get > (size > 0 ? kBetter : kClearlyBetter) * have;
  }
  if (offered.devices.size() != current.devices.size()) return size < 0 && get >= 1;
  return is_clearly_roomier(get, have) || (size < 0 && get >= std::min(have, kAmpleHeadroom));
}

NodePlan plan_after_change(const PlanInput& input, const Plan& current,
                           const std::set<std::string>& changed) {
  if (input.models.empty()) return {};
  NodePlan fresh = plan_node(input);
  if (!fresh.obstacles.empty() && plan_fault(input, fresh.plan)) {
    // The planner's last resort takes more memory than a device has.
    const Plan kept = what_stays(current, fresh.plan, {});
    if (!plan_fault(input, kept)) fresh.plan = with_rates_of(fresh.plan, kept);
  }
  const bool uses_several = std::max(current.devices.size(), fresh.plan.devices.size()) > 1;
  if (!uses_several || input.policy != "best" || !fresh.obstacles.empty()) return fresh;
  // First with a replaced model where it was, and then wherever it fits.
  for (const std::set<std::string>& moved : {std::set<std::string>(), changed}) {
    const std::optional<Plan> kept =
        mended(input, what_stays(current, fresh.plan, moved), fresh.plan);
    if (kept && kept->devices.size() <= fresh.plan.devices.size()) {
      return {with_rates_of(fresh.plan, *kept)};
    }
  }
  return fresh;
}

}  // namespace cotenant
