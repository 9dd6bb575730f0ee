#include "server/plan_input.h"

#include <algorithm>

#include "config/profile_csv.h"
#include "model/profiler.h"
#include "planning/input.h"
#include "policy/governor/governor.h"
#include "util/log.h"

namespace cotenant {
namespace {

constexpr int kMostExtrapolation = 8;

Profiles configured_profiles(const Config& config) {
  if (config.profiles.empty()) return {};
  if (std::filesystem::exists(config.profiles)) return read_profiles(config.profiles);
  log::warn("{}: profiles: there is no {}, so the models are measured instead",
            config.profiles_origin.text(), config.profiles.string());
  return {};
}

// Measured rows join the given ones as if they were of the same input.
void add_missing(std::vector<ProfileRow> measured, const Curves& given, Profiles& all) {
  for (ProfileRow& row : measured) {
    if (given.contains(row.size)) continue;
    if (!given.empty()) {
      const std::string& shape = given.begin()->second.rows().front().shape;
      const double from = shape_elements(row.shape);
      if (const double to = shape_elements(shape); from > 0 && to > 0) row.latency_ms *= to / from;
      row.shape = shape;
    }
    all.add(row);
  }
}

// Under `static`, the jobs' share is not inference's to plan.
std::vector<DeviceConfig> devices_for_inference(const Config& config) {
  std::vector<DeviceConfig> devices = config.devices;
  if (config.training.governor.policy != TrainingPolicy::kStatic) return devices;
  for (DeviceConfig& device : devices) {
    DeviceSpec& spec = device.spec;
    spec.units =
        std::max(1, spec.units - share_in_units(config.training.governor.share, spec.units));
    std::erase_if(spec.slice_sizes, [&](int size) { return size > spec.units; });
    device.cores.resize(spec.units);
  }
  return devices;
}

}  // namespace

Profiles gather_profiles(const Config& config, const Models& models,
                         const std::function<void(int device, bool held)>& hold) {
  const Profiles configured = configured_profiles(config);
  const std::vector<DeviceConfig> devices = devices_for_inference(config);
  Profiles all;
  for (int index = 0; index < std::ssize(devices); ++index) {
    const DeviceSpec& spec = devices[index].spec;
    const std::vector<SliceSize> sizes = sizes_to_profile(spec);
    Profiler profiler(devices[index], [&](bool held) { hold(index, held); });
    for (const auto& model : models) {
      const Curves& given = configured.curves(model->name(), spec.name);
      for (const auto& [size, curve] : given) {
        for (ProfileRow row : curve.rows()) {
          row.device = spec.name;
          all.add(row);
        }
      }
      const auto is_known = [&](SliceSize size) {
        return size.streams > 1 || all.find(model->name(), spec.name, size) != nullptr;
      };
      if (!std::ranges::all_of(sizes, is_known)) add_missing(profiler.obtain(*model), given, all);
    }
  }
  return all;
}

PlanInput plan_input_for(const Config& config, const Models& models, Profiles profiles) {
  PlanInput input{.profiles = std::move(profiles), .policy = config.planning.policy};
  for (const DeviceConfig& device : devices_for_inference(config))
    input.devices.push_back(device.spec);
  for (const auto& model : models) {
    input.models.push_back(model->config().spec);
    if (!model->batches()) input.models.back().max_batch = 1;
  }
  for (const PipelineConfig& pipeline : config.pipelines) input.pipelines.push_back(pipeline.spec);
  input.interference = read_interference(config.pairs, input.profiles);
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

  std::map<std::string, Slice*> homes;
  for (DevicePlan& device : plan.devices) {
    for (Slice& slice : device.slices) {
      for (const Placement& place : slice.models) homes[place.model] = &slice;
    }
  }
  for (const PipelineSpec& pipeline : input.pipelines) {
    for (const StageSpec& stage : pipeline.stages) {
      Slice* home = homes.at(stage_name(pipeline.whole.name, stage.model));
      if (homes.emplace(stage.model, home).second) home->models.push_back({stage.model});
    }
  }
  return plan;
}

}  // namespace cotenant
