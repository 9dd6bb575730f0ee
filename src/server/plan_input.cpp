#include "server/plan_input.h"

#include <algorithm>

#include "device/instance_groups.h"
#include "planning/input.h"
#include "policy/governor/governor.h"
#include "policy/planner/placements.h"
#include "policy/planner/services.h"
#include "policy/stages.h"

namespace cotenant {
namespace {

constexpr int kMostExtrapolation = 8;

PipelineSpec local_part(const PipelineConfig& pipeline, const DefinitionSet& definitions) {
  definitions.wire(pipeline);
  PipelineSpec spec = pipeline.spec;
  std::vector<bool> elsewhere;
  for (const ServedVersion* stage : definitions.stages_of(pipeline)) {
    spec.stages[elsewhere.size()].model = stage->planned_name;
    elsewhere.push_back(stage->upstream != nullptr);
  }
  return without_stages(spec, elsewhere);
}

// The planner places a model on any device for whose name it has rows, and GPUs of one kind share a
// name. Where a model may use only some of those, each device is planned under a name of its own.
void tell_devices_apart(const Config& config, const DefinitionSet& definitions, PlanInput& input) {
  std::vector<ProfileRow> renamed;
  const auto own_name = [&](int device) {
    return fmt::format("{} (device {})", config.devices[device].spec.name, device);
  };
  bool is_needed = false;
  for (const auto& loaded : definitions.all()) {
    for (const ServedVersion& version : loaded->versions) {
      if (!version.model) continue;
      const std::vector<int> allowed = allowed_devices(version.model->config(), config.devices);
      for (int device = 0; device < std::ssize(config.devices); ++device) {
        for (const ProfileRow& row : version.profile) {
          if (row.device != config.devices[device].spec.name) continue;
          is_needed |= std::ranges::count(allowed, device) == 0;
          if (std::ranges::count(allowed, device) > 0)
            renamed.emplace_back(row).device = own_name(device);
        }
      }
    }
  }
  if (!is_needed) return;
  for (const ProfileRow& row : renamed) input.profiles.add(row);
  for (int device = 0; device < std::ssize(input.devices); ++device) {
    input.devices[device].name = own_name(device);
  }
}

// A model that the plan runs only in a pipeline can still be called by itself.
Plan load_pinned_plan(const std::filesystem::path& file, const PlanInput& input) {
  // A plan made from another run's measurements may have caps that this run's did not reach.
  PlanInput roomy = input;
  for (const std::string& model : input.profiles.models()) {
    for (const DeviceSpec& device : input.devices) {
      for (const auto& [size, curve] : input.profiles.curves(model, device.name)) {
        ProfileRow row = curve.rows().back();
        row.latency_ms *= kMostExtrapolation;
        row.batch *= kMostExtrapolation;
        roomy.profiles.add(row);
      }
    }
  }
  Plan plan = load_plan(file, roomy);
  planner::place_the_rest(input, plan);
  return plan;
}

}  // namespace

std::vector<DeviceConfig> devices_for_inference(const Config& config) {
  std::vector<DeviceConfig> devices = config.devices;
  if (config.training.governor.policy != TrainingPolicy::kStatic) return devices;
  for (DeviceConfig& device : devices) {
    DeviceSpec& spec = device.spec;
    spec.units =
        std::max(1, spec.units - share_in_units(config.training.governor.share, spec.units));
    std::erase_if(spec.slice_sizes, [&](int size) { return size > spec.units; });
    if (spec.kind == DeviceKind::kCpu) device.cores.resize(spec.units);
  }
  return devices;
}

PlanInput plan_input_for(const Config& config, const DefinitionSet& definitions,
                         const std::map<std::string, double>& rates) {
  PlanInput input{.policy = config.planning.policy};
  for (const DeviceConfig& device : devices_for_inference(config))
    input.devices.push_back(device.spec);
  for (const auto& loaded : definitions.all()) {
    for (const ServedVersion& version : loaded->versions) {
      if (!version.model) continue;
      input.models.push_back(version.model->config().spec);
      if (!version.model->batches()) input.models.back().max_batch = 1;
      for (const ProfileRow& row : version.profile) input.profiles.add(row);
      input.profiles.set_mix(version.planned_name, version.mix);
    }
    if (!loaded->definition.pipeline) continue;
    PipelineSpec pipeline = local_part(*loaded->definition.pipeline, definitions);
    if (!pipeline.stages.empty()) input.pipelines.push_back(std::move(pipeline));
  }
  for (ModelSpec* spec : services_of(input)) {
    if (const auto rate = rates.find(spec->name); rate != rates.end()) spec->rate = rate->second;
  }
  if (!input.models.empty()) input.interference = read_interference(config.pairs, input.profiles);
  if (config.devices.size() > 1) tell_devices_apart(config, definitions, input);
  return input;
}

NodePlan plan_for(const Config& config, const PlanInput& input,
                  const model_action::MakePlan& order) {
  if (config.planning.plan.empty() || input.models.empty()) {
    return plan_after_change(with_live_costs(input, order.costs), order.current, order.changed);
  }
  return {load_pinned_plan(config.planning.plan, input)};
}

}  // namespace cotenant
