#pragma once

#include <sys/types.h>

#include <vector>

#include "util/time.h"

// Requests to the kernel's scheduler. A thread id of 0 is the calling thread.
namespace cotenant {

std::vector<int> allowed_cores(pid_t thread = 0);
bool pin_thread(const std::vector<int>& cores, pid_t thread = 0);

// For a thread that must get a core at once while jobs fill them all, and that soon sleeps again.
// Where the process may, the thread runs in real time. Otherwise it asks for short time slices,
// which needs no privilege and from Linux 6.12 usually lets it in first. Threads that it starts
// inherit neither.
void ask_for_prompt_wakeups();

// The same, for a thread whose clients decide how much it does. In real time it could shut the
// engine out, so it leaves that class for as long as it is busy.
class PromptWhileLight {
 public:
  PromptWhileLight();

  // Call this between pieces of work. It usually only reads the clock.
  void review();

 private:
  bool may_choose_;
  bool real_time_ = false;
  Time reviewed_at_;
  Duration used_{0};
};

// Puts the calling thread, for good, that many levels below the process's own priority. A thread of
// a higher level then takes its core on waking, and keeps nine tenths of it.
void make_thread_preemptible(int levels);

// Puts any thread that many levels below this process's own priority, with long time slices or the
// usual ones. Returns false if it may not: without privilege a thread cannot rise.
bool set_thread_priority(pid_t thread, int levels, bool has_long_slices);

void name_thread(const char* name);

}  // namespace cotenant
