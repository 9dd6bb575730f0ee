#include "server/fronts.h"

#include <algorithm>
#include <thread>

#include "server/model_queue.h"

namespace cotenant {
namespace {

constexpr Duration kDrainCheck = std::chrono::milliseconds(2);

}  // namespace

std::shared_ptr<Queue> Fronts::queue_for(const Runnable& runnable,
                                         const std::string& scheduled_name,
                                         const Profiles& profiles) const {
  if (runnable.upstream) return runnable.upstream;
  const Curves& curves = profiles.curves(runnable.planned_name, runnable.profile.front().device);
  const double profiled = shape_elements(curves.begin()->second.rows().front().shape);
  return make_model_queue(runtime_, scheduled_name, runnable.model,
                          profiled > 0 ? profiled : shape_elements(runnable.model->sample_shape()));
}

Fronts::ByName Fronts::fronts_for(const Deployment& next, const Profiles& profiles) const {
  ByName fronts;
  for (const auto& deployed : next.all()) {
    const std::string& name = deployed->definition.name;
    const std::optional<PipelineConfig>& pipeline = deployed->definition.pipeline;
    Front& front = fronts[name] = {{deployed}};
    if (pipeline) {
      for (const StageSpec& stage : pipeline->spec.stages)
        front.parts.push_back(next.find(stage.model));
    }
    if (const auto old = fronts_.find(name);
        old != fronts_.end() && old->second.parts == front.parts) {
      front.endpoints = old->second.endpoints;
      continue;
    }
    for (const Runnable& version : deployed->versions) {
      front.endpoints.push_back(
          make_endpoint(version.description, queue_for(version, version.planned_name, profiles)));
    }
  }
  for (auto& [name, front] : fronts) {
    if (!front.endpoints.empty()) continue;
    const PipelineConfig& pipeline = *front.parts.front()->definition.pipeline;
    std::vector<std::shared_ptr<Queue>> queues;
    for (const Runnable* stage : next.stages_of(pipeline)) {
      const Front& model = fronts.at(stage->description.spec.name);
      queues.push_back(
          counted_for(model.endpoints[stage - model.parts.front()->versions.data()],
                      queue_for(*stage, stage_name(name, stage->planned_name), profiles)));
    }
    front.endpoints = {make_pipeline_endpoint(pipeline, next.wire(pipeline), std::move(queues))};
  }
  return fronts;
}

bool Fronts::change_to(const Deployment& deployment, const Profiles& profiles) {
  ByName next = fronts_for(deployment, profiles);
  std::vector<std::weak_ptr<Endpoint>> leaving;
  std::vector<std::string> unloaded;
  for (const auto& [name, front] : fronts_) {
    const auto successor = next.find(name);
    if (successor != next.end() && successor->second.endpoints == front.endpoints) continue;
    leaving.insert(leaving.end(), front.endpoints.begin(), front.endpoints.end());
    if (successor != next.end()) continue;
    catalog_.set(name, {Catalog::State::kUnloading});
    unloaded.push_back(name);
  }
  for (const auto& [name, front] : next) {
    const std::optional<Catalog::Entry> entry = catalog_.entry(name);
    if (entry && entry->versions == front.endpoints) continue;
    catalog_.set(name, {.state = Catalog::State::kReady, .versions = front.endpoints});
  }
  fronts_ = std::move(next);
  while (!stopping_ && !std::ranges::all_of(leaving, &std::weak_ptr<Endpoint>::expired)) {
    std::this_thread::sleep_for(kDrainCheck);
  }
  for (const std::string& name : unloaded) catalog_.set(name, {.reason = "unloaded"});
  return !stopping_;
}

Endpoints Fronts::endpoints_for(const PlanInput& input) const {
  std::map<std::string, std::shared_ptr<Endpoint>> by_planned_name;
  for (const auto& [name, front] : fronts_) {
    const std::vector<Runnable>& versions = front.parts.front()->versions;
    for (size_t i = 0; i < front.endpoints.size(); ++i) {
      by_planned_name[versions.empty() ? name : versions[i].planned_name] = front.endpoints[i];
    }
  }
  Endpoints endpoints;
  for (const ModelSpec& model : input.models) endpoints.push_back(by_planned_name.at(model.name));
  for (const PipelineSpec& pipeline : input.pipelines)
    endpoints.push_back(by_planned_name.at(pipeline.whole.name));
  return endpoints;
}

}  // namespace cotenant
