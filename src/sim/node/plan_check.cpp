#include "sim/node/plan_check.h"

#include <algorithm>

#include "util/error.h"

namespace cotenant::sim {
namespace {

const ModelSpec& model_named(const std::string& name, const std::vector<ModelSpec>& models) {
  const auto model = std::ranges::find(models, name, &ModelSpec::name);
  if (model == models.end()) throw InputError("the plan has an unknown model, '{}'", name);
  return *model;
}

}  // namespace

void check_plan_fits(const Plan& plan, const PlanInput& input,
                     const std::vector<ModelSpec>& models) {
  for (const StageBudget& budget : plan.budgets) model_named(budget.model, models);
  for (const DevicePlan& device : plan.devices) {
    if (device.device < 0 || device.device >= device_count(input.devices)) {
      throw InputError("the plan uses device {}, which is not configured", device.device);
    }
    for (const Slice& slice : device.slices) {
      for (const Placement& placement : slice.models) {
        const Curve* curve =
            input.profiles.find(model_named(placement.model, models).profile,
                                spec_of(input.devices, device.device).name, slice.size);
        if (curve != nullptr && placement.batch >= 1 && placement.batch <= curve->max_batch()) {
          continue;
        }
        throw InputError("'{}' has no profile for the plan's batch {} on {} units with {} streams",
                         placement.model, placement.batch, slice.size.units, slice.size.streams);
      }
    }
  }
}

}  // namespace cotenant::sim
