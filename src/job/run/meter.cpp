#include "job/run/meter.h"

#include <sys/resource.h>

#include <algorithm>

namespace cotenant::job {
namespace {

constexpr Duration kSharedPagesInterval = std::chrono::seconds(10);

double reaped_cpu_s() {
  rusage used{};
  ::getrusage(RUSAGE_CHILDREN, &used);
  return static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
         static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
}

bool borrows_parents_memory(const Descendant& child, const Descendants& descendants) {
  if (!child.process->stat().value_or(ProcessStat{}).is_fork) return false;
  return std::ranges::any_of(descendants, [&](const Descendant& other) {
    return other.process->pid() == child.parent &&
           child.process->shares_memory_with(*other.process);
  });
}

}  // namespace

// Resident sizes count a page once for each process that shares it. The true figure is slow to
// read, so it is read now and then, and always before the job is reported as over its limit.
uint64_t Meter::memory_of(const Descendants& descendants, uint64_t resident, Time now) {
  const uint64_t estimate = resident - std::min(resident, counted_twice_);
  const bool over = memory_limit_ > 0 && estimate > memory_limit_;
  // A fork doubles the resident size and takes no memory, and its end gives none back.
  const bool jumped =
      std::max(resident, resident_then_) - std::min(resident, resident_then_) > resident_then_ / 8;
  if (!over && !jumped && now - shared_pages_seen_ < kSharedPagesInterval) return estimate;
  uint64_t exact = 0;
  for (const Descendant& each : descendants) {
    if (!borrows_parents_memory(each, descendants)) exact += each.process->proportional_bytes();
  }
  counted_twice_ = resident - std::min(resident, exact);
  resident_then_ = resident;
  shared_pages_seen_ = now;
  return exact;
}

Message Meter::measure(const Descendants& descendants, bool is_open, Duration time_open, Time now) {
  double cpu_s = reaped_cpu_s();
  uint64_t resident = 0;
  int runnable = 0;
  bool seen_stopped = false;
  for (const Descendant& each : descendants) {
    const std::optional<ProcessStat> stat = each.process->stat();
    if (!stat) continue;
    cpu_s += stat->cpu_s;
    resident += each.process->unreclaimable_bytes();
    seen_stopped |= stat->state == 'T';
    if (!is_open) continue;
    for (const pid_t thread : each.process->threads())
      runnable += each.process->is_runnable(thread);
  }
  if (is_open && (!seen_stopped || runnable > 0)) runnable_ += (runnable - runnable_) / 4;
  return {"usage",
          {{"cpu_s", std::to_string(cpu_s)},
           {"awake_s", std::to_string(to_seconds(time_open))},
           {"memory", std::to_string(memory_of(descendants, resident, now))},
           {"runnable", std::to_string(runnable_)}}};
}

}  // namespace cotenant::job
