#include "server/service.h"

#include <fmt/ranges.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>

#include "device/resolve.h"
#include "policy/replanning/replanner.h"
#include "policy/stages.h"
#include "server/plan_input.h"
#include "util/log.h"

namespace cotenant {
namespace {

Config resolved(Config config) {
  resolve_real_devices(config);
  return config;
}

std::vector<ModelSpec> scheduled_models(const Config& config) {
  std::vector<ModelSpec> models;
  std::vector<PipelineSpec> pipelines;
  models.reserve(config.models.size());
  pipelines.reserve(config.pipelines.size());
  for (const ModelConfig& model : config.models) models.push_back(model.spec);
  for (const PipelineConfig& pipeline : config.pipelines) pipelines.push_back(pipeline.spec);
  return with_stages(models, pipelines);
}

std::string describe(const Slice& slice, std::span<const int> cores) {
  std::string text = fmt::format("core{} {}", cores.size() == 1 ? "" : "s", fmt::join(cores, ","));
  if (slice.size.streams > 1) text += fmt::format(" as {} streams", slice.size.streams);
  constexpr size_t kMostNamed = 8;
  if (slice.models.size() > kMostNamed)
    return fmt::format("{}: {} models", text, slice.models.size());
  for (const Placement& place : slice.models) {
    text += fmt::format("{} {} (batch {})", &place == slice.models.data() ? ":" : ",", place.model,
                        place.batch);
  }
  return text;
}

}  // namespace

Service::Service(Config config, const JobSocketChoice& socket)
    : config_(resolved(std::move(config))),
      scheduled_(scheduled_models(config_)),
      gates_(config_.devices.size()),
      runtime_(config_, scheduled_, gates_) {
  try {
    registry_ = std::make_unique<JobRegistry>(socket.path, config_, runtime_, gates_);
  } catch (const SocketInUse& error) {
    if (socket.required) throw;
    log::warn("{}; this one takes no jobs unless it is given another with --socket", error.what());
  }
}

Service::~Service() { stop(); }

void Service::stop() {
  ready_ = false;
  replanning_ = {};
  runtime_.stop();
  streams_.clear();
}

Model& Service::model_named(const std::string& name) const {
  return **std::ranges::find(models_, name, &Model::name);
}

int Service::index_of(const std::string& name) const {
  return static_cast<int>(std::ranges::find(scheduled_, name, &ModelSpec::name) -
                          scheduled_.begin());
}

void Service::start() {
  models_ = load_models(config_);
  std::vector<PipelineGraph> graphs;
  for (const PipelineConfig& pipeline : config_.pipelines) {
    std::vector<const Model*> stages;
    stages.reserve(pipeline.spec.stages.size());
    for (const StageSpec& stage : pipeline.spec.stages) stages.push_back(&model_named(stage.model));
    graphs.push_back(wire_pipeline(pipeline, stages));
  }

  const auto hold = [&](int device, bool held) { runtime_.hold_jobs(device, held); };
  const PlanInput input = plan_input_for(config_, models_, gather_profiles(config_, models_, hold));
  const bool pinned = !config_.planning.plan.empty();
  switch_to(pinned ? NodePlan{load_pinned_plan(config_.planning.plan, input)} : plan_node(input),
            input.profiles);
  for (const auto& model : models_) model->release_first_session();
  ::malloc_trim(0);

  add_endpoints(input, std::move(graphs));
  started_ = ready_ = true;
  if (pinned || !config_.planning.replan) return;
  replanning_ =
      std::jthread([this, input](const std::stop_token& stop) { follow_rates(input, stop); });
}

void Service::add_endpoints(const PlanInput& input, std::vector<PipelineGraph> graphs) {
  const auto queue = [&](const std::string& scheduled_name, const Model& model) {
    const Curves& curves = input.profiles.curves(model.name(), input.devices.front().name);
    const double profiled = shape_elements(curves.begin()->second.rows().front().shape);
    return ModelQueue(runtime_, model, index_of(scheduled_name),
                      profiled > 0 ? profiled : shape_elements(model.sample_shape()));
  };
  for (const auto& model : models_)
    endpoints_.push_back(make_model_endpoint(queue(model->name(), *model)));
  for (size_t i = 0; i < graphs.size(); ++i) {
    const PipelineSpec& pipeline = config_.pipelines[i].spec;
    std::vector<ModelQueue> queues;
    queues.reserve(pipeline.stages.size());
    for (const StageSpec& stage : pipeline.stages) {
      queues.push_back(
          queue(stage_name(pipeline.whole.name, stage.model), model_named(stage.model)));
    }
    endpoints_.push_back(make_pipeline_endpoint(std::move(graphs[i]), queues));
  }
  for (const auto& endpoint : endpoints_)
    endpoints_by_name_[endpoint->spec().name] = endpoint.get();
}

// The new streams are warm before any request moves to them, and the old ones finish what they run.
// While serving, warming takes time from live requests, so it is kept to one row.
void Service::switch_to(const NodePlan& next, const Profiles& profiles) {
  const PlanState before = plan();
  const bool moves = !same_slices(before.current.plan, next.plan);
  std::vector<std::unique_ptr<Stream>> streams;
  int slice_index = 0;
  for (const DevicePlan& device : next.plan.devices) {
    std::span<const int> free_cores = config_.devices[device.device].cores;
    for (const Slice& slice : device.slices) {
      const std::span<const int> cores = free_cores.first(slice.size.units);
      free_cores = free_cores.subspan(cores.size());
      std::map<int, Stream::Tenant> tenants;
      for (const Placement& place : slice.models) {
        const int index = index_of(place.model);
        tenants[index] = {&model_named(scheduled_[index].profile), started_ ? 0 : place.batch};
      }
      for (std::vector<int>& own : cores_by_stream(cores, slice.size.streams)) {
        streams.push_back(std::make_unique<Stream>(runtime_, slice_index, std::move(own), tenants));
      }
      ++slice_index;
      if (moves) log::info("plan: {}", describe(slice, cores));
    }
  }
  const int plan_number = runtime_.adopt(next.plan, profiles);
  for (const auto& stream : streams) stream->start(plan_number, streams_);
  streams_ = std::move(streams);

  for (const Obstacle& obstacle : next.obstacles) {
    const auto is_known = [&](const Obstacle& known) {
      return known.kind == obstacle.kind && known.model == obstacle.model;
    };
    if (std::ranges::none_of(before.current.obstacles, is_known)) log::warn("{}", obstacle.message);
  }
  const std::lock_guard lock(plan_mutex_);
  plan_ = {next, before.moves + (moves && started_ ? 1 : 0)};
}

void Service::follow_rates(const PlanInput& input, const std::stop_token& stop) {
  Replanner replanner(input, plan().current.plan, config_.planning.period, clock_now());
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  while (!sleeper.wait_for(lock, stop, Replanner::kObserveEvery,
                           [&] { return stop.stop_requested(); })) {
    std::vector<uint64_t> totals;
    totals.reserve(endpoints_.size());
    for (const auto& endpoint : endpoints_) totals.push_back(endpoint->stats().arrivals());
    replanner.observe(totals, clock_now());
    runtime_.inspect([&](const Scheduler& scheduler, Time /*now*/) {
      for (int i = 0; i < std::ssize(models_); ++i) replanner.set_drift(i, scheduler.drift(i));
    });
    if (!replanner.wants_review(clock_now())) continue;
    try {
      // On a thread of its own, since a priority once lowered cannot be raised, and is inherited.
      const std::optional<NodePlan> next = std::async(std::launch::async, [&] {
                                             constexpr int kBehindInference = 10;
                                             ::setpriority(PRIO_PROCESS, 0, kBehindInference);
                                             return replanner.review(clock_now());
                                           }).get();
      if (next) switch_to(*next, input.profiles);
    } catch (const std::exception& error) {
      log::error("cannot change plans, so the current one stays: {}", error.what());
      replanner.set_plan(plan().current.plan);
    }
  }
}

bool Service::is_configured(std::string_view name) const {
  const auto pipeline_name = [](const PipelineConfig& pipeline) {
    return pipeline.spec.whole.name;
  };
  const auto model_name = [](const ModelConfig& model) { return model.spec.name; };
  return std::ranges::count(config_.models, name, model_name) > 0 ||
         std::ranges::count(config_.pipelines, name, pipeline_name) > 0;
}

Endpoint* Service::find(std::string_view name) const {
  if (!started_) return nullptr;
  const auto found = endpoints_by_name_.find(name);
  return found == endpoints_by_name_.end() ? nullptr : found->second;
}

std::vector<Endpoint*> Service::endpoints() const {
  std::vector<Endpoint*> all;
  if (!started_) return all;
  for (const auto& endpoint : endpoints_) all.push_back(endpoint.get());
  return all;
}

std::vector<JobStatus> Service::jobs() const {
  return registry_ ? registry_->jobs() : std::vector<JobStatus>();
}

uint64_t Service::evictions() const { return registry_ ? registry_->evictions() : 0; }

Service::PlanState Service::plan() const {
  const std::lock_guard lock(plan_mutex_);
  return plan_;
}

}  // namespace cotenant
