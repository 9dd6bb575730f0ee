#pragma once

#include <map>
#include <optional>

#include "policy/planner/planner.h"
#include "server/deployment.h"

namespace cotenant {

// Who a plan's names stand for.
struct Tenancy {
  std::vector<ModelSpec> specs;  // The scheduler's models: ours, then pipelines' parts.
  Profiles profiles;
  std::vector<DeviceSpec> devices;  // Under the names that select those profiles.
  // By those names. There are two while one is replacing the other, the new one first.
  std::map<std::string, std::vector<std::shared_ptr<Model>>> models;
};

Tenancy tenancy_of(const Deployment& deployment, const PlanInput& input);

// Whether `next` has a name, or a model under a name, that `before` lacks.
bool brings_anything(const Tenancy& next, const Tenancy& before);

// `next` together with what only `before` has, for which places are added to `next`'s plan. Nothing
// if there is no such thing.
std::optional<Tenancy> with_leavers(Tenancy next, const Tenancy& before, Plan& plan,
                                    const std::vector<DeviceSpec>& devices);

}  // namespace cotenant
