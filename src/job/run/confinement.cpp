#include "job/run/confinement.h"

#include <sched.h>

#include <algorithm>

#include "util/scheduling.h"

namespace cotenant::job {

Confinement::Confinement() : inherited_(allowed_cores()), cores_(inherited_) {}

bool Confinement::set(const std::vector<int>& cores, bool idle_priority) {
  std::vector<int> both;
  std::ranges::set_intersection(cores, inherited_, std::back_inserter(both));
  if (both.empty()) both = cores.empty() ? inherited_ : cores;
  const bool changed = both != cores_ || idle_priority != idle_priority_;
  cores_ = std::move(both);
  idle_priority_ = idle_priority;
  had_idle_priority_ |= idle_priority;
  return changed;
}

void Confinement::apply(const Descendants& descendants, bool reset) const {
  for (const Descendant& descendant : descendants) {
    for (const pid_t thread : descendant.process->threads()) apply_to_thread(thread, reset);
  }
}

void Confinement::apply_to_thread(pid_t thread, bool reset) const {
  if (reset || !std::ranges::includes(cores_, allowed_cores(thread))) pin_thread(cores_, thread);
  if (had_idle_priority_ && idle_priority_ != (::sched_getscheduler(thread) == SCHED_IDLE)) {
    const sched_param none{};
    ::sched_setscheduler(thread, idle_priority_ ? SCHED_IDLE : SCHED_OTHER, &none);
  }
}

}  // namespace cotenant::job
