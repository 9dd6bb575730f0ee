#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "config/device_config.h"
#include "util/time.h"

namespace cotenant {

// One look at the GPUs. A job is known by its keeper, whose descendants are its processes.
struct GpuReading {
  struct Device {
    uint64_t total = 0;
    std::optional<uint64_t> free;  // Nothing without NVML, and for a device that is no GPU.
    std::map<pid_t, uint64_t> by_keeper;
  };
  Time taken{0};
  std::set<pid_t> keepers;  // Those whose memory was looked for.
  std::vector<Device> devices;
  std::map<pid_t, bool> listed_by_mps;  // For the keepers that it was asked about.
};

// Asks NVML and the MPS daemon about jobs. Either can take seconds, or hang on a faulty GPU, so
// this has a thread of its own and leases are renewed meanwhile. Thread-safe.
class GpuWatch {
 public:
  // `on_reading` is called on that thread.
  GpuWatch(const std::vector<DeviceConfig>& devices, std::function<void()> on_reading);

  // `unconfirmed` are those to look for among the daemon's clients. It looks often while there are
  // `any_jobs`, waiting ones included.
  void follow(std::set<pid_t> keepers, std::set<pid_t> unconfirmed, bool any_jobs);
  void look_now();
  GpuReading reading() const;

 private:
  void run(const std::stop_token& stop);

  const std::vector<DeviceConfig>& devices_;
  std::function<void()> on_reading_;

  mutable std::mutex mutex_;
  std::condition_variable_any asked_;
  bool is_asked_ = false;
  bool any_jobs_ = false;
  std::set<pid_t> keepers_;
  std::set<pid_t> unconfirmed_;
  GpuReading reading_;

  std::jthread thread_;
};

}  // namespace cotenant
