#pragma once

#include <deque>
#include <vector>

#include "policy/arrivals.h"
#include "policy/profile.h"
#include "policy/request.h"

namespace cotenant {

// The kinds of all of one model's requests, in a memory that grows with the logarithm of their
// number. The latest are kept as they are, and older ones as ever thinner random samples.
class RequestHistory {
 public:
  void add(const Request& request, Time now);

  // As LiveCost::requests.
  std::vector<RequestKind> since(Time begin) const;

 private:
  struct Sample {
    RequestKind kind;  // Its share is the count of requests that it stands for.
    Time time;
  };

  std::vector<std::deque<Sample>> levels_;  // A sample of level n stands for 2^n requests.
  Random random_{1};
};

}  // namespace cotenant
