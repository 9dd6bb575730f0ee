#pragma once

#include <chrono>

#include "util/time.h"

namespace cotenant {

// Real, monotonic time. It means the same in every process of the machine.
inline Time clock_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

inline std::chrono::steady_clock::time_point to_time_point(Time time) {
  return std::chrono::steady_clock::time_point(time);
}

}  // namespace cotenant
