#pragma once

#include <optional>
#include <vector>

#include "policy/governor/control.h"
#include "policy/governor/settings.h"

namespace cotenant {

// The outer tier of `slo`: picks the share at which training makes the most progress, taken as the
// units that it can use times the fraction of time that it is awake.
//
// Where a share is particular units, the sleep at every share is known without trying it: jobs
// would sleep whenever a slice within that share wanted a pause. Where a share is only a cap,
// the tuner tries a smaller one after sustained sleep and a larger one after none, and goes back if
// that did not pay. Either way a change must win more than the restart that it costs.
class ShareTuner {
 public:
  ShareTuner(const GovernorSettings& settings, int units, Time now);

  void on_layout(const std::vector<int>& slice_units, Time now);
  void on_new_jobs(Time now);
  void on_sharing(const Sharing& sharing, Time now);
  void on_job_usage(double units, Time now);

  // From now on the share is all of the device.
  void keep_whole(Time now);

  // From now on, the last slice that wants a pause is `last_pausing`, or none if that is -1.
  // Returns whether the share changed.
  bool update(int last_pausing, Time now);

  int share() const { return share_; }
  int first_slice_reached() const { return first_slice_at(share_); }
  Time next_review() const { return period_start_ + period_; }

 private:
  struct Trial {
    int share_before;
    double progress_before;
  };

  int first_slice_at(int share) const;
  double sleep_at(int share) const;
  double progress_at(int share) const;
  int best_placed_share() const;
  int next_capped_share();
  void start_period(Time now);
  void set_restart_cost(Duration cost);

  bool placed_;
  int units_;
  bool can_change_ = true;
  Duration period_{0};
  double worthwhile_ = 1;  // The gain in progress, as a ratio, that pays for a change.
  int share_;
  std::vector<int> slice_ends_;

  Time period_start_;
  Time updated_at_;
  int last_pausing_ = -1;
  std::vector<Duration> time_as_last_pausing_;  // By slice, in this period.

  std::optional<double> appetite_;  // The units that the jobs use when they could have more.
  Time appetite_seen_{0};

  std::optional<Trial> trial_;
  int rest_ = 0;  // Periods to wait before the next trial.
  int failed_trials_ = 0;
};

}  // namespace cotenant
