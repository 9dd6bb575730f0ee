#pragma once

#include <sys/types.h>

#include <vector>

// Requests to the kernel's scheduler. A thread id of 0 is the calling thread.
namespace cotenant {

std::vector<int> allowed_cores(pid_t thread = 0);
bool pin_thread(const std::vector<int>& cores, pid_t thread = 0);

// For a thread that wakes to do a moment's urgent work. It asks for short time slices, which since
// Linux 6.12 lets it in ahead of a thread that is computing. That needs no privilege, and gives it
// no more of the processor. Threads and processes that it starts do not inherit it.
void ask_for_prompt_wakeups();

void name_thread(const char* name);

}  // namespace cotenant
