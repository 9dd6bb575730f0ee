#include "server/plan_input.h"

#include <algorithm>

#include "planning/input.h"
#include "policy/governor/governor.h"
#include "policy/planner/placements.h"
#include "policy/planner/services.h"
#include "policy/stages.h"

namespace cotenant {
namespace {

constexpr int kMostExtrapolation = 8;

PipelineSpec local_part(const PipelineConfig& pipeline, const Deployment& deployment) {
  PipelineSpec spec = pipeline.spec;
  std::vector<bool> elsewhere;
  for (const Runnable* stage : deployment.stages_of(pipeline)) {
    spec.stages[elsewhere.size()].model = stage->planned_name;
    elsewhere.push_back(stage->upstream != nullptr);
  }
  return without_stages(spec, elsewhere);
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

double peak_memory_mib(std::span<const ProfileRow> rows) {
  double peak = 0;
  for (const ProfileRow& row : rows) peak = std::max(peak, row.memory_mib.value_or(0));
  return peak;
}

PlanInput plan_input_for(const Config& config, const Deployment& deployment,
                         const std::map<std::string, double>& rates) {
  PlanInput input{.policy = config.planning.policy};
  for (const DeviceConfig& device : devices_for_inference(config))
    input.devices.push_back(device.spec);
  for (const auto& deployed : deployment.all()) {
    for (const Runnable& version : deployed->versions) {
      if (!version.model) continue;
      input.models.push_back(version.model->config().spec);
      if (!version.model->batches()) input.models.back().max_batch = 1;
      for (const ProfileRow& row : version.profile) input.profiles.add(row);
    }
    if (!deployed->definition.pipeline) continue;
    PipelineSpec pipeline = local_part(*deployed->definition.pipeline, deployment);
    if (!pipeline.stages.empty()) input.pipelines.push_back(std::move(pipeline));
  }
  for (ModelSpec* spec : services_of(input)) {
    if (const auto rate = rates.find(spec->name); rate != rates.end()) spec->rate = rate->second;
  }
  if (!input.models.empty()) input.interference = read_interference(config.pairs, input.profiles);
  return input;
}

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

}  // namespace cotenant
