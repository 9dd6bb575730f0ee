#include "verify/stretch.h"

#include <algorithm>

#include "policy/arrivals.h"

namespace cotenant::verify {
namespace {

constexpr int64_t kMostStarts = 1'000'000;

int64_t requests_before(const std::vector<Time>& log, Time time) {
  const Duration lap = trace_length(log);
  return time / lap * std::ssize(log) + (std::ranges::lower_bound(log, time % lap) - log.begin());
}

}  // namespace

Time busiest_start(const std::vector<ModelSpec>& models, Duration length) {
  Duration longest{0};
  for (const ModelSpec& model : models) {
    if (!model.arrivals.empty()) longest = std::max(longest, trace_length(model.arrivals));
  }
  const Duration step = std::max({length / 8, longest / kMostStarts, Duration(1)});
  Time best{0};
  double most = 0;
  for (Time start{0}; start + length - step < longest; start += step) {
    double load = 0;
    for (const ModelSpec& model : models) {
      const std::vector<Time>& log = model.arrivals;
      if (log.empty()) continue;
      const int64_t requests = requests_before(log, start + length) - requests_before(log, start);
      load += static_cast<double>(requests) / trace_rate(log);
    }
    if (load > most) {
      best = start;
      most = load;
    }
  }
  return best;
}

std::vector<Time> stretch_of(const std::vector<Time>& log, Time start, Duration length) {
  const Duration lap = trace_length(log);
  const int64_t end = requests_before(log, start + length);
  std::vector<Time> times;
  for (int64_t i = requests_before(log, start); i < end; ++i) {
    times.push_back(i / std::ssize(log) * lap + log[i % std::ssize(log)] - start);
  }
  return times;
}

}  // namespace cotenant::verify
