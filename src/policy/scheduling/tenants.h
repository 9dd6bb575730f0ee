#pragma once

#include <vector>

#include "policy/scheduling/estimator.h"
#include "policy/workload.h"

namespace cotenant {

// A model as a plan puts it on a slice.
struct Tenant {
  int model;
  const ModelSpec* spec;
  int cap;
  double rate;
  const Estimator* estimator;
  RequestMix mix{{}};
};

// What follows for one tenant from the others of its slice.
struct TenantTerms {
  double share;      // Of the slice's time.
  int planned_rows;  // The most efficient batch that its rate can gather within its SLO.
  int usual_rows;    // A request of more rows is beyond what the plan allows for.
  bool may_gather;   // No model of its level has to fear a full batch of another.

  // For its ordinary requests and for its bulk ones: the priority level, and the longest batch that
  // leaves time to the models that cannot pre-empt that level.
  struct Turn {
    int level = 0;
    Duration longest_block = kNever;
  };
  Turn ordinary;
  Turn bulk;
};

std::vector<TenantTerms> terms_of(const std::vector<Tenant>& tenants, int streams, bool preempts);

inline Duration slo_of(const ModelSpec& spec) {
  return spec.slo_ms ? from_ms(*spec.slo_ms) : kNever;
}

}  // namespace cotenant
