#pragma once

#include <memory>
#include <optional>
#include <set>

#include "policy/models/actions.h"
#include "policy/models/events.h"

namespace cotenant {

// Runs a Replanner on what the driver observes. What it has learned of a model's rate and costs
// lasts through changes to other models.
class RateControl {
 public:
  // Without a period, plans do not follow rates.
  explicit RateControl(std::optional<Duration> period) : period_(period) {}

  // The models have changed. `plan` was made for the input's rates, and for `costs`.
  void restart(const PlanInput& input, const Plan& plan, const LiveCosts& costs, Time now);

  // What the plan is made for now.
  ByName rates() const { return replanner_ ? replanner_->planned_rates() : ByName(); }
  LiveCosts costs() const { return replanner_ ? replanner_->planned_costs() : LiveCosts(); }

  void advance(Time now, ModelActions& actions);
  void on(const model_event::Observed& event, bool may_review, Time now, ModelActions& actions);

  // The plan to switch to, if any.
  std::optional<NodePlan> on(const model_event::Reviewed& event, Time now);

  Time next_wake() const { return next_look_; }

 private:
  std::optional<Duration> period_;
  std::shared_ptr<Replanner> replanner_;
  std::shared_ptr<Replanner> in_review_;  // A copy, which is the driver's until it comes back.
  std::vector<std::string> names_;        // Of the models, and then of the pipelines.
  std::map<std::string, uint64_t> last_arrivals_;
  std::map<std::string, Timeliness> last_timeliness_;
  Time next_look_ = kNever;
};

}  // namespace cotenant
