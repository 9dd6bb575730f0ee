#include "policy/scheduling/recent_requests.h"

namespace cotenant {
namespace {

constexpr Duration kRecentFor = std::chrono::seconds(10);
constexpr Duration kLongestRun = std::chrono::milliseconds(500);
constexpr double kLeastRecentRequests = 100;
constexpr size_t kMostRuns = 1024;

bool is_of_kind(const Request& request, const RequestKind& kind) {
  return request.rows == kind.rows && request.size == kind.size && request.shape == kind.shape;
}

}  // namespace

void RecentRequests::add(const Request& request, Time now) {
  ++count_;
  if (!runs_.empty() && is_of_kind(request, runs_.back().kind) &&
      now - runs_.back().began < kLongestRun) {
    ++runs_.back().kind.share;
    return;
  }
  runs_.push_back({{request.rows, request.size, request.shape, 1}, now});
  while (runs_.size() > kMostRuns || (now - runs_.front().began > kRecentFor &&
                                      count_ - runs_.front().kind.share >= kLeastRecentRequests)) {
    count_ -= runs_.front().kind.share;
    runs_.pop_front();
  }
}

std::vector<RequestKind> RecentRequests::kinds() const {
  std::vector<RequestKind> kinds;
  kinds.reserve(runs_.size());
  for (const Run& run : runs_) kinds.push_back(run.kind);
  return kinds;
}

}  // namespace cotenant
