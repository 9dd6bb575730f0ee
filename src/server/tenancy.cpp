#include "server/tenancy.h"

#include <algorithm>

#include "policy/stages.h"

namespace cotenant {
namespace {

// On the first slice that it has a profile for, or else on a device that it may use. Any of its
// curves will do there for a few requests.
void place_leaver(const ModelSpec& spec, Profiles& profiles, Plan& plan,
                  const std::vector<DeviceSpec>& devices) {
  const auto curves_on = [&](int device) -> const Curves& {
    return profiles.curves(spec.profile, spec_of(devices, device).name);
  };
  for (DevicePlan& device : plan.devices) {
    for (Slice& slice : device.slices) {
      if (curves_on(device.device).contains(slice.size)) return slice.models.push_back({spec.name});
    }
  }
  int allowed = 0;
  while (curves_on(allowed).empty()) ++allowed;
  auto device = std::ranges::find(plan.devices, allowed, &DevicePlan::device);
  if (device == plan.devices.end()) {
    device =
        plan.devices.insert(device, DevicePlan{allowed, {{{spec_of(devices, allowed).units, 1}}}});
  }
  Slice& slice = device->slices.front();
  for (ProfileRow row : profiles.rows()) {
    if (row.model != spec.profile || profiles.find(row.model, row.device, slice.size)) continue;
    row.size = slice.size;
    profiles.add(row);
  }
  slice.models.push_back({spec.name});
}

}  // namespace

Tenancy tenancy_of(const Deployment& deployment, const PlanInput& input) {
  std::map<std::string, std::shared_ptr<Model>> by_profile;
  for (const auto& deployed : deployment.all()) {
    for (const Runnable& version : deployed->versions)
      by_profile[version.planned_name] = version.model;
  }
  Tenancy tenancy{with_stages(input.models, input.pipelines), input.profiles, input.devices};
  for (const ModelSpec& spec : tenancy.specs)
    tenancy.models[spec.name] = {by_profile.at(spec.profile)};
  return tenancy;
}

bool brings_anything(const Tenancy& next, const Tenancy& before) {
  return std::ranges::any_of(next.models, [&](const auto& named) {
    const auto old = before.models.find(named.first);
    return old == before.models.end() || old->second != named.second;
  });
}

std::optional<Tenancy> with_leavers(Tenancy next, const Tenancy& before, Plan& plan,
                                    const std::vector<DeviceSpec>& devices) {
  if (plan.devices.empty() || !brings_anything(before, next)) return std::nullopt;
  const std::vector<std::string> profiled = next.profiles.models();
  for (const ProfileRow& row : before.profiles.rows()) {
    if (std::ranges::count(profiled, row.model) == 0) next.profiles.add(row);
  }
  for (const ModelSpec& spec : before.specs) {
    std::vector<std::shared_ptr<Model>>& models = next.models[spec.name];
    if (models.empty()) {
      const bool stays = std::ranges::count(profiled, spec.profile) > 0;
      place_leaver(spec, next.profiles, plan, stays ? devices : before.devices);
    }
    const std::shared_ptr<Model>& old = before.models.at(spec.name).front();
    if (std::ranges::count(models, old) == 0) models.push_back(old);
  }
  return next;
}

}  // namespace cotenant
