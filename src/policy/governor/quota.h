#pragma once

#include "util/time.h"

namespace cotenant {

// A cgroup's limit: once its processes have used `cores` times `period`, the kernel stops all of
// them until the period ends.
struct CpuQuota {
  double cores = 1;
  Duration period = std::chrono::milliseconds(100);
};

// Keeps jobs from spending a CPU quota that inference draws on too. Priorities cannot do that,
// because the kernel throttles the whole cgroup.
//
// It is a token bucket of depth B, filled at the rate R. Inference, the server and running jobs all
// drain it, and jobs sleep from when it is empty until it is full. With Q cores and a period T,
//
//     R T + B = 0.97 Q T
//
// so no period is overdrawn, whenever it begins, unless inference itself uses more than R.
class QuotaBudget {
 public:
  QuotaBudget(CpuQuota quota, Duration pause_delay, Time now)
      : quota_(quota), pause_delay_(pause_delay), level_(depth()), updated_at_(now) {}

  // The cores that jobs keep busy while they are awake, and that the server's own threads do.
  void set_draws(double jobs, double server, Time now);

  // From now on, inference keeps this many cores busy. Returns whether jobs must sleep.
  bool is_spent(double inference, Time now);
  void set_jobs_awake(bool awake, Time now);

  // When is_spent() will change, if nothing else does.
  Time next_change() const;

 private:
  void advance(Time now);
  double depth() const;
  double reserve() const { return jobs_ * to_seconds(pause_delay_); }
  double net_rate() const;

  CpuQuota quota_;
  Duration pause_delay_;
  double jobs_ = 0;
  double server_ = 0;
  double inference_ = 0;
  bool jobs_awake_ = false;
  bool is_spent_ = false;
  double level_;  // In core-seconds.
  Time updated_at_;
};

}  // namespace cotenant
