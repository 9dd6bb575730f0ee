#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "policy/planner/planner.h"

namespace cotenant {

// Follows request rates, and says when to change plans.
//
// It plans for a fifth more than it measures. It looks again within seconds when a rate outgrows
// that, but only after `period` when rates have fallen, and then for their peak in that period. The
// slices stay as they are unless the new ones are clearly better or free something.
class Replanner {
 public:
  static constexpr Duration kObserveEvery = std::chrono::milliseconds(500);

  // `input` has the rates that `plan` was made for.
  Replanner(PlanInput input, Plan plan, Duration period, Time now);

  // The requests so far of each model, then of each pipeline.
  void observe(std::span<const uint64_t> totals, Time now);

  // A model's batches take this many times what its profile says.
  void set_drift(size_t model, double drift) { drifts_[model] = drift; }

  // For when a plan could not be put in place. The next review then gives one, whatever the rates.
  void set_plan(Plan plan) {
    plan_ = std::move(plan);
    owes_plan_ = true;
  }

  // For each model, then each pipeline.
  double planned_rate(size_t service) const { return rates_[service].planned; }

  bool wants_review(Time now) const;

  // The plan to switch to, if any. This may take a second.
  std::optional<NodePlan> review(Time now);

 private:
  struct Rate {
    uint64_t total = 0;
    double average = 0;
    double peak = 0;  // Since the last review.
    double planned = 0;
    bool provisional = false;

    bool has_risen() const;
    bool revise(bool settled);  // Returns whether `planned` was set anew.
  };

  bool has_drifted() const;
  PlanInput input_at_planned_rates() const;
  bool is_worth_moving_to(const PlanInput& input, const Plan& candidate) const;

  PlanInput input_;
  Plan plan_;
  bool owes_plan_ = false;
  Duration period_;
  std::vector<Rate> rates_;
  std::vector<double> drifts_;
  std::vector<double> planned_drifts_;
  Time observed_at_;
  Time reviewed_at_;
};

}  // namespace cotenant
