#pragma once

#include <string>
#include <vector>

#include "job/protocol/page.h"
#include "job/run/tree.h"

namespace cotenant::job {

// Keeps a job's running threads off the CPUs that inference has claimed, by their affinity. From
// the first claim on, a thread's own choice among the job's cores is lost.
class CoreGate {
 public:
  // Every thread of the job has just been given these.
  void set_cores(const std::vector<int>& cores);
  void set_processes(const Descendants& awake);

  // The kernel leaves a job's only busy thread on an idle core, so that thread is moved and gets
  // all of its cores back. A program that is starting then sizes its thread pools for all of them.
  void set_single_threaded(bool single) { is_single_threaded_ = single; }

  bool leaves_no_core(const CpuSet& vacated) const;
  bool only_frees_cores(const CpuSet& vacated) const;

  // Some core must be left.
  void keep_off(const CpuSet& vacated, Time now);

 private:
  void find_threads();
  void allow(const CpuSet& cpus) const;

  CpuSet cores_;
  CpuSet vacated_;  // Of those.
  bool is_single_threaded_ = true;
  bool is_narrowed_ = false;
  Time narrowed_at_ = Time::min() / 2;  // When it last was.

  Descendants processes_;
  bool has_new_processes_ = false;
  std::vector<pid_t> threads_;
  std::string newest_id_;  // While this stays, `threads_` is complete and no id is another's.
};

}  // namespace cotenant::job
