#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "util/mutex.h"
#include "util/time.h"

namespace cotenant {

// When one model's latest requests came, to the microsecond, in four bytes each. Thread-safe.
class ArrivalLog {
 public:
  static constexpr size_t kCapacity = 1 << 16;

  void add(Time now);

  // Of all that were ever added.
  uint64_t count() const { return count_; }

  struct Recent {
    uint64_t count = 0;
    std::vector<int64_t> times_us;  // In order. A gap of over 71 minutes is shortened to that.
  };
  // Those that are still kept of the ones after the first `after`.
  Recent since(uint64_t after) const;

 private:
  mutable Mutex mutex_;
  std::atomic<uint64_t> count_ = 0;  // Written under the lock.
  int64_t latest_us_ GUARDED_BY(mutex_) = 0;
  std::vector<uint32_t> gaps_us_ GUARDED_BY(mutex_);  // A ring: each one's time since the last.
};

}  // namespace cotenant
