#include "util/scheduling.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "util/clock.h"

namespace cotenant {
namespace {

constexpr Duration kReviewEvery = std::chrono::milliseconds(50);
constexpr double kLight = 0.25;  // Of a core.
// Under the kernel's own, and long enough for one request's work: a thread that outruns its slice
// goes behind every job.
constexpr uint64_t kShortSliceNs = 500'000;
// Over the kernel's own, so that from Linux 6.12 any other thread that wakes goes first.
constexpr uint64_t kLongSliceNs = 4'000'000;
constexpr int kNicePerLevel = 10;
constexpr int kMostNice = 19;
constexpr uint64_t kKeepPolicy = 8;  // SCHED_FLAG_KEEP_POLICY

// The kernel's struct sched_attr, which older C libraries do not declare.
struct Attributes {
  uint32_t size = sizeof(Attributes);
  uint32_t policy = SCHED_OTHER;
  uint64_t flags = 1;  // SCHED_FLAG_RESET_ON_FORK
  int32_t nice = 0;
  uint32_t priority = 0;
  uint64_t slice_ns = 0;
  uint64_t deadline_ns = 0;
  uint64_t period_ns = 0;
};

bool set_attributes(Attributes attributes, pid_t thread = 0) {
  return ::syscall(SYS_sched_setattr, thread, &attributes, 0) == 0;
}

// A class or a priority that the operator chose stays as it is.
bool has_default_priority() {
  return ::sched_getscheduler(0) == SCHED_OTHER && ::getpriority(PRIO_PROCESS, 0) == 0;
}

void set_promptness(bool real_time) {
  // Timers are otherwise rounded up by 50 microseconds.
  ::prctl(PR_SET_TIMERSLACK, 1000UL);
  if (real_time && set_attributes({.policy = SCHED_FIFO, .priority = 1})) return;
  set_attributes({.slice_ns = kShortSliceNs});
}

}  // namespace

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
  if (has_default_priority()) set_promptness(true);
}

PromptWhileLight::PromptWhileLight()
    : may_choose_(has_default_priority()), reviewed_at_(clock_now() - kReviewEvery) {
  used_ = cpu_time(CLOCK_THREAD_CPUTIME_ID);
  review();
}

void PromptWhileLight::review() {
  const Time now = clock_now();
  if (!may_choose_ || now - reviewed_at_ < kReviewEvery) return;
  const Duration before = std::exchange(used_, cpu_time(CLOCK_THREAD_CPUTIME_ID));
  const bool light = used_ - before < scaled(now - std::exchange(reviewed_at_, now), kLight);
  if (light != std::exchange(real_time_, light)) set_promptness(light);
}

void make_thread_preemptible(int levels) {
  const int nice = std::min(::getpriority(PRIO_PROCESS, 0) + levels * kNicePerLevel, kMostNice);
  set_attributes({.flags = kKeepPolicy, .nice = nice, .slice_ns = kLongSliceNs});
}

bool set_thread_priority(pid_t thread, int levels, bool has_long_slices) {
  const int own = ::getpriority(PRIO_PROCESS, ::getpid());
  return set_attributes({.flags = kKeepPolicy,
                         .nice = std::min(own + levels * kNicePerLevel, kMostNice),
                         .slice_ns = has_long_slices ? kLongSliceNs : 0},
                        thread);
}

void name_thread(const char* name) { ::prctl(PR_SET_NAME, name); }

}  // namespace cotenant
