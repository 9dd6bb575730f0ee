#include "util/scheduling.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace cotenant {

std::vector<int> allowed_cores(pid_t thread) {
  cpu_set_t set;
  CPU_ZERO(&set);
  ::sched_getaffinity(thread, sizeof set, &set);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

bool pin_thread(const std::vector<int>& cores, pid_t thread) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  return ::sched_setaffinity(thread, sizeof set, &set) == 0;
}

void ask_for_prompt_wakeups() {
  // Timers are otherwise rounded up by 50 microseconds.
  ::prctl(PR_SET_TIMERSLACK, 1000UL);
  const int nice = ::getpriority(PRIO_PROCESS, 0);
  // A class or a priority that the operator chose stays as it is.
  if (::sched_getscheduler(0) != SCHED_OTHER || nice < 0) return;
  // The kernel's struct sched_attr, which older C libraries do not declare.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns, deadline_ns, period_ns;
  } attributes{};
  constexpr uint64_t kResetOnFork = 1;
  attributes.size = sizeof attributes;
  attributes.policy = SCHED_OTHER;
  attributes.flags = kResetOnFork;
  attributes.nice = nice;
  attributes.runtime_ns = 100'000;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void name_thread(const char* name) { ::prctl(PR_SET_NAME, name); }

}  // namespace cotenant
