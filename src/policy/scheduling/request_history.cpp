#include "policy/scheduling/request_history.h"

namespace cotenant {
namespace {

constexpr size_t kSamplesPerLevel = 512;

}  // namespace

void RequestHistory::add(const Request& request, Time now) {
  Sample carried{{request.rows, request.size, request.shape, 1}, now};
  for (size_t n = 0;; ++n) {
    std::deque<Sample>& level = n < levels_.size() ? levels_[n] : levels_.emplace_back();
    level.push_back(carried);
    if (level.size() <= kSamplesPerLevel) return;
    carried = level[random_.next() % 2];
    carried.kind.share *= 2;
    level.pop_front();
    level.pop_front();
  }
}

std::vector<RequestKind> RequestHistory::since(Time begin) const {
  std::vector<RequestKind> kinds;
  for (const std::deque<Sample>& level : levels_) {
    for (const Sample& sample : level) {
      if (sample.time >= begin) kinds.push_back(sample.kind);
    }
  }
  return kinds;
}

}  // namespace cotenant
