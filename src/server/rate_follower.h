#pragma once

#include <map>
#include <thread>

#include "policy/replanning/replanner.h"
#include "server/catalog.h"
#include "server/runtime.h"

namespace cotenant {

// A thread that drives a Replanner with one set of models' measured rates.
class RateFollower {
 public:
  // `endpoints` has one for each of the input's models, then pipelines. `adopt` is called on the
  // thread, and throws if the plan cannot be put in place. Unless `is_in_place`, it is called at
  // the first review.
  RateFollower(PlanInput input, Plan plan, bool is_in_place, Duration period, Endpoints endpoints,
               const Runtime& runtime, std::function<void(const NodePlan&)> adopt);

  // What the plan is made for now, by name.
  std::map<std::string, double> planned_rates() const;

 private:
  void run(const std::stop_token& stop);
  void observe(const std::vector<uint64_t>& at_start);
  void review();
  void publish_rates();

  PlanInput input_;
  Plan plan_;
  Endpoints endpoints_;
  const Runtime& runtime_;
  std::function<void(const NodePlan&)> adopt_;
  Replanner replanner_;

  mutable std::mutex mutex_;
  std::map<std::string, double> planned_rates_;
  std::jthread thread_;
};

}  // namespace cotenant
