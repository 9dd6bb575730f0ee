#pragma once

#include <string>
#include <vector>

#include "policy/planner/planner.h"

namespace cotenant::planner {

// A stream of requests to place: a model, or a model's part in a pipeline. A search works on copies
// whose rates and SLOs carry its margins.
struct Demand {
  std::string name;
  std::string profile;
  std::string owner;  // The model or pipeline whose SLO this serves.
  bool has_slo = true;
  double slo_ms = 0;         // Without an SLO, a time so long that only throughput matters.
  double miss = 0.01;        // The fraction of requests that may be late.
  double owner_miss = 0.01;  // The same for the owner, whose stages share it.
  double rate = 0;           // Requests a second. Never zero, so that a part of it has a meaning.
  double stated_rate = 0;    // What its rates in a plan add up to.
  int burst = 1;             // Requests that arrive together, from stages that run one model.
  int max_batch = 0;
  bool only_a_stage = false;  // A model with no rate or SLO of its own, listed for a pipeline.
  const std::vector<Time>* trace = nullptr;  // Points into the PlanInput. Null means Poisson.
  const RequestMix* mix = nullptr;           // Points into the PlanInput.

  // Nothing bounds what clients send to a model without an SLO, whatever rate is stated.
  bool may_flood() const { return !has_slo && !only_a_stage; }
};

// The input's models and then its stages. A stage without a budget has its pipeline's whole SLO.
std::vector<Demand> demands_of(const PlanInput& input, const std::vector<StageBudget>& budgets);

// The same, less the models that are only stages. Only a live server places those, since nothing
// stops a client from calling them.
std::vector<Demand> stated_demands(const PlanInput& input, const std::vector<StageBudget>& budgets);

// The Poisson rate that needs as fast a server as the demand's trace does. Without a trace, its
// rate.
double equivalent_rate(const Demand& demand);

// How many devices the models' memory fills, at the least. Zero if some device has no limit.
double memory_bound(const PlanInput& input, const std::vector<Demand>& demands);

}  // namespace cotenant::planner
