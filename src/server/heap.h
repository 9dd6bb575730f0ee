#pragma once

#include <cstdint>

#include "util/time.h"

namespace cotenant {

// Gives the C library's free memory back to the system. Left alone, it would keep most of what the
// largest burst took. Make one before the process has many threads.
class Heap {
 public:
  Heap();

  void trim();

  // Trims if the process has grown and is now nearly idle. Returns how soon to call it again.
  Duration trim_when_quiet();

 private:
  int arenas_ = 0;  // Zero leaves the library's settings as the environment gave them.
  uint64_t resident_after_trim_ = 0;
  Time looked_at_{0};
  Duration cpu_at_look_{0};
};

}  // namespace cotenant
