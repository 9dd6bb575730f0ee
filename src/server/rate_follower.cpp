#include "server/rate_follower.h"

#include "util/background.h"
#include "util/log.h"

namespace cotenant {

RateFollower::RateFollower(PlanInput input, Plan plan, bool is_in_place, Duration period,
                           Endpoints endpoints, const Runtime& runtime,
                           std::function<void(const NodePlan&)> adopt)
    : input_(std::move(input)),
      plan_(std::move(plan)),
      endpoints_(std::move(endpoints)),
      runtime_(runtime),
      adopt_(std::move(adopt)),
      replanner_(input_, plan_, period, clock_now()) {
  if (!is_in_place) replanner_.set_plan(plan_);
  publish_rates();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void RateFollower::publish_rates() {
  std::map<std::string, double> rates;
  for (const ModelSpec& model : input_.models)
    rates.emplace(model.name, replanner_.planned_rate(rates.size()));
  for (const PipelineSpec& pipeline : input_.pipelines)
    rates.emplace(pipeline.whole.name, replanner_.planned_rate(rates.size()));
  const std::lock_guard lock(mutex_);
  planned_rates_ = std::move(rates);
}

std::map<std::string, double> RateFollower::planned_rates() const {
  const std::lock_guard lock(mutex_);
  return planned_rates_;
}

void RateFollower::run(const std::stop_token& stop) {
  std::vector<uint64_t> at_start;
  at_start.reserve(endpoints_.size());
  for (const auto& endpoint : endpoints_) at_start.push_back(endpoint->stats().arrivals());
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  const auto is_stopped = [&] { return stop.stop_requested(); };
  while (!sleeper.wait_for(lock, stop, Replanner::kObserveEvery, is_stopped)) {
    observe(at_start);
    if (!replanner_.wants_review(clock_now())) continue;
    review();
    publish_rates();
  }
}

void RateFollower::observe(const std::vector<uint64_t>& at_start) {
  std::vector<uint64_t> totals;
  totals.reserve(endpoints_.size());
  for (const auto& endpoint : endpoints_)
    totals.push_back(endpoint->stats().arrivals() - at_start[totals.size()]);
  replanner_.observe(totals, clock_now());
  runtime_.inspect([&](const Scheduler& scheduler, Time /*now*/) {
    for (size_t i = 0; i < input_.models.size(); ++i) {
      replanner_.set_drift(i, scheduler.drift(scheduler.index_of(input_.models[i].name)));
    }
  });
}

void RateFollower::review() {
  try {
    std::optional<NodePlan> next;
    in_background([&] { next = replanner_.review(clock_now()); });
    if (!next) return;
    adopt_(*next);
    plan_ = next->plan;
  } catch (const std::exception& error) {
    log::error("cannot change plans, so the current one stays: {}", error.what());
    replanner_.set_plan(plan_);
  }
}

}  // namespace cotenant
