#include "planning/input.h"

#include <algorithm>

#include "config/arrivals.h"
#include "config/pairs_csv.h"
#include "config/plan_json.h"
#include "config/profile_csv.h"
#include "device/resolve.h"
#include "policy/planner/budgets.h"
#include "policy/planner/forecast.h"
#include "util/log.h"
#include "util/text.h"

namespace cotenant {
namespace {

void check_profiled(const Config& config, const ModelConfig& model, const PlanInput& input) {
  const std::string& name = model.spec.profile.empty() ? model.spec.name : model.spec.profile;
  const std::vector<std::string> known = input.profiles.models();
  if (std::ranges::count(known, name) == 0) {
    throw InputError("{}: {} has no rows for model '{}'{}", model.origin.text(),
                     config.profiles.string(), name, suggestion(name, known));
  }
  if (std::ranges::all_of(input.devices, [&](const DeviceSpec& device) {
        return input.profiles.curves(name, device.name).empty();
      })) {
    throw InputError(
        "{}: the rows of {} for model '{}' are for other devices; give a device the `name` that "
        "their `device` column has",
        model.origin.text(), config.profiles.string(), name);
  }
}

// Profiles may tell devices apart by kind, and then a device without a name goes by its kind's.
void name_by_kind(PlanInput& input) {
  const std::vector<std::string> kinds = device_kind_names();
  const auto is_kind = [&](const ProfileRow& row) {
    return std::ranges::count(kinds, row.device) > 0;
  };
  if (std::ranges::none_of(input.profiles.rows(), is_kind)) return;
  for (DeviceSpec& device : input.devices) {
    if (device.name.empty()) device.name = kinds[static_cast<int>(device.kind)];
  }
}

}  // namespace

PlanInput read_plan_input(Config config) {
  if (config.profiles.empty()) {
    throw InputError("{}: 'profiles' is missing; `cotenant profile` measures such a file",
                     config.file.string());
  }
  resolve_devices(config);
  PlanInput input{.profiles = read_profiles(config.profiles), .policy = config.planning.policy};
  for (const DeviceConfig& device : config.devices) input.devices.push_back(device.spec);
  name_by_kind(input);
  for (const ModelConfig& model : config.models) {
    check_profiled(config, model, input);
    ModelSpec& spec = input.models.emplace_back(model.spec);
    if (!model.arrivals.empty()) spec.arrivals = read_arrivals(model.arrivals, spec.name);
  }
  for (const PipelineConfig& pipeline : config.pipelines) {
    ModelSpec& spec = input.pipelines.emplace_back(pipeline.spec).whole;
    if (!pipeline.arrivals.empty()) spec.arrivals = read_arrivals(pipeline.arrivals, spec.name);
  }
  input.interference = read_interference(config.pairs, input.profiles);
  return input;
}

Interference read_interference(const std::filesystem::path& pairs, const Profiles& profiles) {
  if (pairs.empty()) return {};
  const std::vector<PairRow> rows = read_pairs(pairs);
  const std::vector<SlowdownSample> samples = slowdown_samples(rows, profiles);
  if (samples.empty() && !rows.empty()) {
    throw InputError("{}: no pair has a model, units and batch that the profiles also have",
                     pairs.string());
  }
  if (samples.size() < 2 * rows.size()) {
    log::warn("{}: {} of {} latencies are left out: the profiles lack their model, units or batch",
              pairs.string(), 2 * rows.size() - samples.size(), 2 * rows.size());
  }
  return fit_interference(samples);
}

Plan load_plan(const std::filesystem::path& path, const PlanInput& input) {
  Plan plan = read_plan_json(path);
  if (const auto fault = plan_fault(input, plan)) {
    throw InputError("{}: the plan does not suit the configuration: {}", path.string(), *fault);
  }
  for (const StageBudget& budget : planner::split_budgets(input)) {
    if (std::ranges::count(plan.budgets, budget.model, &StageBudget::model) == 0) {
      plan.budgets.push_back(budget);
    }
  }
  return plan;
}

}  // namespace cotenant
