#include "sim/node/services.h"

#include <algorithm>

#include "policy/stages.h"

namespace cotenant::sim {
namespace {

// The id of a stage's request is this flag, its flight and its stage.
constexpr uint64_t kStageFlag = uint64_t{1} << 63;
constexpr int kStageBits = 24;

}  // namespace

Services::Services(const PlanInput& input, const Settings& settings)
    : overhead_(settings.request_overhead), models_(with_stages(input.models, input.pipelines)) {
  for (const ModelSpec& model : input.models) add_service(model, settings);
  for (const PipelineSpec& pipeline : input.pipelines) {
    add_service(pipeline.whole, settings);
    add_stages(pipeline);
  }
}

void Services::add_service(const ModelSpec& spec, const Settings& settings) {
  const Duration slo = spec.slo_ms ? from_ms(*spec.slo_ms) : kNever;
  services_.push_back({&spec, slo, Tally(slo, settings.window != kNever)});
  calls_.push_back(0);
}

void Services::add_stages(const PipelineSpec& pipeline) {
  services_.back().pipeline = &pipeline;
  std::vector<Stage>& stages = services_.back().stages;
  for (const StageSpec& stage : pipeline.stages) {
    const std::string name = stage_name(pipeline.whole.name, stage.model);
    const auto model = std::ranges::find(models_, name, &ModelSpec::name) - models_.begin();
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
  for (Service& service : services_) {
    if (service.pipeline == nullptr) continue;
    service.needed_after = time_needed_after(*service.pipeline, [&](int stage) {
      const std::string& name = models_[service.stages[stage].model].name;
      const auto found = std::ranges::find(budgets, name, &StageBudget::model);
      return found == budgets.end() ? Duration(0) : from_ms(found->slo_ms);
    });
  }
}

void Services::call(size_t service, Time now) {
  ++outstanding_;
  ++calls_[service];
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

  ++call.stages_under_way;
  ready_.push_back({.id = kStageFlag | flight << kStageBits | stage,
                    .model = service.stages[stage].model,
                    .arrived = now,
                    .deadline = service.slo == kNever
                                    ? kNever
                                    : call.arrived + service.slo - service.needed_after[stage]});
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
