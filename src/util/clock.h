#pragma once

#include <chrono>
#include <ctime>

#include "util/time.h"

namespace cotenant {

// Real, monotonic time. It means the same in every process of the machine.
inline Time clock_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

inline std::chrono::steady_clock::time_point to_time_point(Time time) {
  return std::chrono::steady_clock::time_point(time);
}

// The processor time of a thread or a process.
inline Duration cpu_time(clockid_t clock) {
  timespec used{};
  ::clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
}

}  // namespace cotenant
