#include "policy/governor/quota.h"

#include <algorithm>
#include <utility>

namespace cotenant {
namespace {

constexpr double kUsableQuota = 0.97;
// The bucket holds a run of this length, within these fractions of a period's quota.
constexpr double kWorthwhileRunS = 0.003;
constexpr double kShallowestBucket = 0.04;
constexpr double kDeepestBucket = 0.15;

}  // namespace

double QuotaBudget::depth() const {
  const double whole = quota_.cores * to_seconds(quota_.period);
  return std::clamp(jobs_ * kWorthwhileRunS, kShallowestBucket * whole, kDeepestBucket * whole);
}

double QuotaBudget::net_rate() const {
  const double refill = kUsableQuota * quota_.cores - depth() / to_seconds(quota_.period);
  return refill - inference_ - server_ - (jobs_awake_ ? jobs_ : 0);
}

// A pause is paid for as it is ordered, so the level may be below zero by that much.
void QuotaBudget::advance(Time now) {
  const double filled = level_ + net_rate() * to_seconds(now - std::exchange(updated_at_, now));
  level_ = std::clamp(filled, std::min(level_, 0.0), depth());
}

void QuotaBudget::set_draws(double jobs, double server, Time now) {
  advance(now);
  jobs_ = jobs;
  server_ = server;
}

bool QuotaBudget::is_spent(double inference, Time now) {
  advance(now);
  inference_ = inference;
  if (level_ >= depth()) is_spent_ = false;
  if (level_ <= 0) is_spent_ = true;
  return is_spent_;
}

void QuotaBudget::set_jobs_awake(bool awake, Time now) {
  advance(now);
  if (std::exchange(jobs_awake_, awake) && !awake) level_ -= reserve();
}

Time QuotaBudget::next_change() const {
  const double rate = net_rate();
  if (is_spent_ ? rate <= 0 : rate >= 0) return kNever;
  const double to_go = (is_spent_ ? depth() : 0) - level_;
  return updated_at_ + from_seconds(std::max(to_go / rate, 0.0)) + std::chrono::microseconds(1);
}

}  // namespace cotenant
