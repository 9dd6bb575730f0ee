#pragma once

#include <vector>

#include "config/config.h"
#include "policy/governor/control.h"
#include "server/jobs/gates.h"
#include "server/jobs/job.h"
#include "server/jobs/job_status.h"

namespace cotenant {

// The registry's side of the governors.
class GovernorAccess {
 public:
  virtual ~GovernorAccess() = default;

  // Tells a device's governor of its jobs, and returns its decision.
  virtual Decision report_jobs(int device, int count, double runnable) = 0;
  virtual bool serves_on(int device) const = 0;
};

// Turns governors' shares into each job's device, cores and turn.
class Steering {
 public:
  Steering(const std::vector<DeviceConfig>& devices, GovernorAccess& governors, Gates& gates);

  // Writes the page of every admitted job, and renews its lease.
  void steer(Jobs& jobs, Time now);

  void release(Job& job) { gates_.detach(job.page.get()); }
  JobStatus status_of(const Job& job) const;

 private:
  void place(Jobs& jobs) const;
  void divide(int device, const std::vector<Job*>& jobs, Time now);

  struct DeviceState {
    Decision decision;
    std::vector<Job*> divided_among;
    int divided_share = 0;
    Time divided_at{0};
  };

  const std::vector<DeviceConfig>& devices_;
  GovernorAccess& governors_;
  Gates& gates_;
  std::vector<DeviceState> states_;
};

}  // namespace cotenant
