#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "util/time.h"

// What /proc says of a process and of those under it. One that has gone counts for nothing.
namespace cotenant {

std::vector<pid_t> threads_of(pid_t process);
std::vector<pid_t> descendants_of(pid_t process);

// Of the process's own threads.
Duration cpu_time_of_process(pid_t process);

// These include its descendants, and the first also those that they have waited for. Pages that a
// child shares with those that it has forked count once.
Duration cpu_time_of_tree(pid_t process);
uint64_t resident_memory_of_tree(pid_t process);

}  // namespace cotenant
