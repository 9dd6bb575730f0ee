#pragma once

#include <deque>
#include <vector>

#include "policy/profile.h"
#include "policy/request.h"

namespace cotenant {

// The kinds of one model's requests in the 10 s up to its latest. It goes further back to have 100
// requests, and less far to keep to a bounded memory.
class RecentRequests {
 public:
  void add(const Request& request, Time now);

  // As LiveCost::requests.
  std::vector<RequestKind> kinds() const;

 private:
  // Requests of one kind that came one after another.
  struct Run {
    RequestKind kind;
    Time began;
  };

  std::deque<Run> runs_;
  double count_ = 0;
};

}  // namespace cotenant
