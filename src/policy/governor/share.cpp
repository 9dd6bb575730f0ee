#include "policy/governor/share.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace cotenant {
namespace {

using std::chrono::seconds;

constexpr double kHysteresis = 1.1;
constexpr int kPeriodsPerRestart = 10;
// A smaller share gives up speed in inference's idle time, so it pays only where there is little.
constexpr double kSustainedSleep = 0.75;
constexpr double kNoSleep = 0.05;
constexpr double kStep = 1.4;
constexpr int kLongestRest = 32;
constexpr double kFillsItsShare = 0.7;
// Jobs that fill a reduced share may have grown since, so they are offered more again after this.
constexpr Duration kAppetiteLasts = seconds(60);

}  // namespace

ShareTuner::ShareTuner(const GovernorSettings& settings, int units, Time now)
    : placed_(settings.share_is_placed),
      units_(units),
      share_(units),
      period_start_(now),
      updated_at_(now) {
  set_restart_cost(settings.restart_cost);
}

void ShareTuner::set_restart_cost(Duration cost) {
  period_ = std::max<Duration>(seconds(placed_ ? 2 : 10), kPeriodsPerRestart * cost);
  worthwhile_ = kHysteresis + to_ms(cost) / to_ms(period_);
}

void ShareTuner::on_sharing(const Sharing& sharing, Time now) {
  can_change_ = sharing.share_can_change;
  set_restart_cost(sharing.restart_cost);
  if (!sharing.share) return;
  share_ = *sharing.share;
  trial_.reset();
  start_period(now);
}

void ShareTuner::keep_whole(Time now) { on_sharing({.share = units_}, now); }

void ShareTuner::on_layout(const std::vector<int>& slice_units, Time now) {
  const std::vector<int> before = std::exchange(slice_ends_, slice_units);
  std::partial_sum(slice_ends_.begin(), slice_ends_.end(), slice_ends_.begin());
  if (slice_ends_.empty() || (placed_ && slice_ends_ != before)) share_ = units_;
  last_pausing_ = -1;
  start_period(now);
}

void ShareTuner::on_new_jobs(Time now) {
  appetite_.reset();
  trial_.reset();
  rest_ = failed_trials_ = 0;
  start_period(now);
}

void ShareTuner::on_job_usage(double units, Time now) {
  if (units < kFillsItsShare * share_) {
    appetite_ = std::max(1.0, std::ceil(units - 0.1));
    appetite_seen_ = now;
  } else if (appetite_ && (units > *appetite_ + 0.25 || now - appetite_seen_ > kAppetiteLasts)) {
    appetite_.reset();
  }
}

void ShareTuner::start_period(Time now) {
  period_start_ = updated_at_ = now;
  time_as_last_pausing_.assign(slice_ends_.size(), Duration::zero());
}

int ShareTuner::first_slice_at(int share) const {
  if (!placed_) return 0;
  return static_cast<int>(std::ranges::upper_bound(slice_ends_, units_ - share) -
                          slice_ends_.begin());
}

double ShareTuner::sleep_at(int share) const {
  const Duration asleep = std::accumulate(time_as_last_pausing_.begin() + first_slice_at(share),
                                          time_as_last_pausing_.end(), Duration::zero());
  return to_ms(asleep) / to_ms(updated_at_ - period_start_);
}

double ShareTuner::progress_at(int share) const {
  return std::min<double>(share, appetite_.value_or(units_)) * (1 - sleep_at(share));
}

// Only shares that end where a slice ends are worth having.
int ShareTuner::best_placed_share() const {
  int best = units_;
  for (const int end : slice_ends_) {
    if (end < units_ && progress_at(units_ - end) > progress_at(best)) best = units_ - end;
  }
  const bool costs_nothing = best > share_ && sleep_at(best) <= sleep_at(share_);
  return costs_nothing || progress_at(best) > worthwhile_ * progress_at(share_) ? best : share_;
}

int ShareTuner::next_capped_share() {
  if (const std::optional<Trial> trial = std::exchange(trial_, std::nullopt)) {
    if (progress_at(share_) <= trial->progress_before) {
      rest_ = std::min(4 << std::min(failed_trials_++, 4), kLongestRest);
      return trial->share_before;
    }
    failed_trials_ = 0;
  }
  if (rest_ > 0) {
    --rest_;
    return share_;
  }
  const double sleep = sleep_at(share_);
  int next = share_;
  if (sleep < kNoSleep) next = std::min(units_, static_cast<int>(std::ceil(share_ * kStep)));
  if (sleep > kSustainedSleep) next = std::max(1, static_cast<int>(share_ / kStep));
  // Not even with no sleep at all would the new share pay for its restart.
  if (next < worthwhile_ * progress_at(share_)) return share_;
  if (next != share_) trial_ = {share_, progress_at(share_)};
  return next;
}

bool ShareTuner::update(int last_pausing, Time now) {
  if (last_pausing_ >= 0) time_as_last_pausing_[last_pausing_] += now - updated_at_;
  updated_at_ = now;
  last_pausing_ = last_pausing;
  if (now < next_review()) return false;
  if (!can_change_) {
    start_period(now);
    return false;
  }
  const int before = std::exchange(share_, placed_ ? best_placed_share() : next_capped_share());
  start_period(now);
  return share_ != before;
}

}  // namespace cotenant
