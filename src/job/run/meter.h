#pragma once

#include "job/protocol/message.h"
#include "job/run/tree.h"
#include "util/time.h"

namespace cotenant::job {

// Measures what a job's whole process tree uses, for the server.
class Meter {
 public:
  explicit Meter(uint64_t memory_limit) : memory_limit_(memory_limit) {}

  // `time_open` is the job's total time awake. Runnable threads are counted only if it is now.
  Message measure(const Descendants& descendants, bool is_open, Duration time_open, Time now);

 private:
  uint64_t memory_of(const Descendants& descendants, uint64_t resident, Time now);

  uint64_t memory_limit_;
  uint64_t counted_twice_ = 0;
  uint64_t resident_then_ = 0;
  Time shared_pages_seen_{0};
  double runnable_ = 1;
};

}  // namespace cotenant::job
