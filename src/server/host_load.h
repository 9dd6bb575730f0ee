#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "util/time.h"

namespace cotenant {

// What the server's cores lose to things that it does not govern.
struct HostLoss {
  double others_s = 0;  // Core-seconds, to other programs.
  double stolen_s = 0;  // Core-seconds, to a hypervisor's other machines.
  double throttled_periods = 0;

  HostLoss& operator+=(const HostLoss& other);
  HostLoss per(double seconds) const;
};

// Works out HostLoss from readings of counters, taken about a second apart.
class HostLoad {
 public:
  // Totals since any fixed moment.
  struct Reading {
    Time at{0};
    Duration busy{0};  // Of the CPUs that the server uses.
    Duration stolen{0};
    Duration own{0};  // Of the server, its workers and its jobs.
    uint64_t throttled_periods = 0;
  };

  // A loss of fewer cores than this is not worth naming.
  static constexpr double kNotableCores = 0.25;

  // Other programs may use `spare` of the CPUs and take nothing from the server.
  HostLoad(int cpus, int spare) : cpus_(cpus), spare_(spare) {}

  void add(const Reading& reading);

  const HostLoss& total() const { return total_; }

  // The mean for a second, over the last five.
  HostLoss recent() const;

  // By the second's start, for as long as a History lasts.
  const std::map<Time, HostLoss>& seconds() const { return seconds_; }

 private:
  int cpus_;
  int spare_;
  std::optional<Reading> last_;
  double credit_s_ = 0;  // Own time that has not shown as busy time.
  HostLoss total_;
  std::map<Time, HostLoss> seconds_;
};

}  // namespace cotenant
