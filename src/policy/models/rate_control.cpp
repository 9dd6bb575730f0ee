#include "policy/models/rate_control.h"

#include <utility>

#include "policy/planner/services.h"

namespace cotenant {
namespace {

// A count that has fallen has started again.
uint64_t growth(uint64_t before, uint64_t now) { return now >= before ? now - before : now; }

}  // namespace

void RateControl::restart(const PlanInput& input, const Plan& plan, const LiveCosts& costs,
                          Time now) {
  const std::shared_ptr<Replanner> earlier = std::exchange(replanner_, nullptr);
  in_review_.reset();
  next_look_ = kNever;
  if (!period_ || input.models.size() + input.pipelines.size() == 0) return;
  replanner_ = std::make_shared<Replanner>(input, plan, *period_, now);
  if (earlier) replanner_->continue_from(*earlier, costs);
  names_.clear();
  for (const ModelSpec* service : services_of(input)) names_.push_back(service->name);
  next_look_ = now + Replanner::kObserveEvery;
}

void RateControl::advance(Time now, ModelActions& actions) {
  if (now < next_look_) return;
  next_look_ = now + Replanner::kObserveEvery;
  actions.emplace_back(model_action::Observe{});
}

void RateControl::on(const model_event::Observed& event, bool may_review, Time now,
                     ModelActions& actions) {
  if (!replanner_ || in_review_) return;
  std::vector<Replanner::Traffic> traffic;
  for (const std::string& name : names_) {
    Replanner::Traffic& since = traffic.emplace_back();
    if (const auto count = event.arrivals.find(name); count != event.arrivals.end()) {
      since.arrived = growth(last_arrivals_[name], count->second);
    }
    if (const auto ended = event.timeliness.find(name); ended != event.timeliness.end()) {
      const Timeliness& last = last_timeliness_[name];
      since.ended = {growth(last.on_time, ended->second.on_time),
                     growth(last.missed, ended->second.missed)};
    }
  }
  last_arrivals_ = event.arrivals;
  last_timeliness_ = event.timeliness;
  replanner_->observe(traffic, event.costs, now);
  if (!may_review || !replanner_->wants_review(now)) return;
  in_review_ = std::make_shared<Replanner>(*replanner_);
  next_look_ = kNever;
  actions.emplace_back(model_action::Review{in_review_});
}

std::optional<NodePlan> RateControl::on(const model_event::Reviewed& event, Time now) {
  if (event.replanner != in_review_) return std::nullopt;
  replanner_ = std::exchange(in_review_, nullptr);
  next_look_ = now + Replanner::kObserveEvery;
  return event.plan;
}

}  // namespace cotenant
