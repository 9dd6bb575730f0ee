#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <vector>

#include "config/device_config.h"
#include "job/protocol/page.h"
#include "policy/governor/control.h"
#include "util/mutex.h"

namespace cotenant {

// Carries governors' pauses and vacated cores to the jobs. It is apart from the registry so that
// the request path never waits for more than a write and a wake-up for each user who has jobs.
// Thread-safe.
class PauseSwitch {
 public:
  // Throws InputError for more than job::kMostDevices.
  explicit PauseSwitch(const std::vector<DeviceConfig>& devices);

  // Jobs keep off every hardware thread of a vacated unit's core.
  void set_orders(int device, bool paused, const UnitSet& vacated);

  // The page is kept up to date for as long as anyone holds it. One thread calls these two.
  std::shared_ptr<job::UserPage> page_for(uid_t user);
  void renew_leases();

 private:
  struct Device {
    std::vector<job::CpuSet> cpus_by_unit;
    bool paused = false;
    job::CpuSet vacated;
  };

  Mutex mutex_;
  std::vector<Device> devices_ GUARDED_BY(mutex_);
  job::CpuSet vacated_ GUARDED_BY(mutex_);  // On all devices.
  std::map<uid_t, std::shared_ptr<job::UserPage>> pages_ GUARDED_BY(mutex_);
};

}  // namespace cotenant
