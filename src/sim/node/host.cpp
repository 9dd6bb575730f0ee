#include "sim/node/host.h"

#include <algorithm>
#include <set>
#include <utility>

namespace cotenant::sim {
namespace {

// A stage's model need not be among those that clients call.
std::vector<LoadedModel> loads_of(const PlanInput& input) {
  std::vector<LoadedModel> loads;
  std::set<std::string> names;
  const auto add_model = [&](const std::string& name) {
    const uint64_t id = loads.size() + 1;
    if (names.insert(name).second)
      loads.push_back({.id = id, .name = name, .versions = {{id, name}}});
  };
  for (const ModelSpec& model : input.models) add_model(model.name);
  for (const PipelineSpec& pipeline : input.pipelines) {
    std::vector<std::string> stages;
    for (const StageSpec& stage : pipeline.stages) add_model(stages.emplace_back(stage.model));
    loads.push_back({.id = loads.size() + 1, .name = pipeline.whole.name, .stages = stages});
  }
  return loads;
}

}  // namespace

Host::Host(const PlanInput& input, const Settings& settings, Hooks hooks)
    : input_(input),
      settings_(settings),
      hooks_(std::move(hooks)),
      node_({whole_devices(input), settings.replan_period}, {}, nullptr),
      loads_(loads_of(input)) {}

void Host::start(Plan plan, Time now) {
  first_plan_ = std::move(plan);
  now_ = now;
  run(model_event::Requested{.kind = model_event::Requested::Kind::kStart});
}

Time Host::next_wake() const { return std::min(node_.models().next_wake(), review_ends_); }

void Host::advance(Time now) {
  now_ = now;
  if (now < review_ends_) return run(model_event::Timer{});
  review_ends_ = kNever;
  run(*std::exchange(review_, std::nullopt));
}

void Host::run(ModelEvent event) {
  for (events_.push_back(std::move(event)); !events_.empty(); events_.pop_front()) {
    for (const ModelAction& action : node_.step(events_.front(), now_)) {
      std::visit([this](const auto& each) { carry_out(each); }, action);
    }
  }
}

void Host::carry_out(const model_action::List& action) {
  model_event::Listed listed{action.change};
  for (const LoadedModel& load : loads_) listed.names.push_back({load.name});
  events_.emplace_back(std::move(listed));
}

void Host::carry_out(const model_action::Prepare& action) {
  events_.emplace_back(model_event::Prepared{action.change, loads_});
}

void Host::carry_out(const model_action::MakePlan& action) {
  const std::shared_ptr<const PlanInput> unowned(std::shared_ptr<void>(), &input_);
  events_.emplace_back(model_event::Planned{action.change, unowned, {first_plan_}});
}

void Host::carry_out(const model_action::Observe& /*action*/) {
  events_.emplace_back(hooks_.observe());
}

void Host::carry_out(const model_action::Review& action) {
  review_ = {action.replanner, action.replanner->review(now_)};
  review_ends_ = review_->plan ? now_ + settings_.switch_delay : now_;
}

void Host::carry_out(const model_action::StartWorker& action) {
  events_.emplace_back(model_event::WorkerStarted{action.worker});
}

void Host::carry_out(const model_action::Open& action) {
  events_.emplace_back(model_event::Opened{action.session});
}

void Host::carry_out(const model_action::Close& action) {
  events_.emplace_back(model_event::Closed{action.session});
}

void Host::carry_out(const model_action::PlanChanged& action) {
  hooks_.plan_changed(action.plan.plan);
}

}  // namespace cotenant::sim
