#pragma once

#include <optional>
#include <string>

#include "config/config.h"
#include "device/host.h"
#include "server/jobs/job.h"

namespace cotenant {

// Who may have host memory. Inference keeps a reserve, and training gets what is left.
class MemoryPolicy {
 public:
  MemoryPolicy(const TrainingConfig& config, HostMemory host);

  // Why a job of this size cannot start beside the admitted ones, if it cannot.
  std::optional<std::string> obstacle(uint64_t wanted, const Jobs& jobs) const;

  // Whether it could start if no job ran. One that could not is no reason for others to wait.
  bool could_ever_fit(uint64_t wanted, const Jobs& jobs) const;

  // What jobs could have if none ran.
  uint64_t capacity(const Jobs& jobs) const;

  // The job that choose_eviction() names. `fall_rate` is that of the host's free memory.
  std::optional<Victim> victim(Jobs& jobs, double fall_rate) const;

 private:
  HostMemory host_;
  std::optional<uint64_t> budget_;
  uint64_t reserve_;
};

}  // namespace cotenant
