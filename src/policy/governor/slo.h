#pragma once

#include <vector>

#include "policy/governor/allowance.h"
#include "policy/governor/control.h"
#include "policy/governor/settings.h"
#include "policy/governor/share.h"

namespace cotenant {

// The default policy. This class decides when jobs pause: in each busy period of a slice, jobs may
// run for the allowance. Then they sleep until the slice empties, or sooner if a deadline is at
// risk. The inner tier (AllowanceTuner) sets the allowance, and the outer tier (ShareTuner) the
// share.
class SloControl : public Control {
 public:
  SloControl(const GovernorSettings& settings, int units, Time now);

  void on_layout(const DeviceView& view, Time now) override;
  void on_new_jobs(Time now) override;
  void on_sharing(const Sharing& sharing, Time now) override;
  void on_unpinned(Time now) override { share_.keep_whole(now); }
  void on_job_usage(double units, Time now) override { share_.on_job_usage(units, now); }
  void on_slice(int slice, bool busy, Time safe_until, Time now) override;
  void on_batch(const BatchReport& batch, Time now) override;
  void on_outcome(const Request& request, Time answered, Time now) override;
  Decision decide(Time now) override;
  ControlState state(Time now) const override;

 private:
  struct BusyPeriod {
    bool busy = false;
    Time busy_since{0};
    Time safe_until = kNever;
    std::optional<Reason> pause;  // Once set, it stays for the rest of the busy period.
  };

  // Starts the slice's pause if its time has come. Returns when it will, if it has not.
  Time advance(BusyPeriod& period, Time now);

  Duration pause_delay_;
  bool only_when_idle_ = false;
  std::vector<BusyPeriod> periods_;
  AllowanceTuner allowance_;
  ShareTuner share_;
};

}  // namespace cotenant
