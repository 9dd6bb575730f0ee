#include "policy/governor/harm.h"

#include <algorithm>

namespace cotenant {
namespace {

constexpr double kHarmMemoryMs = 1000;
constexpr double kLeastHarmMemory = 0.98;  // For each batch, however long.
// The weight of the prior against that of the batches, beyond one batch's worth at the start.
constexpr double kPriorWeight = 0.005;

}  // namespace

void HarmEstimator::learn(Duration took, Duration expected, Exposure exposure) {
  const double ms = to_ms(took);
  if (ms <= 0) return;
  const double local = std::min(to_ms(exposure.local) / ms, 1.0);
  const double remote = std::min(to_ms(exposure.remote) / ms, 1 - local);
  // Batches that were quicker than expected count too, or jitter would look like harm.
  const double lost = std::clamp(1 - to_ms(expected) / ms, -(local + remote), local + remote);
  has_seen_local_ |= local > 0.1;

  const double kept = std::max(kLeastHarmMemory, 1 - ms / kHarmMemoryMs);
  const auto add = [&](double& sum, double value) { sum = sum * kept + ms * value; };
  add(weight_, 1);
  add(local_local_, local * local);
  add(local_remote_, local * remote);
  add(remote_remote_, remote * remote);
  add(local_lost_, local * lost);
  add(remote_lost_, remote * lost);

  const double prior = weight_ * (kPriorWeight + 1 / ++batches_);
  const double a = local_local_ + prior;
  const double b = local_remote_;
  const double d = remote_remote_ + prior;
  const double u = local_lost_ + prior;
  const double determinant = a * d - b * b;
  local_ = std::clamp((u * d - remote_lost_ * b) / determinant, 0.0, 1.0);
  remote_ = std::clamp((remote_lost_ * a - u * b) / determinant, 0.0, 1.0);
}

}  // namespace cotenant
