#include "policy/planner/launching.h"

#include <algorithm>
#include <cmath>

namespace cotenant::planner {
namespace {

constexpr double kUnluckyDeviations = 2.5;
constexpr int kLaunchIterations = 8;

}  // namespace

// Waiting makes a stream launch for longer, which makes others wait. This starts from streams that
// always launch, so that every step is on the safe side.
LaunchQueue::LaunchQueue(const std::vector<LaunchLoad>& slices) {
  for (const LaunchLoad& slice : slices) {
    double time = 0;
    double weighted = 0;
    for (const LaunchLoad::Model& model : slice.models) {
      time += model.rate * model.launch_ms;
      weighted += model.rate * model.launch_ms * model.launch_ms;
    }
    launchers_.push_back({slice.streams, time > 0 ? weighted / time : 0, time > 0 ? 1.0 : 0.0});
  }
  for (int i = 0; i < kLaunchIterations; ++i) {
    for (size_t s = 0; s < slices.size(); ++s) {
      double busy = 0;
      double launching = 0;
      for (const LaunchLoad::Model& model : slices[s].models) {
        const double wait = wait_ms(s, model.launch_ms);
        busy += model.rate * (model.batch_ms + wait);
        launching += model.rate * (model.launch_ms * slices[s].streams + wait);
      }
      launchers_[s].chance = std::min(1.0, launching / std::max<double>(busy, slices[s].streams));
    }
  }
}

double LaunchQueue::wait_ms(size_t slice, double launch_ms) const {
  if (launch_ms == 0) return 0;
  double most = 0;
  double mean = 0;
  double variance = 0;
  for (size_t s = 0; s < launchers_.size(); ++s) {
    if (s == slice) continue;
    const auto& [streams, their_ms, chance] = launchers_[s];
    const double loss = std::max(launch_ms, their_ms);
    most += streams * loss;
    mean += streams * chance * loss;
    variance += streams * chance * (1 - chance) * loss * loss;
  }
  return std::min(most, mean + kUnluckyDeviations * std::sqrt(variance));
}

}  // namespace cotenant::planner
