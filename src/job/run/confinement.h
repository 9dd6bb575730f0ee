#pragma once

#include <vector>

#include "job/run/tree.h"

namespace cotenant::job {

// A job's cores and priority. New threads inherit both; this puts back any that chose otherwise.
class Confinement {
 public:
  Confinement();

  // The job keeps within the affinity that `run` was given, too, where that leaves it any of
  // these cores: elsewhere the governor would not know where it runs. No cores means all of its
  // own. Linux lets a job leave idle priority only with CAP_SYS_NICE or RLIMIT_NICE. Returns
  // whether anything changed.
  bool set(const std::vector<int>& cores, bool idle_priority);

  const std::vector<int>& cores() const { return cores_; }

  // With `reset`, every thread gets all of the job's cores. Without it, a thread that has pinned
  // itself to some of them is left alone.
  void apply(const Descendants& descendants, bool reset) const;
  void apply_to_thread(pid_t thread, bool reset) const;

 private:
  std::vector<int> inherited_;
  std::vector<int> cores_;
  bool idle_priority_ = false;
  bool had_idle_priority_ = false;
};

}  // namespace cotenant::job
