#include "policy/models/layouts.h"

#include <algorithm>
#include <set>

#include "util/error.h"

namespace cotenant {
namespace {

bool has_no_lanes(const DeviceLayout& layout) {
  return std::ranges::all_of(layout, [](const SliceLayout& slice) { return slice.lanes.empty(); });
}

// A draining queue stays where its session is open already, if that slice stays. Otherwise one
// place will do for its last requests, and so will the curve that it has.
void keep_draining(const Layouts& before, std::set<int> placed, Layouts& layouts) {
  std::vector<std::pair<int, LaneLayout>> displaced;
  const std::set<int> staying = placed;
  for (const auto& [device, old_layout] : before) {
    const auto [entry, is_unused] = layouts.try_emplace(device);
    DeviceLayout& layout = entry->second;
    for (const SliceLayout& old : old_layout) {
      if (is_unused) layout.push_back({old.first_unit, old.size});
      const auto same = std::ranges::find_if(layout, [&](const SliceLayout& slice) {
        return slice.first_unit == old.first_unit && slice.size == old.size;
      });
      for (const LaneLayout& lane : old.lanes) {
        if (staying.contains(lane.model)) continue;
        if (same == layout.end()) {
          displaced.emplace_back(device, lane);
          continue;
        }
        same->lanes.push_back(lane);
        placed.insert(lane.model);
      }
    }
    if (has_no_lanes(layout)) layouts.erase(entry);
  }
  for (const auto& [device, lane] : displaced) {
    if (placed.insert(lane.model).second) layouts.at(device).front().lanes.push_back(lane);
  }
}

}  // namespace

Layouts layouts_for(const Plan& plan, const std::shared_ptr<const PlanInput>& input,
                    const std::map<std::string, int>& queue_of, const Servables::Queues& queues,
                    const Layouts& before) {
  std::map<std::string, std::optional<double>> budgets;
  for (const StageBudget& budget : plan.budgets) budgets[budget.model] = budget.slo_ms;
  Layouts layouts;
  std::set<int> placed;
  for (const DevicePlan& device : plan.devices) {
    DeviceLayout layout;
    int first_unit = 0;
    for (const Slice& slice : device.slices) {
      layout.push_back({first_unit, slice.size});
      first_unit += slice.size.units;
      for (const Placement& place : slice.models) {
        const int queue = queue_of.at(place.model);
        const std::string& profile = queues.at(queue).spec.profile;
        const Curve* curve =
            input->profiles.find(profile, spec_of(input->devices, device.device).name, slice.size);
        check(curve != nullptr, "a plan uses only sizes of slice that have profiles");
        layout.back().lanes.push_back({queue,
                                       place.batch,
                                       place.rate,
                                       budgets[place.model],
                                       {input, curve},
                                       input->profiles.mix(profile)});
        placed.insert(queue);
      }
    }
    if (!has_no_lanes(layout)) layouts[device.device] = std::move(layout);
  }
  keep_draining(before, std::move(placed), layouts);
  return layouts;
}

void remove_lanes(Layouts& layouts, int queue) {
  for (auto& [device, layout] : layouts) {
    for (SliceLayout& slice : layout) {
      std::erase_if(slice.lanes, [&](const LaneLayout& lane) { return lane.model == queue; });
    }
  }
  std::erase_if(layouts, [](const auto& device) { return has_no_lanes(device.second); });
}

}  // namespace cotenant
