#pragma once

#include "config/config.h"
#include "policy/eviction.h"
#include "server/jobs/gpu_watch.h"
#include "server/jobs/job.h"

namespace cotenant {

// Who may have one GPU's memory. Inference keeps a reserve, and training gets what is left.
class GpuMemoryPolicy {
 public:
  // `needed` is what inference is about to take.
  GpuMemoryPolicy(const TrainingConfig& config, int device, const GpuReading::Device& reading,
                  uint64_t needed, const Jobs& jobs);

  // What a new job could have, once the admitted ones have all that they were promised.
  uint64_t room() const;

  // What jobs could have if none ran.
  uint64_t capacity() const;

  bool is_short() const { return pool().shortfall() > 0; }

  uint64_t held_by_jobs() const { return used_; }

  // The job that choose_eviction() names. The other arguments are MemoryPool's.
  std::optional<Victim> victim(Jobs& jobs, double fall_rate, Duration patience) const;

 private:
  uint64_t held_by(const Job& job) const;
  MemoryPool pool() const;

  int device_;
  const GpuReading::Device& reading_;
  uint64_t reserve_;
  uint64_t needed_;
  uint64_t used_ = 0;
  uint64_t promised_ = 0;  // What jobs use or may yet use, whichever is more.
};

}  // namespace cotenant
