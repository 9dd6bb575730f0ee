#include "job/run/freezer.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>

namespace cotenant::job {

// A shell with job control takes a stopped child for a finished one. It is known by its children
// having process groups of their own in its session. Signalling it first is not enough: on its way
// to stopping, it looks at its children once more.
bool Freezer::must_wait_for_parent(const Descendant& child) const {
  const pid_t pid = child.process->pid();
  if (::getpgid(pid) == ::getpgid(child.parent) || ::getsid(pid) != ::getsid(child.parent)) {
    return false;
  }
  const auto parent = std::ranges::find(frozen_, child.parent, &Process::pid);
  if (parent == frozen_.end()) return false;
  const Process::Stop state = (*parent)->stop_state();
  return !state.stopped && state.pending && (*parent)->stat().value_or(ProcessStat{}).state != 'Z';
}

bool Freezer::freeze(const Descendants& descendants) {
  std::unordered_set<pid_t> deferred;
  for (const Descendant& descendant : descendants) {
    const pid_t pid = descendant.process->pid();
    if (frozen_ids_.contains(pid)) continue;
    if (deferred.contains(descendant.parent) || must_wait_for_parent(descendant)) {
      deferred.insert(pid);
    } else if (descendant.process->signal(SIGSTOP)) {
      frozen_.push_back(descendant.process);
      frozen_ids_.insert(pid);
    }
  }
  return deferred.empty();
}

// Each process was sent one stop signal. If it is stopped and another is pending, then someone else
// sent one too, before ours or since, and SIGCONT would cancel theirs.
void Freezer::thaw() {
  for (const auto& process : std::views::reverse(frozen_)) {
    const Process::Stop state = process->stop_state();
    if (!state.stopped || !state.pending) process->signal(SIGCONT);
  }
  frozen_.clear();
  frozen_ids_.clear();
}

void Freezer::thaw_all(const Descendants& descendants) {
  for (const Descendant& each : std::views::reverse(descendants)) each.process->signal(SIGCONT);
  frozen_.clear();
  frozen_ids_.clear();
}

void Freezer::refreeze() const {
  for (const auto& process : frozen_) {
    const Process::Stop state = process->stop_state();
    if (state.stopped || state.pending) continue;
    // It may only be slow to stop. Continuing it first keeps the count of our signals at one.
    process->signal(SIGCONT);
    process->signal(SIGSTOP);
  }
}

}  // namespace cotenant::job
