#include "job/run/core_gate.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace cotenant::job {
namespace {

// A process inherits its parent's affinity, and is found within this time.
constexpr Duration kTimeToFindChildren = std::chrono::seconds(1);

cpu_set_t affinity_of(const CpuSet& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (size_t cpu = 0, left = cpus.count(); left > 0; ++cpu) {
    if (!cpus[cpu]) continue;
    CPU_SET(cpu, &set);
    --left;
  }
  return set;
}

}  // namespace

void CoreGate::set_cores(const std::vector<int>& cores) {
  cores_.reset();
  for (const int core : cores) cores_.set(core);
  vacated_.reset();
  is_narrowed_ = false;
}

void CoreGate::set_processes(const Descendants& awake) {
  if (is_narrowed_) {
    const cpu_set_t all = affinity_of(cores_);
    for (const Descendant& each : processes_) {
      if (std::ranges::count(awake, each.process, &Descendant::process) > 0) continue;
      if (!each.process->signal(0)) continue;
      for (const pid_t thread : each.process->threads())
        ::sched_setaffinity(thread, sizeof all, &all);
    }
  }
  processes_ = awake;
  has_new_processes_ = true;
  newest_id_.clear();
}

bool CoreGate::leaves_no_core(const CpuSet& vacated) const {
  return cores_.any() && (cores_ & ~vacated).none();
}

bool CoreGate::only_frees_cores(const CpuSet& vacated) const {
  return is_narrowed_ && (vacated_ & ~vacated).any() && (vacated & cores_ & ~vacated_).none();
}

void CoreGate::find_threads() {
  std::string newest = newest_process_id();
  if (newest == newest_id_) return;
  newest_id_ = std::move(newest);
  threads_.clear();
  for (const Descendant& each : processes_) {
    if (each.process->signal(0))
      std::ranges::copy(each.process->threads(), std::back_inserter(threads_));
  }
}

void CoreGate::allow(const CpuSet& cpus) const {
  const cpu_set_t set = affinity_of(cpus);
  for (const pid_t thread : threads_) ::sched_setaffinity(thread, sizeof set, &set);
}

void CoreGate::keep_off(const CpuSet& vacated, Time now) {
  const CpuSet before = std::exchange(vacated_, vacated & cores_);
  const bool narrows = vacated_.any() && !is_single_threaded_;
  if (is_narrowed_) narrowed_at_ = now;
  const bool must_repeat = std::exchange(has_new_processes_, false) &&
                           (vacated_.any() || now < narrowed_at_ + kTimeToFindChildren);
  const bool must_move = (vacated_ & ~before).any() || (is_narrowed_ && vacated_ != before);
  if (!must_move && !must_repeat && narrows == is_narrowed_) return;
  find_threads();
  allow(cores_ & ~vacated_);
  if (vacated_.any() && !narrows) allow(cores_);
  is_narrowed_ = narrows;
  if (vacated_.any()) narrowed_at_ = now;
}

}  // namespace cotenant::job
