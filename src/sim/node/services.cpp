#include "sim/node/services.h"

#include <algorithm>

namespace cotenant::sim {
namespace {

// The id of a stage's request is this flag, its flight and its stage.
constexpr uint64_t kStageFlag = uint64_t{1} << 63;
constexpr int kStageBits = 24;

}  // namespace

Services::Services(const PlanInput& input, const Settings& settings)
    : overhead_(settings.request_overhead) {
  for (const ModelSpec& model : input.models) {
    add_service(model, settings);
    models_.push_back(model);
    if (model.profile.empty()) models_.back().profile = model.name;
  }
  for (const PipelineSpec& pipeline : input.pipelines) {
    add_service(pipeline.whole, settings);
    add_stages(pipeline, input.models.size());
  }
}

void Services::add_service(const ModelSpec& spec, const Settings& settings) {
  const Duration slo = spec.slo_ms ? from_ms(*spec.slo_ms) : kNever;
  services_.push_back({&spec, slo, Tally(slo, settings.window != kNever)});
}

void Services::add_stages(const PipelineSpec& pipeline, size_t plain_models) {
  std::vector<Stage>& stages = services_.back().stages;
  for (const StageSpec& stage : pipeline.stages) {
    const std::string name = stage_name(pipeline.whole.name, stage.model);
    const size_t model = std::ranges::find(models_, name, &ModelSpec::name) - models_.begin();
    if (model == models_.size()) {
      ModelSpec spec = pipeline.whole;
      spec.name = name;
      spec.profile = stage.model;
      spec.max_queue = 0;
      for (size_t i = 0; i < plain_models; ++i) {
        if (models_[i].name == stage.model) spec.profile = models_[i].profile;
      }
      models_.push_back(std::move(spec));
    }
    int& max_queue = models_[model].max_queue;
    max_queue = std::min(max_queue + pipeline.whole.max_queue, 1 << 29);
    for (const int earlier : stage.after) {
      stages[earlier].followers.push_back(static_cast<int>(stages.size()));
    }
    stages.push_back({static_cast<int>(model), static_cast<int>(stage.after.size())});
  }
}

std::vector<int> Services::models_of(size_t service) const {
  std::vector<int> models;
  for (const Stage& stage : services_[service].stages) models.push_back(stage.model);
  if (models.empty()) models.push_back(static_cast<int>(service));
  return models;
}

void Services::set_budgets(const std::vector<StageBudget>& budgets) {
  const auto budget_of = [&](const Stage& stage) {
    const auto found = std::ranges::find(budgets, models_[stage.model].name, &StageBudget::model);
    return found == budgets.end() ? Duration(0) : from_ms(found->slo_ms);
  };
  for (Service& service : services_) {
    for (size_t i = service.stages.size(); i-- > 0;) {
      Duration longest{0};
      for (const int follower : service.stages[i].followers) {
        const Stage& next = service.stages[follower];
        longest = std::max(longest, budget_of(next) + next.needed_after);
      }
      service.stages[i].needed_after = longest;
    }
  }
}

void Services::call(size_t service, Time now) {
  ++outstanding_;
  const Service& called = services_[service];
  const Time arrived = now - overhead_;
  if (called.stages.empty()) {
    ready_.push_back({.id = next_id_++,
                      .model = static_cast<int>(service),
                      .arrived = arrived,
                      .deadline = called.slo == kNever ? kNever : arrived + called.slo});
    return;
  }
  if (free_flights_.empty()) {
    free_flights_.push_back(flights_.size());
    flights_.emplace_back();
  }
  const size_t index = free_flights_.back();
  free_flights_.pop_back();
  Flight& flight = flights_[index];
  flight.service = service;
  flight.arrived = arrived;
  flight.failed = false;
  flight.missing_inputs.resize(called.stages.size());
  for (size_t stage = 0; stage < called.stages.size(); ++stage) {
    flight.missing_inputs[stage] = called.stages[stage].inputs;
    if (called.stages[stage].inputs == 0) start_stage(index, stage, now);
  }
}

void Services::start_stage(size_t flight, size_t stage, Time now) {
  Flight& call = flights_[flight];
  const Service& service = services_[call.service];
  const Stage& started = service.stages[stage];
  ++call.stages_under_way;
  ready_.push_back({.id = kStageFlag | flight << kStageBits | stage,
                    .model = started.model,
                    .arrived = now,
                    .deadline = service.slo == kNever
                                    ? kNever
                                    : call.arrived + service.slo - started.needed_after});
}

void Services::end_stage(uint64_t id, bool answered, Time now) {
  const size_t index = (id & ~kStageFlag) >> kStageBits;
  Flight& flight = flights_[index];
  Service& service = services_[flight.service];
  flight.failed |= !answered;
  for (const int follower : service.stages[id % (1 << kStageBits)].followers) {
    if (!flight.failed && --flight.missing_inputs[follower] == 0) start_stage(index, follower, now);
  }
  if (--flight.stages_under_way > 0) return;
  if (flight.failed) {
    service.tally.add_refusal();
  } else {
    service.tally.add_answer(now - flight.arrived);
  }
  free_flights_.push_back(index);
  --outstanding_;
}

void Services::on_answered(const Batch& batch, Time now) {
  if (const uint64_t id = batch.requests.front().id; (id & kStageFlag) != 0) {
    tally(flights_[(id & ~kStageFlag) >> kStageBits].service).add_batch(batch.rows);
    for (const Request& request : batch.requests) end_stage(request.id, true, now);
    return;
  }
  Tally& counts = tally(batch.model);
  counts.add_batch(batch.rows);
  for (const Request& request : batch.requests) counts.add_answer(now - request.arrived);
  outstanding_ -= batch.requests.size();
}

void Services::on_refused(const Request& request) {
  if ((request.id & kStageFlag) != 0) {
    end_stage(request.id, false, request.arrived);
    return;
  }
  tally(request.model).add_refusal();
  --outstanding_;
}

}  // namespace cotenant::sim
