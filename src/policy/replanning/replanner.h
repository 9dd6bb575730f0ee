#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "policy/live_cost.h"
#include "policy/replanning/miss_window.h"
#include "policy/replanning/plan_change.h"
#include "policy/request_mix.h"

namespace cotenant {

// Follows request rates, costs and misses, and says when to change plans.
//
// It plans for a fifth more than the rates that it measures. It looks again within seconds when a
// rate outgrows that, when requests have become heavier, or when they keep missing their SLO. It
// waits for `period` when costs have otherwise changed or rates have fallen, and then plans for
// their peak in that period. The slices stay as they are unless the new ones are clearly better or
// free something.
class Replanner {
 public:
  static constexpr Duration kObserveEvery = std::chrono::milliseconds(500);

  // What a model or a pipeline has had since the last observation.
  struct Traffic {
    uint64_t arrived = 0;
    Timeliness ended;
  };

  // `input` has the rates that `plan` was made for.
  Replanner(PlanInput input, Plan plan, Duration period, Time now);

  // `traffic` has each model, and then each pipeline.
  void observe(std::span<const Traffic> traffic, LiveCosts costs, Time now);

  // Goes on from what `earlier` has seen of the models and pipelines that it shares with this one.
  // `costs` are those that the plan was made for.
  void continue_from(const Replanner& earlier, const LiveCosts& costs);

  // What the plan is made for.
  ByName planned_rates() const;
  const LiveCosts& planned_costs() const { return planned_costs_; }

  bool wants_review(Time now) const;

  // The plan to switch to, if any. This may take a second.
  std::optional<NodePlan> review(Time now);

 private:
  struct Rate {
    double average = 0;
    double peak = 0;  // Since the last review.
    double planned = 0;
    bool provisional = false;
    bool is_stated = false;  // `planned` is still what the configuration says.

    bool has_risen() const;
    bool revise(bool settled);  // Returns whether `planned` was set anew.
  };

  // Of the live costs against the planned ones.
  CostChange cost_change() const;
  bool is_missing() const;
  bool is_on_time() const;
  bool revise_rates(bool settled);
  PlanInput input_as_planned() const;
  bool should_move(const PlanInput& input, const NodePlan& next) const;
  std::optional<Plan> roomier_plan(PlanInput input) const;
  NodePlan next_plan(Time now);

  PlanInput input_;
  Plan plan_;
  Duration period_;
  std::vector<Rate> rates_;
  std::vector<MissWindow> misses_;  // Like rates_. Those of services without an SLO stay empty.
  LiveCosts costs_;
  LiveCosts planned_costs_;
  Time observed_at_;
  Time reviewed_at_;
  Time moved_at_;
  Duration miss_backoff_{0};        // It grows while reviews find no cure for misses.
  Time keeps_room_until_ = kNever;  // Set while the slices are larger than the estimate asks.
};

}  // namespace cotenant
