#include "policy/replanning/miss_window.h"

#include <algorithm>
#include <cmath>

namespace cotenant {
namespace {

constexpr size_t kObservationsKept = 20;
constexpr int kObservationsWithMisses = 6;

}  // namespace

void MissWindow::observe(const Timeliness& ended) {
  if (ended.on_time + ended.missed == 0) return;
  if (observations_.size() == kObservationsKept) observations_.pop_front();
  observations_.push_back(ended);
}

double MissWindow::allowed_misses(const Timeliness& ended) const {
  return allowed_ * static_cast<double>(ended.on_time + ended.missed);
}

bool MissWindow::exceeds(const Timeliness& ended) const {
  return static_cast<double>(ended.missed) > allowed_misses(ended);
}

Timeliness MissWindow::total() const {
  Timeliness sum;
  for (const Timeliness& ended : observations_) {
    sum.on_time += ended.on_time;
    sum.missed += ended.missed;
  }
  return sum;
}

// Misses come in bunches, so they must pass twice the allowance by three standard deviations.
bool MissWindow::is_sustained() const {
  const auto has_misses = [this](const Timeliness& ended) { return exceeds(ended); };
  if (std::ranges::count_if(observations_, has_misses) < kObservationsWithMisses) return false;
  const Timeliness sum = total();
  const double allowed = allowed_misses(sum);
  return exceeds(observations_.back()) &&
         static_cast<double>(sum.missed) > 2 * allowed + 3 * std::sqrt(allowed);
}

bool MissWindow::is_on_time() const { return !observations_.empty() && !exceeds(total()); }

}  // namespace cotenant
